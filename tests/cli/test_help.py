"""`--help`."""

import subprocess
import sys

import typer

from seqtrain.cli.app import app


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
