"""Where compiled kernels are kept, and how several processes share that place."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache
from pathlib import Path
from types import ModuleType

import numba
from llvmlite import binding
from numba.core.base import BaseContext
from numba.core.caching import FunctionCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys

from seqtrain.util.cache import cache_home, taking_turns

log = logging.getLogger(__name__)


class _SharedCache(FunctionCache):
    """numba's cache, with a lock. Two processes that save at once could else file one's code under the other's types.

    A cache that cannot be read or written only costs a compilation.
    """

    def _locked(self) -> AbstractContextManager[None]:
        return taking_turns(Path(self.cache_path, "lock"))

    def load_overload(self, signature: object, context: BaseContext) -> CompileResult | None:
        """Load compiled code. numba's own method first imports all that compiling would need, which doubles a start."""
        rtsys.initialize(context)
        try:
            with self._locked():
                return self._load_overload(signature, context)
        except OSError:
            return None

    def save_overload(self, signature: object, compiled: CompileResult) -> None:
        try:
            with self._locked():
                self._save_or_forget(signature, compiled)
        except OSError as error:
            log.warning("compiled kernels cannot be kept in %s: %s", kernel_home(), error.strerror)

    def _save_or_forget(self, signature: object, compiled: CompileResult) -> None:
        try:
            super().save_overload(signature, compiled)
        except OSError:
            # The index is written first, and must not be left to name an older file of code.
            Path(self._cache_file._index_path).unlink(missing_ok=True)
            raise


def kernel_home() -> Path:
    return Path(numba.config.CACHE_DIR, "seqtrain") if numba.config.CACHE_DIR else cache_home()


@cache
def _shared_digest() -> bytes:
    """Digest the kind of CPU, and this package. numba does not see when a kernel's helper in another file changes."""
    name = numba.config.CPU_NAME or binding.get_host_cpu_name()
    features = numba.config.CPU_FEATURES or binding.get_host_cpu_features().flatten()
    helpers = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    return hashlib.sha256(f"{name} {features}".encode() + helpers).digest()


@cache
def _folder(source_file: str) -> str:
    digest = hashlib.sha256(_shared_digest() + Path(source_file).read_bytes())
    return str(kernel_home() / digest.hexdigest()[:16])


def has_compiled(module: ModuleType) -> bool:
    """Say whether any of its kernels is in the cache."""
    return any(Path(_folder(str(module.__file__))).rglob("*.nbc"))


def cache_of(function: Callable[..., object]) -> FunctionCache | None:
    """Open the cache for a kernel, if its folder can be written."""
    folder = _folder(function.__code__.co_filename)
    usual = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = folder
    try:
        found = _SharedCache(function)
    except RuntimeError:  # numba has found no place at all
        return None
    finally:
        numba.config.CACHE_DIR = usual
    return found if found.cache_path.startswith(folder) else None  # numba's other places have no digest
