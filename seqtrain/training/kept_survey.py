"""What reading a large corpus has found, kept in the cache until the set-up or one of the files changes."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from seqtrain.criteria.registry import is_built_in
from seqtrain.streams.subsampling import Subsampling
from seqtrain.supervision.sources import Evidence
from seqtrain.training.corpus import Examples
from seqtrain.training.record import Record
from seqtrain.util.cache import cache_home, taking_turns
from seqtrain.util.errors import InputError, Skip
from seqtrain.util.guard import WORKING
from seqtrain.util.journal import Journal, current_journal, state_of
from seqtrain.util.outputs import whole_file

log = logging.getLogger(__name__)

_MOST_KEPT = 32
# Nothing in these bears on a survey, except for the speeds and the scorer's subsampling.
_OTHER_TABLES = "training", "scorer", "optimiser", "masking", "augmentation", "bmuf"


class Findings(msgspec.Struct):
    lengths: dict[str, int | Skip]
    checksums: dict[str, int]
    evidence: Evidence


class _Stored(msgspec.Struct):
    findings: Findings
    journal: Journal


class KeptSurvey:
    def __init__(self, file: Path, journal: Journal) -> None:
        self._file = file
        self._journal = journal

    @classmethod
    def of(cls, record: Record, subsampling: Subsampling) -> "KeptSurvey | None":
        """None is kept for a plug-in, whose code and files are not known."""
        journal = current_journal()
        if journal is None or not all(map(is_built_in, record.config["criteria"])):
            return None
        settings = {name: table for name, table in record.config.items() if name not in _OTHER_TABLES}
        speeds = record.config["training"]["speeds"]
        names = sorted(path.name for path in Path(record.paths["data"]).iterdir())
        code = [state_of(str(path)) for path in sorted(Path(__file__).parents[1].rglob("*.py"))]
        set_up = settings, speeds, subsampling, str(Path.cwd()), record.paths, names, record.versions, code
        digest = hashlib.sha256(repr(set_up).encode()).hexdigest()
        return cls(cache_home() / "surveys" / f"{digest[:32]}.json", journal)

    def load(self, examples: Examples) -> Findings | None:
        with suppress(OSError, msgspec.DecodeError):
            stored = msgspec.json.decode(self._file.read_bytes(), type=_Stored)
            is_unchanged = all(state_of(name) == state for name, state in stored.journal.items())
            if (
                is_unchanged
                and _still_hold(stored.findings, examples)
                and self._journal.keys() <= stored.journal.keys()
            ):
                log.info("no file has changed since an earlier run checked every utterance")
                return stored.findings
        return None

    def save(self, findings: Findings) -> None:
        """A cache that cannot be written only costs the next run its time."""
        if None in self._journal.values():
            return
        lock = self._file.with_name("lock")
        with suppress(OSError, InputError, UnicodeError), taking_turns(lock), whole_file(self._file, WORKING) as file:
            file.write(msgspec.json.encode(_Stored(findings, self._journal)))
            _make_room(self._file.parent)


def _make_room(folder: Path) -> None:
    """Delete the oldest surveys. Each set-up and each release has its own, so they would pile up."""
    newest_first = sorted(folder.glob("*.json"), key=lambda path: -path.stat().st_mtime_ns)
    for path in newest_first[_MOST_KEPT - 1 :]:
        path.unlink()


def _still_hold(findings: Findings, examples: Examples) -> bool:
    """Try the skipped utterances again, whose files may have come since, and a good one, which opens all sources."""
    lengths = findings.lengths
    if list(lengths) != examples.reader.keys:
        return False
    for key in lengths:
        examples.reader.check_up_to_date(key)
    skipped = [key for key, length in lengths.items() if isinstance(length, Skip)]
    good = [key for key, length in lengths.items() if not isinstance(length, Skip)]
    return all(examples.length(key) == lengths[key] for key in skipped + good[:1])
