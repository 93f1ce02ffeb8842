"""`seqtrain train`."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import progress
from seqtrain.cli.messages import warnings_are_in
from seqtrain.cli.options import DataDir, Device, Subsampling, Supervision, Threads, join_ranks, named, parse_numbers

TrainingPrecision = StrEnum("TrainingPrecision", "auto float32 bf16 int16")
Update = StrEnum("Update", "window chunk")


@dataclass(frozen=True)
class TrainingFlags:
    """Each overrides a key of the TOML file."""

    scorer: Annotated[
        str | None, named("The network: tdnn, the default; dnn, lstm, blstm, conformer or module:factory.", "NAME")
    ] = None
    subsampling: Subsampling = None
    sample_rate: Annotated[int | None, Option(help="Give a module:factory the waveform, at this rate.")] = None
    epochs: Annotated[int | None, Option(help="[default: to suit the speech; 4 to refine a model]")] = None
    learning_rate: Annotated[float | None, Option(help="[default: to suit the criterion]")] = None
    patience: Annotated[int | None, Option(help="Stop after so many epochs with no gain, and keep the best.")] = None
    seed: Annotated[int | None, Option(help="[default: 0]")] = None
    new_output: Annotated[bool | None, Option("--new-output", help="With --init: replace the output layer.")] = None
    output_learning_rate: Annotated[float | None, Option(help="[default: for a new one, at least 1e-3]")] = None
    freeze: Annotated[list[str] | None, named("It never learns; * stands for any text. Repeatable.", "LAYER")] = None
    freeze_steps: Annotated[int | None, Option(help="Only the output layer learns in so many updates.")] = None
    top_layers: Annotated[int | None, Option(help="Of an imported model: only so many learn; 0 for all.")] = None
    precision: Annotated[TrainingPrecision | None, Option(help="Of the scorer's products. [default: auto]")] = None
    streams: Annotated[int | None, Option(help="The most utterances side by side. [default: 32]")] = None
    chunk_frames: Annotated[int | None, Option(help="The most frames at once in a stream. [default: 1000]")] = None
    update: Annotated[Update | None, Option(help="Exact, or after each chunk as in CNTK. [default: window]")] = None
    bmuf: Annotated[int | None, named("Merge the ranks by block momentum after so many windows.", "WINDOWS")] = None


@command(
    "data/train exp --criterion ctc --valid data/dev",
    "data/train exp --criterion lfmmi --graph graph --config my.toml",
    "data/train exp/smbr --init exp --criterion smbr --graph graph --epochs 2",
)
def train(
    data_dir: DataDir,
    exp_dir: Annotated[Path, Argument(help="The folder for final.model. An unfinished run in it resumes.")],
    supervision: Supervision,
    flags: TrainingFlags,
    threads: Threads,
    init: Annotated[Path | None, named("Start from this model.", "MODEL")] = None,
    init_output: Annotated[str | None, named("ctc on words: start the output layer from these.", "VECTORS")] = None,
    valid: Annotated[Path | None, named("Validation data. [default: 5% of DATA_DIR]", "DATA_DIR")] = None,
    speeds: Annotated[str | None, named("For waveforms: train on a copy at each speed.", "0.9,1,1.1")] = None,
    device: Annotated[Device, Option(help="Where the scorer, the criterion and the optimiser run.")] = Device.cpu,
    restart: Annotated[bool, Option("--restart", help="Set aside the run in EXP_DIR, and start afresh.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write events to EXP_DIR/tensorboard.")] = False,
) -> None:
    """Train a model, alone or under mpiexec, srun or torchrun."""
    from seqtrain.tasks.train import rehearsing_for, train
    from seqtrain.training.log_file import LOG
    from seqtrain.training.preparation import RunOptions

    request = supervision.request(**asdict(flags), speeds=parse_numbers(speeds, "--speeds"))
    options = RunOptions(init, init_output, valid, threads, device == Device.cuda, restart, tensorboard)
    ranks = join_ranks()
    with progress() as watch, rehearsing_for(request, options, ranks):
        has_trained = train(data_dir, exp_dir, request, options, ranks, watch)
    if has_trained:
        warnings_are_in(exp_dir / LOG)
