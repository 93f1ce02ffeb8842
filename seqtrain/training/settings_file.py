"""The TOML file of `--config`. It is data: it runs no command, and names no code that the command line does not."""

import tomllib
from pathlib import Path

from seqtrain.data.options import PATH_OPTIONS
from seqtrain.kaldi.commands import Allowed, allowed_commands, file_behind, refusal_of
from seqtrain.kaldi.filenames import command_in
from seqtrain.kaldi.specifiers import is_specifier
from seqtrain.training.config import Config
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.settings import Table, convert, merged


def read_settings(path: Path, flags: Table) -> Table:
    """Read the file. What `flags` override is never used, and so never refused."""
    text = read_text(path)
    with located(path):
        try:
            table = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            raise InputError(str(error)) from None
        convert(table, Config)  # so that an error in it names the file
        overridden = merged(flags).get("supervision", {})
        used = {name: value for name, value in table.get("supervision", {}).items() if name not in overridden}
        if ":" in used.get("criterion", ""):
            raise unnamed_in_flags("supervision.criterion", "--criterion", used["criterion"])
        for name in sorted(used.keys() & set(PATH_OPTIONS)):
            with located(f"supervision.{name}"):
                table["supervision"][name] = _without_command(used[name])
    return table


def unnamed_in_flags(key: str, flag: str, name: str) -> InputError:
    return InputError(f"{key}: a file cannot name Python code. If you trust it, give {flag} {name}")


def _without_command(name: str) -> str:
    """Turn `ark:gunzip -c lat.*.gz |` into `ark:lat.*.gz`, and refuse any other kind of command."""
    if "|" not in name or allowed_commands() is Allowed.ALL:
        return name
    options, colon, rest = name.partition(":") if is_specifier(name) else ("", "", name)
    command = command_in(rest)
    if command is None:
        raise refusal_of(rest)
    return options + colon + file_behind(command)
