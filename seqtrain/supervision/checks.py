"""The one list of set-up checks: faults that no single utterance shows. Every command with supervision runs it."""

import logging
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from seqtrain.supervision.sources import Sources
from seqtrain.util.errors import InputError, check_shared_key

log = logging.getLogger(__name__)

_MAX_IMPOSSIBLE_STAYS = 0.02


class HasOwnChecks(Protocol):
    def check_set_up(self, keys: Sequence[str]) -> None: ...


@dataclass(frozen=True)
class SetUp:
    """The supervision and the criteria, after `keys` have been prepared. `origin` is where those keys came from."""

    sources: Sources
    criteria: HasOwnChecks
    keys: Sequence[str]
    origin: object


Check = Callable[[SetUp], None]


def tables_have_the_keys(set_up: SetUp) -> None:
    """Refuse a table of another corpus.

    It needs no utterance to be read, so commands also run it first, for a quick refusal.
    """
    for table in set_up.sources.given_tables():
        if set_up.keys:
            check_shared_key(set_up.origin, set_up.keys, table.name, table.keys())


def lattices_hold_the_alignments(set_up: SetUp) -> None:
    sources = set_up.sources
    unmatched = sources.evidence.unmatched_frames
    frames = sources.evidence.lattice_frames
    limit = sources.settings.max_dropped
    if unmatched > limit * frames:
        raise InputError(
            f"at {unmatched} of {frames} frames ({unmatched / frames:.0%}), the pdf of "
            f"{sources.alignments_table.name} is on no arc of {sources.lattices_table.name}, so MMI would drop "
            f"them. Are the two from different trees? The limit is {limit:.0%} (--max-dropped)"
        )


def alignments_are_paths(set_up: SetUp) -> None:
    """Refuse a wrong transition model that has enough ids."""
    sources = set_up.sources
    impossible = sources.evidence.impossible_stays
    stays = sources.evidence.stays
    if impossible > _MAX_IMPOSSIBLE_STAYS * stays:
        raise InputError(
            f"{sources.alignments_table.name} does not follow the HMMs of {sources.settings.transition_model}: "
            f"{impossible} of {stays} states end with no transition. Was it made with another model?"
        )


def criteria_accept_it(set_up: SetUp) -> None:
    set_up.criteria.check_set_up(set_up.keys)


CHECKS: tuple[Check, ...] = tables_have_the_keys, lattices_hold_the_alignments, alignments_are_paths, criteria_accept_it


def faults_of(set_up: SetUp) -> Iterator[tuple[Check, InputError]]:
    """Run every check, and yield those that fail."""
    for check in CHECKS:
        try:
            check(set_up)
        except InputError as error:
            yield check, error


def check_set_up(set_up: SetUp, binding: Collection[Check] = CHECKS) -> None:
    """Run every check. One that fails is an error if it is `binding`, and otherwise a warning."""
    for check, error in faults_of(set_up):
        if check in binding:
            raise error
        log.warning("%s", error)
