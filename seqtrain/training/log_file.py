"""`train.log`: every line that a run logs, with its time. A resumed run adds to it."""

import logging
import os
import shlex
import sys
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from seqtrain.util.errors import InputError
from seqtrain.util.logs import EachWarningOnce, line_of

LOG = "train.log"

_LOGGER = logging.getLogger("seqtrain")


class LogFile(logging.Handler):
    """It holds lines back until `write_to`, since a set-up that is refused must leave nothing behind."""

    def __init__(self) -> None:
        super().__init__()
        self.addFilter(EachWarningOnce())
        self._path: Path | None = None
        self._waiting: list[str] = []

    def __enter__(self) -> "LogFile":
        self._note(logging.INFO, shlex.join(["seqtrain", *sys.argv[1:]]))
        _LOGGER.addHandler(self)
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        _LOGGER.removeHandler(self)
        if isinstance(error, Exception):
            self._note(logging.ERROR, str(error) if isinstance(error, InputError | OSError) else repr(error))

    def write_to(self, path: Path) -> None:
        if not _is_stderr(path):  # or each line would be there twice
            self._path = path
            self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        moment = datetime.fromtimestamp(record.created).astimezone().isoformat(" ", "seconds")
        self._waiting.append(f"{moment} {line_of(record)}\n")
        self.flush()

    def flush(self) -> None:
        """Write the waiting lines.

        Lines that cannot be written wait for the next try: a full disk should stop a run only at a checkpoint.
        """
        if self._path and self._waiting:
            with suppress(OSError):
                with self._path.open("a", encoding="utf-8") as file:
                    file.writelines(self._waiting)
                self._waiting.clear()

    def _note(self, level: int, message: str) -> None:
        self.emit(logging.LogRecord(_LOGGER.name, level, __file__, 0, "%s", (message,), None))


def _is_stderr(path: Path) -> bool:
    with suppress(OSError):
        return os.path.samestat(path.stat(), os.fstat(2))
    return False
