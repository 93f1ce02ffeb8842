"""Output folders: one run at a time, and a place for what is set aside."""

import fcntl
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from seqtrain.util.errors import InputError

log = logging.getLogger(__name__)

SET_ASIDE = "set-aside-"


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


def new_folder_aside(folder: Path) -> Path:
    for number in count(1):
        target = folder / f"{SET_ASIDE}{number}"
        with suppress(FileExistsError):
            target.mkdir()
            break
    return target
