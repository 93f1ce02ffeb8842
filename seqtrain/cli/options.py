"""Options that several commands share. None means "not given", so that the TOML file or the default decides."""

import logging
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Option
from typer.models import OptionInfo

from seqtrain.runtime.launcher import cores_of_this_rank

if TYPE_CHECKING:
    from seqtrain.engines.loading import ModelToRun
    from seqtrain.runtime.ranks import Ranks
    from seqtrain.training.request import Request

_MAX_DEFAULT_THREADS = 8


def default_threads() -> int:
    return min(cores_of_this_rank(), _MAX_DEFAULT_THREADS)


def join_ranks() -> "Ranks":
    """Join the MPI job, if this is one. Only its first rank logs anything but errors."""
    from seqtrain.runtime.joining import ranks_of_this_job

    if not (ranks := ranks_of_this_job()).is_first:
        logging.getLogger("seqtrain").setLevel(logging.ERROR)
    return ranks


def parse_numbers(listed: str | None, option: str) -> list[float] | None:
    try:
        return None if listed is None else [float(number) for number in listed.split(",")]
    except ValueError:
        raise BadParameter("expected numbers such as 0.9,1,1.1", param_hint=option) from None


def named(help: str, metavar: str) -> OptionInfo:
    """Declare an option whose value has a name in the help."""
    return Option(help=help, metavar=metavar)


