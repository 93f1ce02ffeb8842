"""`--help`."""

import re
import shlex
import subprocess
import sys

import pytest
import typer

from seqtrain.cli.app import app
from tests.helpers.commands import commands, flags_of
from tests.helpers.paths import ROOT


def test_help_loads_neither_numpy_nor_numba():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "seqtrain", "train", "--help"], capture_output=True, text=True
    )
    assert "--criterion" in done.stdout
    packages = {line.split()[-1].partition(".")[0] for line in done.stderr.splitlines()}
    assert "typer" in packages and packages.isdisjoint({"numpy", "numba"})


def test_help_lists_every_command_in_the_order_of_the_work_with_its_whole_summary(run):
    shown = " ".join(run("--help").out.split())
    for name, command in typer.main.get_command(app).commands.items():
        assert f" {name} {command.help}" in shown
    places = [shown.index(f" {name} ") for name in ("features Compute", "train Train", "decode Write", "score Print")]
    assert places == sorted(places) and "..." not in shown.partition("Options:")[2]


@pytest.mark.parametrize("name", commands())
def test_a_commands_help_starts_with_examples_that_parse_and_has_every_flag_in_a_small_group(run, name):
    command = commands()[name]
    sections = dict(re.findall(r"^(\S.*):\n((?:  .*\n)+)", run(*name.split(), "--help").out, re.MULTILINE))
    assert next(iter(sections)) == "Examples"
    for example in sections["Examples"].splitlines():
        command.make_context(name, shlex.split(example.removeprefix(f"  seqtrain {name} ")))
    del sections["Examples"]
    assert flags_of(command) <= set(re.findall(r"--[\w-]+", "".join(sections.values())))
    assert all(len(re.findall("^  -", text, re.MULTILINE)) <= 13 for text in sections.values())


def test_every_flag_is_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    shown = set(re.findall(r"--[\w-]+", manual))
    assert {flag for command in commands().values() for flag in flags_of(command)} - shown == set()
