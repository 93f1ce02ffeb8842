"""Commands that take a model to audio, here or elsewhere."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import show_partial
from seqtrain.cli.options import BlankPenalty, ModelPath, Running, named

Format = StrEnum("Format", "text json ctm srt vtt textgrid")


@command
def transcribe(
    model: ModelPath,
    audio: Annotated[
        list[Path], Argument(metavar="AUDIO...", help="Files or folders, or - for raw 16-bit mono samples on stdin.")
    ],
    running: Running,
    graph: Annotated[str | None, named("A graph folder. Without one, CTC is decoded greedily.", "DIR")] = None,
    output_format: Annotated[Format, Option("--format")] = Format.text,
    out: Annotated[Path | None, named("Write a file for each recording here. [default: stdout]", "DIR")] = None,
    transcript: Annotated[Path | None, named("Align this text, and do not recognise.", "FILE")] = None,
    data_dir: Annotated[
        Path | None, named("With --transcript: list the well-aligned segments here, to train on.", "DIR")
    ] = None,
    sample_rate: Annotated[int | None, Option(min=1000, max=384_000, help="Of stdin. [default: the model's]")] = None,
    acoustic_scale: Annotated[float | None, Option(help="[default: the model's]")] = None,
    insertion_penalty: Annotated[float | None, Option(help="A cost for each word. [default: 0]")] = None,
    blank_penalty: BlankPenalty = None,
    beam: Annotated[float | None, Option(help="[default: 16]")] = None,
) -> None:
    """Turn recordings of any length into words with times, or align a transcript to one."""
    from seqtrain.recognition.graph_decoder import GraphOptions
    from seqtrain.tasks.transcribe import TranscribeOptions, transcribe

    search = {
        "acoustic_scale": acoustic_scale,
        "insertion_penalty": insertion_penalty,
        "blank_penalty": blank_penalty,
        "beam": beam,
    }
    options = TranscribeOptions(output_format.value, out, transcript, data_dir, sample_rate)
    transcribe(running.model(model), audio, GraphOptions(graph, search=search), options, show_partial)


@command
def export(
    model: ModelPath,
    out: Annotated[Path, Argument(metavar="OUT.onnx", help="The tokens go beside it, to OUT.tokens.txt.")],
    scorer: Annotated[
        str | None, named("The code of a PyTorch model, which is never imported unasked.", "module:factory")
    ] = None,
) -> None:
    """Write a model as ONNX, for onnxruntime and sherpa-onnx."""
    from seqtrain.engines.loading import ModelToRun
    from seqtrain.export.onnx_file import export_onnx

    export_onnx(ModelToRun(model, scorer).load(), out)
