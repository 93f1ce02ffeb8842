"""The application, and how a function becomes one of its commands."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated

import typer

from seqtrain.cli.help import GroupedFlags, Sections
from seqtrain.kaldi.commands import Allowed, allow_commands
from seqtrain.runtime.allocator import collect_rarely, keep_freed_memory
from seqtrain.util.guard import guarding

Command = Callable[..., None]

app = typer.Typer(
    cls=Sections,
    help="Train speech recognisers with CTC, MMI, sMBR and LF-MMI, from Kaldi archives and lattices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

AllowCommands = Annotated[
    bool,
    typer.Option(
        "--allow-commands", envvar="SEQTRAIN_ALLOW_COMMANDS", help="Run the shell commands in scp and TOML files too."
    ),
]
NoPipes = Annotated[
    bool, typer.Option("--no-pipes", envvar="SEQTRAIN_NO_PIPES", help="Refuse every shell command, even a typed one.")
]
Traceback = Annotated[bool, typer.Option("--traceback", help="Show where an error came from, as in a plug-in.")]
_SWITCHES = {"allow_commands": AllowCommands, "no_pipes": NoPipes, "traceback": Traceback}  # of every command


@dataclasses.dataclass
class Invocation:
    """What a command tells the code around it."""

    shows_traceback: bool = False


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"seqtrain {version('seqtrain')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
    allow_commands: AllowCommands = False,
    no_pipes: NoPipes = False,
    traceback: Traceback = False,
) -> None:
    """Take the options that stand before the command."""


def command_group(name: str, help: str) -> Callable[..., Callable[[Command], Command]]:
    """Give a decorator like `command`, for `seqtrain NAME COMMAND`."""
    group = typer.Typer(cls=Sections, help=help, no_args_is_help=True, rich_markup_mode=None)
    app.add_typer(group, name=name)
    return functools.partial(command, parent=group)


def command(*examples: str, parent: typer.Typer = app) -> Callable[[Command], Command]:
    """Give the decorator of a command. Each example is its arguments, and their flags come first in the help."""
    return functools.partial(_register, parent, "\n".join(examples))


def _register(parent: typer.Typer, examples: str, function: Command) -> Command:
    """A parameter that is a dataclass stands for all its fields, so commands can share options."""
    own = inspect.signature(function).parameters
    groups = {name: each.annotation for name, each in own.items() if _is_group(each)}
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(function)
    def run(invocation: typer.Context, **options: object) -> None:
        before_command = invocation.find_root().params
        switches = {name: bool(options.pop(name) or before_command[name]) for name in _SWITCHES}
        invocation.ensure_object(Invocation).shows_traceback = switches["traceback"]
        _set_up_process(switches["allow_commands"], switches["no_pipes"])
        for name, group in groups.items():
            options[name] = group(**{member: options.pop(member) for member in members[name]})
        with guarding(invocation.command_path):
            function(**options)

    parameters = [
        Parameter("invocation", Parameter.KEYWORD_ONLY, annotation=typer.Context),
        *(each for name, each in own.items() if name not in groups),
        *(each for group in members.values() for each in group.values()),
        *(Parameter(name, Parameter.KEYWORD_ONLY, default=False, annotation=kind) for name, kind in _SWITCHES.items()),
    ]
    signature = inspect.Signature([each.replace(kind=Parameter.KEYWORD_ONLY) for each in parameters])
    run.__dict__["__signature__"] = signature
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return parent.command(function.__name__.rstrip("_").replace("_", "-"), cls=GroupedFlags, epilog=examples)(run)


def _is_group(parameter: Parameter) -> bool:
    return dataclasses.is_dataclass(parameter.annotation)


def _set_up_process(runs_listed_commands: bool, refuses_pipes: bool) -> None:
    keep_freed_memory()
    collect_rarely()
    allow_commands(Allowed.NONE if refuses_pipes else Allowed.ALL if runs_listed_commands else Allowed.TYPED)
