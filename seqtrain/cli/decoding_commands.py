"""Commands that find words, and count their errors."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import say, show
from seqtrain.cli.messages import keep_warnings_in
from seqtrain.cli.options import (
    BlankPenalty,
    DataDir,
    JobOption,
    Json,
    ModelPath,
    Running,
    TransitionModel,
    named,
)
from seqtrain.runtime.job import Job
from seqtrain.util.errors import InputError

OutDir = Annotated[Path, Argument(help="The folder to write.")]


@command
def decode(
    model: ModelPath,
    data_dir: DataDir,
    out_dir: OutDir,
    running: Running,
    graph: Annotated[
        str | None, named("A graph, or its folder. Without one, CTC is decoded greedily.", "HCLG.fst")
    ] = None,
    beam_size: Annotated[
        int | None, Option(min=1, max=1000, help="With no graph: use a prefix beam search that keeps so many prefixes.")
    ] = None,
    words: Annotated[
        Path | None, named("Names for the output numbers. [default: beside the graph]", "words.txt")
    ] = None,
    transition_model: TransitionModel = None,
    acoustic_scale: Annotated[float | None, Option(help="[default: the model's]")] = None,
    beam: Annotated[float | None, Option(help="[default: 16]")] = None,
    max_active: Annotated[int | None, Option(help="[default: 7000]")] = None,
    insertion_penalty: Annotated[float | None, Option(help="A cost for each word. [default: 0]")] = None,
    blank_penalty: BlankPenalty = None,
    lattices: Annotated[bool, Option("--lattices", help="Also write OUT_DIR/lat.gz.")] = False,
    lattice_beam: Annotated[float | None, Option(help="[default: 8]")] = None,
    lm: Annotated[str | None, named("A larger language model, to take the place of the graph's.", "ARPA")] = None,
    old_lm: Annotated[str | None, named("With --lm: the graph's. [default: kept beside the graph]", "ARPA")] = None,
    blank_margin: Annotated[
        float | None, Option(help="Pass over frames whose blank leads by this log ratio. [default: 10]")
    ] = None,
    adapt: Annotated[
        bool, Option("--adapt", help="Train an LF-MMI model on each speaker's own hypotheses, and decode again.")
    ] = False,
    scores: Annotated[str | None, named("Take what `forward` wrote, and do not run the model again.", "RSPEC")] = None,
    job: JobOption = None,
) -> None:
    """Write each utterance's best words to OUT_DIR/text, or to text.J with --job."""
    from seqtrain.recognition.graph_decoder import GraphOptions
    from seqtrain.tasks.decode import decode

    search = {
        "acoustic_scale": acoustic_scale,
        "beam": beam,
        "max_active": max_active,
        "insertion_penalty": insertion_penalty,
        "blank_penalty": blank_penalty,
        "lattice_beam": lattice_beam,
        "blank_margin": blank_margin,
    }
    options = GraphOptions(graph, words, transition_model, search, lattices, lm, old_lm, adapt, beam_size)
    keep_warnings_in(out_dir, "decode", Job.parse(job))
    decode(running.model(model), data_dir, out_dir, options, Job.parse(job), scores)


@command
def align(
    model: ModelPath,
    data_dir: DataDir,
    lang_dir: Annotated[Path, Argument(help="From `seqtrain lang` or `seqtrain graph`.")],
    out_dir: OutDir,
    running: Running,
    frame_shift: Annotated[
        float | None, Option(min=1e-6, max=10, help="Seconds between stored frames. [default: the data's or model's]")
    ] = None,
    job: JobOption = None,
) -> None:
    """Write alignments to OUT_DIR/ali.gz, and word times to OUT_DIR/ctm; with --job, to ali.J.gz and ctm.J."""
    from seqtrain.tasks.align import align_data

    keep_warnings_in(out_dir, "align", Job.parse(job))
    align_data(running.model(model), data_dir, lang_dir, out_dir, frame_shift=frame_shift, job=Job.parse(job))


