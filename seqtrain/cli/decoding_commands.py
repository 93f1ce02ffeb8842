"""Commands that find words, and count their errors."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import say, show
from seqtrain.cli.messages import keep_warnings_in
from seqtrain.cli.options import (
    DataDir,
    JobOption,
    Json,
    ModelPath,
    Running,
    named,
    parse_numbers,
)
from seqtrain.runtime.job import Job
from seqtrain.search.options import SearchOptions
from seqtrain.util.errors import InputError

OutDir = Annotated[Path, Argument(help="The folder to write.")]
StoredScores = Annotated[str | None, named("Take what `forward` wrote, and do not run the model again.", "RSPEC")]


@command("exp data/test exp/test", "exp data/test exp/test --graph graph --lm 4gram.arpa --lattices")
def decode(
    model: ModelPath,
    data_dir: DataDir,
    out_dir: OutDir,
    search: SearchOptions,
    running: Running,
    lattices: Annotated[
        bool, Option("--lattices", help="Also write OUT_DIR/lat.gz. In `train`, this flag reads them.")
    ] = False,
    scores: StoredScores = None,
    job: JobOption = None,
) -> None:
    """Write each utterance's best words to OUT_DIR/text, or to text.J with --job."""
    from seqtrain.tasks.decode import decode

    keep_warnings_in(out_dir, "decode", Job.parse(job))
    decode(running.model(model), data_dir, out_dir, search, lattices, Job.parse(job), scores)


@command("exp data/dev --graph graph", "exp data/dev --graph graph --lm 4gram.arpa")
def tune(
    model: ModelPath,
    data_dir: Annotated[Path, Argument(help="Held-out data, with its transcripts.")],
    search: SearchOptions,
    running: Running,
    scales: Annotated[str | None, named("Try only these acoustic scales, and in every combination.", "1,1.2")] = None,
    penalties: Annotated[str | None, named("The same for the insertion penalty.", "0,1")] = None,
    blank_penalties: Annotated[str | None, named("The same for the blank penalty.", "0,2")] = None,
    store: Annotated[bool, Option(help="Keep the search and its weights in the model.")] = True,
    scores: StoredScores = None,
) -> None:
    """Find the weights with the fewest errors, and store the search in the model."""
    from seqtrain.tasks.tune import tune

    lists = {
        "acoustic_scale": parse_numbers(scales, "--scales"),
        "insertion_penalty": parse_numbers(penalties, "--penalties"),
        "blank_penalty": parse_numbers(blank_penalties, "--blank-penalties"),
    }
    candidates = {name: values for name, values in lists.items() if values}
    print(tune(running.model(model), data_dir, search, candidates, scores, store))


@command("exp data/train lang ali")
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


@command("ark:exp/test/lat.gz out --words graph/words.txt --acoustic-scale 1 --nbest 10")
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
    from seqtrain.tasks.rescore import PathWeights, TopicOptions, rescore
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
    found = rescore(lattices, out_dir, words, convert(scales, PathWeights), lms, nbest, oracle, adapting)
    if found:
        errors, total = found
        print(f"%WER {100 * errors / max(total, 1):.2f} [ {errors} / {total} ] oracle")


@command("data/test exp/test --details --against other/test")
def score(
    reference: Annotated[str, Argument(help="A `text` or `trn` file, or a folder with a `text`.")],
    hypothesis: Annotated[str, Argument(help="The same.")],
    cer: Annotated[bool, Option("--cer", help="Count characters, and not words.")] = False,
    fold_case: Annotated[bool, Option("--fold-case", help="Take upper and lower case for the same.")] = False,
    strip_punctuation: Annotated[bool, Option("--strip-punctuation", help="Count no punctuation.")] = False,
    ignore: Annotated[list[str] | None, named("Drop this word from both sides. May be repeated.", "WORD")] = None,
    lexicon: Annotated[Path | None, named("Spell the reference as phones, for a phone error rate.", "FILE")] = None,
    details: Annotated[bool, Option("--details", help="Add the interval, the speakers and the confusions.")] = False,
    utt2spk: Annotated[Path | None, named("For the speakers. [default: beside the reference]", "FILE")] = None,
    against: Annotated[str | None, named("Add a paired test against another system's hypotheses.", "TEXT")] = None,
    as_json: Json = False,
) -> None:
    """Print the word error rate, in Kaldi's form."""
    from seqtrain.tasks.score import References, comparison, details_of, summary_of

    scoring = References(reference, ignore or (), lexicon, cer, fold_case, strip_punctuation)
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
