"""The count of utterances done and skipped."""

import logging
from collections import Counter
from collections.abc import Mapping

from seqtrain.util.errors import InputError, Skip

log = logging.getLogger(__name__)

MAX_SKIPPED = 0.5


class Tally:
    """Each utterance counts once, however many epochs meet it, and a skip outweighs a success."""

    def __init__(self, max_skipped: float = MAX_SKIPPED) -> None:
        self.max_skipped = max_skipped
        self.done: set[str] = set()
        self.skipped: dict[str, Skip] = {}
        self._missing: set[str] = set()

    def count(self, key: str) -> None:
        if key not in self.skipped:
            self.done.add(key)

    def skip(self, key: str, why: Skip) -> None:
        if key not in self.skipped:
            log.warning("skipping %s: %s", key, why)
            self.skipped[key] = why
            self.done.discard(key)

    def miss(self, key: str, why: Skip) -> None:
        """Name and count an utterance that an earlier step lost. `check` leaves those to `check_losses`."""
        self.skip(key, why)
        self._missing.add(key)

    def restore(self, skipped: Mapping[str, Skip]) -> None:
        """Take in skips that have been named before."""
        self.skipped |= skipped
        self.done -= skipped.keys()

    def check(self, source: object) -> None:
        """Stop a run that has nothing left to work on, or has skipped too much of `source`."""
        skipped = len(self.skipped) - len(self._missing)
        total = len(self.done) + skipped
        if total == 0:
            raise InputError(f"{source}: holds no utterances")
        if self.done and skipped <= self.max_skipped * total:
            return
        commonest, _ = self.reasons().most_common(1)[0]
        example = next(f"{key}: {why}" for key, why in self.skipped.items() if why.reason == commonest)
        verdict = f"too many skips (the limit is {self.max_skipped:.0%})" if self.done else "no usable utterance"
        raise InputError(f"{source}: {verdict}: {self}. For example, {example}")

    def reasons(self) -> Counter[str]:
        return Counter(why.reason for why in self.skipped.values())

    def __str__(self) -> str:
        reasons = ", ".join(f"{reason}: {count}" for reason, count in self.reasons().most_common())
        return f"{len(self.done)} utterances done, {len(self.skipped)} skipped" + (f" ({reasons})" if reasons else "")
