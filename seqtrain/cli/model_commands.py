"""Commands that make or use a model."""

import json
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import progress, say, show
from seqtrain.cli.messages import warnings_are_in
from seqtrain.cli.options import (
    Counts,
    DataDir,
    Device,
    JobOption,
    Json,
    ModelPath,
    Running,
    Subsampling,
    Supervision,
    Threads,
    TransitionModel,
    join_ranks,
    named,
    parse_speeds,
    plain,
)
from seqtrain.runtime.job import Job

Precision = StrEnum("Precision", "float32 bf16 int16")
Update = StrEnum("Update", "window chunk")


class Preset(StrEnum):
    large_vocabulary = "large-vocabulary"


class Cmvn(StrEnum):
    none = "none"
    mean = "mean"
    mean_var = "mean-var"


@command
def demo(
    threads: Threads,
    folder: Annotated[Path | None, Argument(metavar="[DIR]", help="Keep the data and the model here.")] = None,
) -> None:
    """Train, decode and score a small recogniser on built-in synthetic speech."""
    from seqtrain.tasks.demo import demo

    with nullcontext(folder) if folder else tempfile.TemporaryDirectory() as place, progress() as watch:
        result = demo(Path(place), threads, watch)
    print(result)


@command
def train(
    data_dir: DataDir,
    exp_dir: Annotated[Path, Argument(help="The folder for final.model. An unfinished run in it resumes.")],
    supervision: Supervision,
    threads: Threads,
    preset: Annotated[Preset | None, Option(help="Other defaults, for hours of speech and many words.")] = None,
    init: Annotated[Path | None, named("Start from this model.", "MODEL")] = None,
    new_output: Annotated[
        bool | None, Option("--new-output", help="With --init: replace the output layer, for other units or pdfs.")
    ] = None,
    output_learning_rate: Annotated[
        float | None, Option(help="The output layer's own peak. [default: for a new one, at least 1e-3]")
    ] = None,
    freeze: Annotated[
        list[str] | None, named("A layer that never learns; * stands for any text. May be repeated.", "LAYER")
    ] = None,
    freeze_steps: Annotated[
        int | None, Option(help="Only the output layer learns in the first so many updates.")
    ] = None,
    init_output: Annotated[
        str | None, named("ctc on words: start the output layer from these word vectors.", "VECTORS")
    ] = None,
    valid: Annotated[Path | None, named("Validation data. [default: 5% of DATA_DIR]", "DATA_DIR")] = None,
    scorer: Annotated[
        str | None, named("dnn, tdnn, lstm, blstm, conformer, or module:factory. [default: tdnn]", "NAME")
    ] = None,
    subsampling: Subsampling = None,
    sample_rate: Annotated[int | None, Option(help="Give a module:factory the waveform, at this rate.")] = None,
    speeds: Annotated[str | None, named("For waveforms: train on a copy at each speed.", "0.9,1,1.1")] = None,
    epochs: Annotated[
        int | None, Option(help="[default: 20; 40 for ctc and lfmmi; 4 on lattices and for mwer]")
    ] = None,
    learning_rate: Annotated[
        float | None, Option(help="The peak. [default: 2e-3; 3e-4 on the fly; 1e-4 on stored lattices]")
    ] = None,
    seed: Annotated[int | None, Option(help="[default: 0]")] = None,
    streams: Annotated[int | None, Option(help="The most utterances side by side. [default: 32]")] = None,
    chunk_frames: Annotated[
        int | None, Option(help="The most frames scored at once in a stream. [default: 1000]")
    ] = None,
    update: Annotated[Update | None, Option(help="Exact, or after each chunk as in CNTK. [default: window]")] = None,
    patience: Annotated[
        int | None, Option(help="Stop after so many epochs with no better validation loss, and keep the best.")
    ] = None,
    bmuf: Annotated[
        int | None, named("Under MPI, merge by block momentum after so many windows on each rank.", "WINDOWS")
    ] = None,
    device: Annotated[Device, Option(help="Where the scorer, the criterion and the optimiser run.")] = Device.cpu,
    precision: Annotated[
        Precision | None, Option(help="Of the scorer's products. The lower ones are faster. [default: float32]")
    ] = None,
    restart: Annotated[
        bool, Option("--restart", help="Set aside the run that EXP_DIR holds, and start afresh.")
    ] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write events to EXP_DIR/tensorboard.")] = False,
) -> None:
    """Train a model, alone or under mpiexec, srun or torchrun."""
    from seqtrain.tasks.train import train
    from seqtrain.training.log_file import LOG
    from seqtrain.training.preparation import RunOptions

    request = supervision.request(
        features={"subsampling": subsampling, "sample_rate": sample_rate},
        fine_tuning={
            "new_output": new_output,
            "output_learning_rate": output_learning_rate,
            "freeze": freeze,
            "freeze_steps": freeze_steps,
        },
        scorer={"name": scorer},
        optimiser={"learning_rate": learning_rate},
        training={
            "epochs": epochs,
            "seed": seed,
            "streams": streams,
            "chunk_frames": chunk_frames,
            "update": plain(update),
            "patience": patience,
            "precision": plain(precision),
            "speeds": None if speeds is None else parse_speeds(speeds),
        },
        bmuf={"windows": bmuf},
    )
    request = replace(request, preset=plain(preset))
    options = RunOptions(
        init=init,
        init_output=init_output,
        valid_dir=valid,
        threads=threads,
        cuda=device == Device.cuda,
        restart=restart,
        tensorboard=tensorboard,
    )
    ranks = join_ranks()
    with progress() as watch:
        has_trained = train(data_dir, exp_dir, request, options, ranks, watch)
    if has_trained:
        warnings_are_in(exp_dir / LOG)


@command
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


@command
def forward(
    model: ModelPath,
    data_dir: DataDir,
    wspec: Annotated[str, Argument(help="Where the matrices go.")],
    running: Running,
    job: JobOption = None,
) -> None:
    """Write a model's log-likelihoods, as Kaldi's decoders take them."""
    from seqtrain.tasks.forward import write_log_likelihoods

    write_log_likelihoods(running.model(model), data_dir, wspec, Job.parse(job))


@command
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

    to_run = running.model(model)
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


@command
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


@command
def import_hf(
    name: Annotated[str, Argument(metavar="NAME_OR_FOLDER", help="A model of the Hugging Face hub, or its folder.")],
    model_out: Annotated[Path, Argument(metavar="MODEL", help="The model file to write.")],
) -> None:
    """Turn a pretrained wav2vec2, HuBERT, WavLM or Whisper encoder into a model."""
    from seqtrain.tasks.hugging_face import import_hf

    import_hf(name, model_out)


@command
def export_hf(model: ModelPath, folder: Annotated[Path, Argument(help="The folder to write.")]) -> None:
    """Write an imported CTC model back, as a folder for transformers."""
    from seqtrain.tasks.hugging_face import export_hf

    export_hf(model, folder)