DataDir = Annotated[Path, Argument(help="A Kaldi data directory: with feats.scp, or wav.scp for waveforms.")]
ModelPath = Annotated[Path, Argument(help="A model file, or an experiment folder for its final model.")]
Scores = Annotated[str, Argument(help="A table of [frames, outputs] scores.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Threads = Annotated[int, Option(min=1, max=1024, default_factory=default_threads, show_default="the cores, up to 8")]
Subsampling = Annotated[
    int | None,
    Option(
        "--subsampling",
        "--frame-subsampling-factor",
        help="Score every Nth frame. [default: 3 for ctc and lfmmi, else 1]",
    ),
]
MaxSkipped = Annotated[float, Option(min=0, max=1, help="Stop past this share of the utterances, or of the speech.")]
JobOption = Annotated[str | None, Option("--job", metavar="J/N", help="Do only the Jth of N shares, counting from 1.")]
Counts = Annotated[str | None, named("Kaldi's frame counts, for the priors.", "FILE")]
TransitionModel = Annotated[str | None, named("Maps transition-ids to pdfs and phones.", "FILE")]

UnitKind = StrEnum("UnitKind", "word char phone bpe")


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class Precision(StrEnum):
    auto = "auto"
    float32 = "float32"
    bf16 = "bf16"
    int16 = "int16"
    int8 = "int8"


@dataclass(frozen=True)
class Running:
    threads: Threads
    scorer: Annotated[
        str | None,
        named(
            "The code of your PyTorch model, never imported unasked. Only `train` chooses a network by it.",
            "module:factory",
        ),
    ] = None
    device: Annotated[Device, Option(help="Where the scorer runs.")] = Device.cpu
    precision: Annotated[
        Precision | None,
        Option(help="Of the scorer's products. [default: float32 for scores and losses, else the fastest: auto]"),
    ] = None

    def model(self, path: Path, usual: Precision = Precision.auto) -> "ModelToRun":
        from seqtrain.engines.loading import ModelToRun

        precision = self.precision or usual
        return ModelToRun(path, self.scorer, self.device == Device.cuda, self.threads, precision.value)


@dataclass(frozen=True)
class Supervision:
    criterion: Annotated[
        list[str] | None,
        named("ce, ctc, rnnt, tdt, mmi, smbr, mpfe, lfmmi, mwer or module:attr; or a sum: mmi,ce=0.1", "NAME"),
    ] = None
    config: Annotated[Path | None, named("Settings in TOML. Flags override them.", "FILE")] = None
    labels: Annotated[str | None, named("ctc: label sequences; 0 is blank.", "RSPEC")] = None
    text: Annotated[str | None, named("Transcripts. [default: the directory's]", "FILE")] = None
    units: Annotated[UnitKind | None, Option(help="ctc: labels from the text. [default: char]")] = None
    lexicon: Annotated[str | None, named("ctc: for phone units.", "FILE")] = None
    num_pieces: Annotated[int | None, Option(help="ctc: how many bpe units to learn. [default: 500]")] = None
    bpe_model: Annotated[str | None, named("ctc: take the bpe units of this sentencepiece model.", "FILE")] = None
    alignments: Annotated[str | None, named("pdf-ids, or transition-ids with --transition-model.", "RSPEC")] = None
    transition_model: TransitionModel = None
    lattices: Annotated[str | None, named("mmi, smbr, mpfe: stored rivals. In `decode`, it writes them.", "RSPEC")] = (
        None
    )
    graph: Annotated[
        str | None,
        named(
            "A lang or graph folder, to align and search on the fly. Unlike `decode`, it needs no HCLG.fst.",
            "GRAPH_DIR",
        ),
    ] = None
    graph_lm: Annotated[
        bool | None, Option("--graph-lm", help="Search the folder's HCLG.fst, and not a unigram of the transcripts.")
    ] = None
    beam: Annotated[float | None, Option(help="Of the search for rivals. [default: 12]")] = None
    lattice_beam: Annotated[float | None, Option(help="Of the rivals that are kept. [default: 6]")] = None
    max_active: Annotated[int | None, Option(help="Of the search for rivals. [default: 2000]")] = None
    nbest: Annotated[int | None, Option(help="mwer: how many hypotheses. [default: 8]")] = None
    word_separator: Annotated[int | None, Option(help="mwer on --labels: the label between two words.")] = None
    acoustic_scale: Annotated[float | None, Option(help="On lattices. [default: to suit the model, or 0.1]")] = None
    lm_scale: Annotated[float | None, Option(help="Of the lattices' graph costs. [default: 1]")] = None
    silence_phones: Annotated[str | None, named("Phone numbers. [default: none]", "1:2")] = None
    boost: Annotated[float | None, Option(help="mmi: added to a path for each phone error. [default: 0]")] = None
    max_silence: Annotated[float | None, Option(help="mmi: the error of a wrong silence frame. [default: 0]")] = None
    drop_frames: Annotated[
        bool | None, Option(help="mmi: skip frames where the lattice lacks the reference. [default: on]")
    ] = None
    drop_by: Annotated[str | None, named("mmi: what the lattice must lack. [default: pdf]", "pdf|transition-id")] = None
    one_silence_class: Annotated[
        bool | None, Option(help="smbr, mpfe: any silence matches any other. [default: on]")
    ] = None
    den_graph: Annotated[str | None, named("lfmmi: the denominator graph.", "FILE")] = None
    num_graphs: Annotated[
        str | None, named("lfmmi: on pdf + 1, or transition-ids with --transition-model.", "RSPEC")
    ] = None
    normalization_graph: Annotated[str | None, named("lfmmi: weights the numerators.", "FILE")] = None
    leaky_hmm: Annotated[float | None, Option(help="lfmmi. [default: 0.1]")] = None
    output_l2: Annotated[float | None, Option(help="lfmmi. [default: 5e-5; 0 in derivs and gradcheck]")] = None
    num_outputs: Annotated[int | None, Option(help="Where the supervision does not show it.")] = None
    max_skipped: Annotated[
        float | None, Option(help="Stop past this share of utterances or speech. [default: 0.5]")
    ] = None
    max_dropped: Annotated[float | None, Option(help="Stop past this share of frames. [default: 0.5]")] = None

    def request(self, **others: object) -> "Request":
        """Gather what the user asked for. `others` are more flags, which have the names of TOML keys."""
        from seqtrain.training.request import Request

        flags = asdict(self) | others | {"criterion": ",".join(self.criterion or []) or None, "config": None}
        return Request.of_flags(self.config, flags)


def plain(choice: StrEnum | None) -> str | None:
    return None if choice is None else choice.value
