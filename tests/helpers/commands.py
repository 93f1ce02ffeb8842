"""The tree of commands."""

import typer

from seqtrain.cli.app import app


def commands(group=None, prefix=""):
    """Every command that does work, by its words after `seqtrain`."""
    found = {}
    for name, child in (group or typer.main.get_command(app)).commands.items():
        found |= commands(child, f"{prefix}{name} ") if hasattr(child, "commands") else {prefix + name: child}
    return found


def flags_of(command):
    return {flag for each in command.params for flag in (*each.opts, *each.secondary_opts) if flag.startswith("--")}
