"""The process around a command: logging, signals, and errors as one line and an exit status."""

import logging
import os
import sys
import time
import traceback

from seqtrain.cli.app import Invocation, app
from seqtrain.cli.messages import Messages
from seqtrain.runtime.interruption import unwinding_on_signals
from seqtrain.runtime.launcher import joined_world
from seqtrain.util.errors import InputError

log = logging.getLogger("seqtrain")

_SECONDS_TO_PASS_ON_OUTPUT = 0.3  # a launcher drops what it has not read when the job is aborted


def main(arguments: list[str] | None = None) -> None:
    _let_idle_threads_sleep()
    messages = Messages()
    log.handlers = [messages]
    log.setLevel(logging.INFO)
    try:
        with unwinding_on_signals():
            _run(arguments, messages)
    except BaseException as error:
        _abort_other_ranks(error)
        raise


def _let_idle_threads_sleep() -> None:
    """Those of BLAS and PyTorch would spin on the cores that we need, which on a busy machine doubles the time."""
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def _run(arguments: list[str] | None, messages: Messages) -> None:
    invocation = Invocation()
    try:
        try:
            app(arguments, prog_name="seqtrain", obj=invocation)
        finally:
            messages.sum_up()
    except (InputError, OSError, MemoryError) as error:
        if invocation.shows_traceback:
            traceback.print_exc()
        log.error("%s", _message(error))
    sys.exit(1)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "out of memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)


def _abort_other_ranks(error: BaseException) -> None:
    """End the whole MPI job if this rank has failed, or the others would wait for it for ever."""
    status = error.code if isinstance(error, SystemExit) else 1
    world = joined_world()
    if status and world:
        if not isinstance(error, SystemExit):
            traceback.print_exc()
        time.sleep(_SECONDS_TO_PASS_ON_OUTPUT)
        world.Abort(status if isinstance(status, int) else 1)
