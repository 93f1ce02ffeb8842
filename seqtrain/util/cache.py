"""The folder for what can be made again, and how processes share it."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "seqtrain")  # noqa: PTH111


@contextmanager
def taking_turns(lock_file: Path) -> Iterator[None]:
    """Wait until no other process is inside such a block. The folder is private, as it may hold a user's words."""
    lock_file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with lock_file.open("a") as lock:
        with suppress(OSError):  # some network file systems have no locks
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield
