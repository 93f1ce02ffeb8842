"""Output folders: one writer at a time, and no result of an earlier run among the new ones."""

import fcntl
import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from seqtrain.util.errors import InputError, examples

log = logging.getLogger(__name__)


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Lock a folder that exists. The system lets go when the process ends, however it does."""
    try:
        lock = (folder / ".lock").open("a")
    except OSError as error:
        raise InputError(f"{folder}: cannot write here: {error.strerror}") from None
    with lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise InputError(f"{folder} is in use by another run") from None
        except OSError as error:
            log.warning("%s cannot be locked (%s), so take care that no other run uses it", folder, error.strerror)
        yield


def set_aside(folder: Path, paths: Iterable[Path]) -> None:
    """Move what an earlier run left into a new `set-aside-N`, in the given order. Nothing is deleted."""
    present = [path for path in dict.fromkeys(paths) if path.exists()]
    if not present:
        return
    for number in count(1):
        target = folder / f"set-aside-{number}"
        try:
            target.mkdir()
            break
        except FileExistsError:
            continue
    for path in present:
        path.rename(target / path.name)
    log.info("what an earlier run left here (%s) is set aside in %s", examples(path.name for path in present), target)
