"""Whether two lists of words belong together."""

import re
from collections.abc import Collection

from seqtrain.util.errors import InputError, examples

_SPECIAL = re.compile(r"<.*>|\[.*\]|\{.*\}|!SIL|#0")
_LEAST_SHARED = 0.05  # of the shorter list


def check_same_vocabulary(name: str, words: Collection[str], other_name: str, other_words: Collection[str]) -> None:
    """Refuse lists in different letter case, or of different languages. Words such as `<unk>` prove nothing."""
    ours = _ordinary(words)
    theirs = _ordinary(other_words)
    shared = len(ours.keys() & theirs.keys())
    samples = f"{name} has {examples(ours)}; {other_name} has {examples(theirs)}"
    check_same_case(name, ours, other_name, theirs)
    if shared == 0:
        raise InputError(f"no word matches: {samples}")
    if shared < _LEAST_SHARED * min(len(ours), len(theirs)):
        raise InputError(f"only {shared} words match: {samples}")


def check_same_case(name: str, words: Collection[str], other_name: str, other_words: Collection[str]) -> None:
    if _differ_in_case(words, other_words):
        samples = f"{name} has {examples(_ordinary(words))}; {other_name} has {examples(_ordinary(other_words))}"
        raise InputError(f"the words differ in letter case: {samples}")


def _differ_in_case(words: Collection[str], other_words: Collection[str]) -> bool:
    """Say whether most of the words that two lists share match only when case is ignored."""
    shared = len(set(words).intersection(other_words))
    shared_in_any_case = len({word.casefold() for word in words} & {word.casefold() for word in other_words})
    return shared_in_any_case > 2 * shared


def is_special(word: str) -> bool:
    """Say whether it stands for no word, as `<unk>` and `[noise]` do."""
    return bool(_SPECIAL.fullmatch(word))


def _ordinary(words: Collection[str]) -> dict[str, None]:
    return dict.fromkeys([word for word in words if not is_special(word)] or words)
