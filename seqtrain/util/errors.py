"""The two ways in which input can be bad: fatal to the run, or to one utterance."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import islice


class InputError(ValueError):
    """Bad input or a wrong set-up. The message is for the user: file, key, cause."""


@dataclass(frozen=True)
class Skip:
    """One utterance is unusable. Skips are counted by `reason`, so figures belong in `detail`."""

    reason: str
    detail: str = ""

    checksummed_fields = ("reason", "detail")

    def __str__(self) -> str:
        return f"{self.reason} ({self.detail})" if self.detail else self.reason


class located:  # a class, since it is entered for every value that is read and a generator is slow
    """Put a file name or a key in front of any InputError raised inside."""

    def __init__(self, *places: object) -> None:
        self._places = places

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, InputError):
            error.args = (": ".join(map(str, (*self._places, error))),)


def examples(names: Iterable[object], limit: int = 3) -> str:
    """List the first few names, for a message."""
    first = [str(name) for name in islice(names, limit + 1)]
    if len(first) > limit:
        first[limit] = "..."
    return ", ".join(first) or "nothing"


def flag(option: str) -> str:
    """Spell an option as it is typed on the command line."""
    return "--" + option.replace("_", "-")


def check_shared_key(name: object, keys: Collection[str], other_name: object, other_keys: Collection[str]) -> None:
    """Refuse two tables that have no key in common, since they are of different corpora."""
    if set(keys).isdisjoint(other_keys):
        raise InputError(f"no key matches: {name} has {examples(keys)}; {other_name} has {examples(other_keys)}")