@command
def rescore(
    lattices: Annotated[str, Argument(metavar="LATTICES_RSPEC")],
    out_dir: OutDir,
    words: Annotated[Path, named("Names for the word numbers.", "words.txt")],
    acoustic_scale: Annotated[float, Option(help="0.1 suits a CE model, and 1 a CTC or LF-MMI one.")],
    lm_scale: Annotated[float, Option(help="Of the graph costs.")] = 1.0,
    insertion_penalty: Annotated[float, Option(help="A further cost for each word.")] = 0.0,
    old_lm: Annotated[str | None, named("The model that the lattices were made with.", "ARPA")] = None,
    lm: Annotated[str | None, named("Put this one in its place, and also write OUT_DIR/lat.gz.", "ARPA")] = None,
    nbest: Annotated[int | None, Option(min=1, help="Also write so many word sequences to OUT_DIR/nbest.")] = None,
    oracle: Annotated[str | None, named("Print the fewest errors that any paths have against this.", "TEXT")] = None,
    topics: Annotated[
        Path | None, named("Adapt to each recording's topics, and also write OUT_DIR/lat.gz.", "MODEL")
    ] = None,
    segments: Annotated[
        Path | None, named("With --topics: each key's recording, or speaker. [default: each is its own]", "FILE")
    ] = None,
    topic_weight: Annotated[float | None, Option(min=0, max=10, help="With --topics. [default: 0.5]")] = None,
) -> None:
    """Find the best words of lattices again, with other scales, another language model or topics."""
    from seqtrain.tasks.rescore import TopicOptions, Weights, rescore
    from seqtrain.util.settings import NonNegative, convert

    if bool(old_lm) != bool(lm):
        raise InputError("--lm and --old-lm go together: one model's scores come out, and the other's go in")
    if not topics and (segments or topic_weight is not None):
        raise InputError("--segments and --topic-weight need --topics")
    weight = 0.5 if topic_weight is None else convert(topic_weight, NonNegative)
    adapting = TopicOptions(topics, segments, weight) if topics else None
    scales = {"acoustic_scale": acoustic_scale, "lm_scale": lm_scale, "insertion_penalty": insertion_penalty}
    lms = (old_lm, lm) if old_lm and lm else None
    keep_warnings_in(out_dir, "rescore")
    found = rescore(lattices, out_dir, words, convert(scales, Weights), lms, nbest, oracle, adapting)
    if found:
        errors, total = found
        print(f"%WER {100 * errors / max(total, 1):.2f} [ {errors} / {total} ] oracle")


@command
def score(
    reference: Annotated[str, Argument(help="A `text` or `trn` file, or a folder with a `text`.")],
    hypothesis: Annotated[str, Argument(help="The same.")],
    cer: Annotated[bool, Option("--cer", help="Count characters, and not words.")] = False,
    fold_case: Annotated[bool, Option("--fold-case", help="Take upper and lower case for the same.")] = False,
    ignore: Annotated[list[str] | None, named("Drop this word from both sides. May be repeated.", "WORD")] = None,
    lexicon: Annotated[Path | None, named("Spell the reference as phones, for a phone error rate.", "FILE")] = None,
    details: Annotated[bool, Option("--details", help="Add the interval, the speakers and the confusions.")] = False,
    utt2spk: Annotated[Path | None, named("For the speakers. [default: beside the reference]", "FILE")] = None,
    against: Annotated[str | None, named("Add a paired test against another system's hypotheses.", "TEXT")] = None,
    as_json: Json = False,
) -> None:
    """Print the word error rate, in Kaldi's form."""
    from seqtrain.tasks.score import Scoring, comparison, details_of, summary_of

    scoring = Scoring(reference, ignore or (), lexicon, cer, fold_case)
    rate = scoring.rate(hypothesis)
    sections = [summary_of(rate)]
    if details or utt2spk or as_json:
        sections.append(details_of(rate, scoring.by_speaker(rate, utt2spk)))
    if against:
        sections.append(comparison(rate, scoring.rate(against)))
    if as_json:
        show({name: value for section in sections for name, value in section.facts.items()}, as_json)
    else:
        for section in sections:
            for line in section.lines:
                say(line)
