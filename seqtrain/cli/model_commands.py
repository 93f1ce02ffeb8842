"""Commands that make or use a model."""

import json
import tempfile
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import progress, say, show
from seqtrain.cli.options import (
    Counts,
    DataDir,
    JobOption,
    Json,
    ModelPath,
    Precision,
    Running,
    Supervision,
    Threads,
    TransitionModel,
    named,
    plain,
)
from seqtrain.runtime.job import Job


class Cmvn(StrEnum):
    none = "none"
    mean = "mean"
    mean_var = "mean-var"


@command("my-demo")
def demo(
    threads: Threads,
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Keep the data and the model here.")] = None,
) -> None:
    """Train, decode and score a small recogniser on built-in synthetic speech."""
    from seqtrain.tasks.demo import demo

    with nullcontext(folder) if folder else tempfile.TemporaryDirectory() as place, progress() as watch:
        result = demo(Path(place), threads, watch)
    print(result)


@command("exp/ce exp/smbr --output runs.html")
def report(
    exp_dirs: Annotated[list[Path], Argument(metavar="EXP_DIR...")],
    output: Annotated[
        str | None,
        Option("--output", "-o", metavar="FILE", help="Or - for stdout. [default: report.html in the first]"),
    ] = None,
    reference: Annotated[
        list[str] | None,
        named("Transcripts for hypotheses whose data directory is not known. May be repeated.", "TEXT"),
    ] = None,
    transcripts: Annotated[bool, Option("--transcripts", help="Quote what was said, and what was heard.")] = False,
) -> None:
    """Compare training runs in one self-contained HTML page."""
    from seqtrain.tasks.report import write_report

    write_report(exp_dirs, output, reference or [], transcripts)


@command("exp data/test ark:scores.ark")
def forward(
    model: ModelPath,
    data_dir: DataDir,
    wspec: Annotated[str, Argument(help="Where the matrices go.")],
    running: Running,
    job: JobOption = None,
) -> None:
    """Write a model's log-likelihoods, as Kaldi's decoders take them."""
    from seqtrain.tasks.forward import write_log_likelihoods

    write_log_likelihoods(running.model(model, Precision.float32), data_dir, wspec, Job.parse(job))


@command("exp data/dev --criterion lfmmi --graph graph")
def evaluate(
    model: ModelPath,
    data_dir: DataDir,
    supervision: Supervision,
    running: Running,
    top: Annotated[int, Option(min=1, help="How many of each frame's best outputs count, or are printed.")] = 1,
    predictions: Annotated[bool, Option("--predictions", help="Print predictions even if there are labels.")] = False,
    as_json: Json = False,
) -> None:
    """Print the loss and the mistakes on labelled data, or the predictions on unlabelled data."""
    from seqtrain.tasks.evaluate import Evaluation

    to_run = running.model(model, Precision.float32)
    with to_run.open() as opened:
        evaluation = Evaluation(opened, to_run, data_dir, supervision.request())
        if evaluation.is_labelled and not predictions:
            show(evaluation.figures(top), as_json)
            return
        for key, frames in evaluation.predictions(top):
            say(json.dumps({"key": key, "frames": frames}) if as_json else _as_posterior(key, frames))


def _as_posterior(key: str, frames: list[list[tuple[str, float]]]) -> str:
    """Spell predictions as a line of Kaldi's text posteriors."""
    brackets = ("[ " + "".join(f"{name} {probability:.6g} " for name, probability in frame) + "]" for frame in frames)
    return " ".join([key, *brackets])


@command("final.nnet dnn.model --class-frame-counts pdf.counts --transition-model final.mdl")
def import_nnet1(
    nnet: Annotated[str, Argument(help="Kaldi's final.nnet.")],
    model_out: Annotated[Path, Argument(help="The model file to write.")],
    feature_transform: Annotated[str | None, named("Kaldi's final.feature_transform.", "FILE")] = None,
    class_frame_counts: Counts = None,
    transition_model: TransitionModel = None,
    cmvn: Annotated[Cmvn | None, Option(help="By speaker. [default: as cmvn_opts beside NNET says]")] = None,
    deltas: Annotated[int | None, Option(help="The order. [default: as delta_opts beside NNET says]")] = None,
) -> None:
    """Turn a Kaldi nnet1 feed-forward network into a model."""
    from seqtrain.tasks.import_nnet1 import import_nnet1

    import_nnet1(
        nnet,
        model_out,
        transform=feature_transform,
        counts=class_frame_counts,
        transition_model=transition_model,
        cmvn=plain(cmvn),
        deltas=deltas,
    )


@command("facebook/wav2vec2-base-960h english.model")
def import_hf(
    name: Annotated[str, Argument(metavar="NAME_OR_FOLDER", help="A model of the Hugging Face hub, or its folder.")],
    model_out: Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")],
) -> None:
    """Turn a pretrained wav2vec2, HuBERT, WavLM or Whisper encoder into a model."""
    from seqtrain.tasks.hugging_face import import_hf

    import_hf(name, model_out)


@command("exp my-model")
def export_hf(model: ModelPath, folder: Annotated[Path, Argument(help="The folder to write.")]) -> None:
    """Write an imported CTC model back, as a folder for transformers."""
    from seqtrain.tasks.hugging_face import export_hf

    export_hf(model, folder)
