"""The application, and what all its commands share: option groups, logging, and errors without tracebacks."""

import dataclasses
import functools
import inspect
import logging
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from typing import Annotated, Any

import typer

from seqtrain.runtime.allocator import collect_rarely, keep_freed_memory
from seqtrain.runtime.launcher import joined_world
from seqtrain.util.errors import InputError

log = logging.getLogger("seqtrain")

_SECONDS_TO_PASS_ON_OUTPUT = 0.3  # a launcher drops what it has not read when the job is aborted

app = typer.Typer(
    help="Train speech recognisers with CTC, MMI, sMBR and LF-MMI, from Kaldi archives and lattices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

_NO_PIPES = typer.Option("--no-pipes", envvar="SEQTRAIN_NO_PIPES", help="Refuse commands in specifiers and scp files.")
NoPipes = Annotated[bool, _NO_PIPES]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"seqtrain {version('seqtrain')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    no_pipes: NoPipes = False,
) -> None:
    """Options that stand before the command."""


def command_group(name: str, help: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a decorator like `command`, for `seqtrain NAME COMMAND`."""
    app.add_typer(group := typer.Typer(help=help, no_args_is_help=True, rich_markup_mode=None), name=name)
    return functools.partial(command, parent=group)


def command(function: Callable[..., None], parent: typer.Typer = app) -> Callable[..., None]:
    """Register a command. A parameter that is a dataclass stands for all its fields, so commands can share options."""
    own = inspect.signature(function).parameters
    keyword = inspect.Parameter.KEYWORD_ONLY
    groups: dict[str, Any] = {
        name: each.annotation for name, each in own.items() if dataclasses.is_dataclass(each.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def run(invocation: typer.Context, no_pipes: bool, **options: Any) -> None:
        keep_freed_memory()
        collect_rarely()
        from seqtrain.kaldi.filenames import allow_pipes

        allow_pipes(not (no_pipes or invocation.find_root().params["no_pipes"]))
        grouped = {name: group(**{each: options.pop(each) for each in members[name]}) for name, group in groups.items()}
        function(**options, **grouped)

    parameters = [inspect.Parameter("invocation", keyword, annotation=typer.Context)]
    parameters += [each for name, each in own.items() if name not in groups]
    parameters += [each for group in members.values() for each in group.values()]
    parameters.append(inspect.Parameter("no_pipes", keyword, default=False, annotation=NoPipes))
    run.__dict__["__signature__"] = inspect.Signature([each.replace(kind=keyword) for each in parameters])
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return parent.command()(run)


class _ToStderr(logging.Handler):
    """It looks up sys.stderr for each line, since a progress bar replaces that while it runs."""

    def __init__(self) -> None:
        super().__init__()
        self._warnings: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno == logging.WARNING:  # what is read in every epoch warns only once
            if record.getMessage() in self._warnings:
                return
            self._warnings.add(record.getMessage())
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in record.getMessage())
        print(label + text, file=sys.stderr, flush=True)


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")  # idle BLAS threads must not spin on the cores that we need
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # unwind, to remove unfinished files
    log.handlers = [_ToStderr()]
    log.setLevel(logging.INFO)
    try:
        _run(arguments)
    except BaseException as error:
        status = error.code if isinstance(error, SystemExit) else 1
        if status and (world := joined_world()):  # or the other ranks would wait for this one for ever
            if not isinstance(error, SystemExit):
                traceback.print_exc()
            time.sleep(_SECONDS_TO_PASS_ON_OUTPUT)
            world.Abort(status)
        raise


def _run(arguments: list[str] | None) -> None:
    try:
        app(arguments, prog_name="seqtrain")
    except InputError as error:
        log.error("%s", error)
    except OSError as error:
        log.error("%s", f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error)
    except MemoryError:
        log.error("out of memory")
    sys.exit(1)
