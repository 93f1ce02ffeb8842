"""Commands that look at files, or convert them."""

from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import say, show
from seqtrain.cli.options import DataDir, Json, Subsampling, Supervision, named
from seqtrain.util.errors import InputError


class ValueKind(StrEnum):
    matrix = "matrix"
    vector = "vector"
    int_vector = "int-vector"
    posterior = "posterior"
    lattice = "lattice"
    fst = "fst"


@command("lattice ark:lat.1.gz ark,t:-")
def copy(
    kind: ValueKind,
    rspec: Annotated[str, Argument(help="A table, or a file with one bare object.")],
    wspec: Annotated[str, Argument(help="The same.")],
    compress: Annotated[bool, Option("--compress", help="Write compressed matrices.")] = False,
    as_text: Annotated[bool, Option("--text", help="Write a bare object as text.")] = False,
) -> None:
    """Copy a table from one form to another."""
    from seqtrain.tasks.copy import copy

    copy(kind.value, rspec, wspec, compress=compress, text=as_text)


@command("exp --json")
def info(
    name: Annotated[str, Argument(metavar="FILE", help="A file, a table specifier, a model or a data directory.")],
    as_json: Json = False,
) -> None:
    """Say what a file is, with its counts and dimensions."""
    from seqtrain.tasks.info import describe

    show(describe(name), as_json)


@command("data/train --criterion lfmmi --graph graph")
def validate(
    data_dir: DataDir,
    supervision: Supervision,
    model: Annotated[Path | None, named("Check against this model too.", "FILE")] = None,
    subsampling: Subsampling = None,
    as_json: Json = False,
) -> None:
    """List every problem of a data directory and its supervision."""
    from seqtrain.tasks.validate import validate

    report = validate(data_dir, supervision.request(subsampling=subsampling), model)
    if as_json:
        show(asdict(report), as_json)
    else:
        for problem in report.problems:
            say(problem)
        print(f"{report.utterances} utterances, {report.usable} with no problem of their own")
    if report.problems:
        raise InputError(f"{data_dir}: problems found: {len(report.problems)}")
