"""A corpus's own division into training, development and test sets, which an import must not undo."""

import re
from collections.abc import Iterable

from seqtrain.util.errors import InputError, examples

_ROLES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["dev", "devel", "development", "val", "valid", "validation"], "dev"),
    **dict.fromkeys(["test", "testing", "eval", "evaluation"], "test"),
}


def split_named(name: str) -> str | None:
    """Tell the split that a name such as `train-clean-100` stands for."""
    return next((_ROLES[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in _ROLES), None)


def check_one_split(source: object, names: Iterable[str], advice: str = "import each by itself") -> None:
    """Refuse names of files, folders or sets that stand for different splits."""
    found = {split: name for name in dict.fromkeys(names) if (split := split_named(name))}
    if len(found) > 1:
        raise InputError(f"{source}: the splits {examples(found.values())} would be merged; {advice}")
