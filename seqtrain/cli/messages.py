"""Messages on stderr. A repeated warning shows its first few cases and a count, and the whole list goes to a file."""

import logging
import os
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

from seqtrain.runtime.job import WHOLE, Job
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.files import write_text
from seqtrain.util.guard import Kind
from seqtrain.util.logs import EachWarningOnce, line_of
from seqtrain.util.stamps import has_stamp
from seqtrain.util.text import printable

_SHOWN_OF_A_KIND = 5
_LIST = "list of warnings"


class Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.addFilter(EachWarningOnce())
        self.list_file: Path | None = None
        self.log_file: Path | None = None  # if it has the whole list already
        self._warnings: list[str] = []
        self._counts = Counter[tuple[object, ...]]()
        self._last_of_kind: dict[tuple[object, ...], str] = {}

    def emit(self, record: logging.LogRecord) -> None:
        line = line_of(record)
        if record.levelno == logging.WARNING:
            kind = _kind_of(record)
            self._warnings.append(line)
            self._counts[kind] += 1
            self._last_of_kind[kind] = line.removeprefix("warning: ")
            if self._counts[kind] == _SHOWN_OF_A_KIND + 1:
                _show("warning: there are more like this, which are counted at the end")
            if self._counts[kind] > _SHOWN_OF_A_KIND:
                return
        _show(line)

    def sum_up(self) -> None:
        """Count the warnings that were not shown, and write the whole list."""
        hidden = {kind: count - _SHOWN_OF_A_KIND for kind, count in self._counts.items() if count > _SHOWN_OF_A_KIND}
        if not hidden:
            if self.list_file and has_stamp(self.list_file, _LIST):
                with suppress(OSError):
                    self.list_file.unlink()  # it is of an earlier run
            return
        for kind, count in hidden.items():
            _show(f"warning: {count} more like `{self._last_of_kind[kind]}`")
        try:
            _show(printable(f"all {len(self._warnings)} warnings are in {self.log_file or self._write_list()}"))
        except (InputError, OSError):
            _show("the list of all warnings could not be written")

    def _write_list(self) -> Path:
        """Write to the command's own folder. Where there is none, a temporary file is left for the user."""
        text = "".join(f"{line}\n" for line in self._warnings)
        if self.list_file and self.list_file.parent.is_dir():
            write_text(self.list_file, text, Kind(_LIST))
            return self.list_file
        with tempfile.NamedTemporaryFile(prefix="seqtrain-", suffix=".warnings", delete=False) as file:
            file.write(text.encode())
        return Path(file.name)


def keep_warnings_in(folder: Path, command: str, job: Job = WHOLE) -> None:
    """Say where the whole list of warnings goes, should it be long."""
    for handler in _handlers():
        handler.list_file = folder / job.file(f"{command}.warnings")


def warnings_are_in(log_file: Path) -> None:
    for handler in _handlers():
        handler.log_file = log_file


def _handlers() -> list[Messages]:
    return [handler for handler in logging.getLogger("seqtrain").handlers if isinstance(handler, Messages)]


def _kind_of(record: logging.LogRecord) -> tuple[object, ...]:
    """Group warnings by their wording, and skips by their reason too."""
    return record.msg, *(each.reason for each in record.args or () if isinstance(each, Skip))


def _show(line: str) -> None:
    """Work goes on when nobody reads any more, as after `2>&1 | head`."""
    try:
        print(line, file=sys.stderr, flush=True)  # looked up for each line, since a progress bar replaces it
    except OSError:
        with Path(os.devnull).open("w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stderr.fileno())
