"""`--job J/N`: one of N commands that share a corpus, as Kaldi's run.pl and a job array start them."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

from seqtrain.runtime.threads import even_parts
from seqtrain.util.errors import InputError

_MAX_JOBS = 1 << 20


@dataclass(frozen=True)
class Job:
    """The default does all the work, and its files have no number."""

    number: int = 0
    count: int = 1

    @classmethod
    def parse(cls, text: str | None) -> "Job":
        if text is None:
            return cls()
        match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*([0-9]{1,9})\s*", text)
        if not (match and 1 <= int(match[1]) <= int(match[2]) <= _MAX_JOBS):
            raise InputError(f"--job {text}: expected J/N, with J from 1 to N")
        return cls(int(match[1]), int(match[2]))

    def keys(self, keys: list[str]) -> list[str]:
        """Choose a run of neighbours, so that the jobs' results, put end to end, are those of one command."""
        if self.count > max(len(keys), 1):
            raise InputError(f"--job {self.number}/{self.count}: there are only {len(keys)} utterances")
        return keys[even_parts(len(keys), self.count)[self.number - 1]]

    def turns(self) -> Iterator[bool]:
        """Say for each entry of a stream of unknown length whether it is this job's."""
        return cycle(turn == max(self.number, 1) for turn in range(1, self.count + 1))

    def file(self, name: str) -> str:
        """Number a file. lat.gz becomes lat.3.gz, as in Kaldi."""
        stem, dot, suffix = name.partition(".")
        return f"{stem}.{self.number}{dot}{suffix}" if self.number else name

    def outdated(self, folder: Path, written: Collection[str], unwritten: Collection[str] = ()) -> list[Path]:
        """Find an earlier run's files that would pass for this one's: of kinds that it lacks, or of further jobs.

        Only the first job looks, so that no two move the same file. Jobs leave a whole run's files alone.
        """
        if self.number > 1:
            return []
        outdated = []
        for path in sorted(folder.iterdir()):
            match = re.fullmatch(r"([^.]+)\.([0-9]+)(\..+)?", path.name)
            name, number = (match[1] + (match[3] or ""), int(match[2])) if match else (path.name, 0)
            is_of_further_job = self.number > 0 and number > self.count
            if (name in unwritten and (number or not self.number)) or (name in written and is_of_further_job):
                outdated.append(path)
        return outdated


WHOLE = Job()
