"""The TOML file of `--config`. It is data: it runs no command, and names no code that the command line does not."""

import tomllib
from pathlib import Path

from seqtrain.kaldi.commands import Allowed, allowed_commands, file_behind, refusal_of
from seqtrain.kaldi.filenames import command_in
from seqtrain.kaldi.specifiers import is_specifier
from seqtrain.supervision.options import PATH_OPTIONS
from seqtrain.training.config import Config
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import Table, convert, merged


def read_settings(path: Path, flags: Table) -> Table:
    """Read the file. What `flags` override is never used, and so never refused."""
    text = read_text(path)
    with located(path):
        try:
            table = without_auto(tomllib.loads(text))
        except tomllib.TOMLDecodeError as error:
            raise InputError(str(error)) from None
        convert(table, Config)  # so that an error in it names the file
        return as_data(table, merged(flags))


def without_auto(settings: Table) -> Table:
    """To ask for the precision `auto` is to give none."""
    training = settings.get("training")
    if not (isinstance(training, dict) and training.get("precision") == "auto"):
        return settings
    return {**settings, "training": {name: value for name, value in training.items() if name != "precision"}}


def as_data(table: Table, overriding: Table) -> Table:
    """Take the commands out of settings that a file holds, and refuse a criterion's code."""
    supervision = dict(table.get("supervision", {}))
    overridden = overriding.get("supervision", {})
    used = {name: value for name, value in supervision.items() if value and name not in overridden}
    if ":" in (criterion := used.get("criterion", "")):
        advice = f"If you trust it, give --criterion {criterion}"
        raise InputError(f"supervision.criterion: a file cannot name Python code. {advice}")
    for name in sorted(used.keys() & set(PATH_OPTIONS)):
        with located(f"supervision.{name}"):
            supervision[name] = _without_command(used[name])
    return {**table, "supervision": supervision}


def _without_command(name: str) -> str:
    """Turn `ark:gunzip -c lat.*.gz |` into `ark:lat.*.gz`, and refuse any other kind of command."""
    if "|" not in name or allowed_commands() is Allowed.ALL:
        return name
    options, colon, rest = name.partition(":") if is_specifier(name) else ("", "", name)
    command = command_in(rest)
    if command is None:
        raise refusal_of(rest)
    return options + colon + file_behind(command)
