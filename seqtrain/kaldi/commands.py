"""Shell commands in file names: which may run, and how they are run.

A command that the user typed runs. One that stands in a file is data, unless the user has allowed those too.
"""

import os
import re
import shlex
import subprocess
from enum import Enum
from pathlib import PurePath

from seqtrain.util.errors import InputError
from seqtrain.util.journal import note_stream

ALLOW_VARIABLE = "SEQTRAIN_ALLOW_COMMANDS"

_MAX_LENGTH = 1 << 14  # of a command that is looked into
_SILENCING = re.compile(r"\s(?:2>|<) ?/dev/null\b")
_OPERATOR = re.compile(r"[();<>|&]+")
_UNZIPPERS = ["gunzip", "-c"], ["zcat"], ["gzip", "-dc"], ["gzip", "-cd"], ["gzip", "-d", "-c"], ["gzip", "-c", "-d"]


class Allowed(Enum):
    NONE = "none"
    TYPED = "typed"
    ALL = "all"


class CommandRefused(InputError):
    """No utterance is skipped for this, and not even a permissive table passes over it."""


_allowed: Allowed | None = None  # as the command line says


def allow_commands(allowed: Allowed | None) -> None:
    global _allowed
    _allowed = allowed


def allowed_commands() -> Allowed:
    """Say which commands run. A Python program has no command line, so there only the environment tells."""
    is_set = os.environ.get(ALLOW_VARIABLE, "").lower() in ("1", "true", "yes", "on")
    return _allowed or (Allowed.ALL if is_set else Allowed.TYPED)


def check_pipes_allowed(command: str) -> None:
    if allowed_commands() is Allowed.NONE:
        raise CommandRefused(f"--no-pipes refuses to run `{command}`")


def refusal_of(command: str) -> CommandRefused:
    return CommandRefused(f"a command in a file is not run: `{command[:200]}`. If you trust it, give --allow-commands")


def start(command: str, stdin: int | None = None, stdout: int | None = None) -> subprocess.Popen[bytes]:
    check_pipes_allowed(command)
    if "\0" in command:
        raise InputError("a command cannot hold a NUL byte")
    note_stream()
    return subprocess.Popen(command, shell=True, stdin=stdin, stdout=stdout)


def finish(process: subprocess.Popen[bytes]) -> None:
    if status := process.wait():
        how = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        raise InputError(f"the command `{process.args!s}` {how}")


def words_in(command: str) -> list[str]:
    """Split a command as a shell would, with its operators as words. One that cannot be split has none."""
    if len(command) > _MAX_LENGTH or "\0" in command:
        return []
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    try:
        return list(lexer)
    except ValueError:
        return []


def stages_of(command: str) -> list[list[str]]:
    """Split a plain pipeline into each program's name and arguments. Anything that needs a shell has no stages."""
    stages: list[list[str]] = [[]]
    for word in words_in(_SILENCING.sub("", command)):
        is_expanded = bool({"$", "`"} & set(word)) and not os.path.lexists(word)
        if word == "|":
            stages.append([])
        elif not stages[-1]:
            stages[-1].append(PurePath(word).name)
        elif _OPERATOR.fullmatch(word) or is_expanded:
            return []
        else:
            stages[-1].append(os.path.expanduser(word))  # noqa: PTH111
    return stages if all(stages) else []


def file_poured_by(stage: list[str]) -> str | None:
    """Name the file that `cat` or `gunzip -c` passes on, which can as well be read without them."""
    *program, name = stage
    is_poured = program == ["cat"] or (program in _UNZIPPERS and name.endswith(".gz"))
    return name if is_poured and not name.startswith("-") else None


def file_behind(command: str) -> str:
    """Give the file to read in place of a command that was found in a file, or refuse that command."""
    check_pipes_allowed(command)
    stages = stages_of(command)
    name = file_poured_by(stages[0]) if len(stages) == 1 else None
    if name is None or "|" in name:
        raise refusal_of(command)
    return name
