"""Commands that take a model to audio, here or elsewhere."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import show_partial
from seqtrain.cli.options import ModelPath, Running, named
from seqtrain.search.options import SearchOptions

Format = StrEnum("Format", "text json ctm srt vtt textgrid")


@command(
    "exp talk.wav --format srt",
    "exp recordings --graph graph --lm 4gram.arpa --out texts",
    "exp chapter.mp3 --transcript chapter.txt --format textgrid",
    "exp videos --transcript videos --data-dir data/videos",
)
def transcribe(
    model: ModelPath,
    audio: Annotated[list[Path], Argument(metavar="AUDIO...", help="Audio, videos or folders, or - for stdin.")],
    search: SearchOptions,
    running: Running,
    output_format: Annotated[Format, Option("--format")] = Format.text,
    out: Annotated[Path | None, named("Write a file for each recording here. [default: stdout]", "DIR")] = None,
    transcript: Annotated[
        Path | None, named("Align this text, subtitles or TextGrid, or a folder of them.", "PATH")
    ] = None,
    data_dir: Annotated[
        Path | None, named("List the stretches that are sure, or that agree with --transcript, to train on.", "DIR")
    ] = None,
    sample_rate: Annotated[
        int | None, Option(min=1000, max=384_000, help="Of raw samples on stdin. [default: the model's]")
    ] = None,
) -> None:
    """Turn recordings of any length into words with times, or align a transcript to one."""
    from seqtrain.tasks.transcribe import TranscribeOptions, transcribe

    options = TranscribeOptions(output_format.value, out, transcript, data_dir, sample_rate)
    transcribe(running.model(model), audio, search, options, show_partial)


@command("exp model.onnx")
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
