"""Commands that turn recordings, a lexicon and text into what training and decoding read."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from seqtrain.cli.app import command
from seqtrain.cli.display import progress
from seqtrain.cli.messages import keep_warnings_in
from seqtrain.cli.options import DataDir, MaxSkipped, ModelPath, Running, Threads, named, parse_numbers, plain
from seqtrain.util.tally import MAX_SKIPPED

FeatureKind = StrEnum("FeatureKind", "fbank mfcc")
Topology = StrEnum("Topology", "chain hmm ctc")
Context = StrEnum("Context", "monophone biphone")


@command("data/test", "data/train --speeds 0.9,1,1.1 --out data/train_sp")
def features(
    data_dir: Annotated[Path, Argument(help="A data directory with wav.scp, and perhaps segments.")],
    threads: Threads,
    kind: FeatureKind = FeatureKind.fbank,
    num_mel_bins: Annotated[int | None, Option(help="[default: 40; 23 for mfcc]")] = None,
    num_ceps: Annotated[int | None, Option(help="mfcc. [default: 13]")] = None,
    use_energy: Annotated[bool, Option("--use-energy", help="Log energy first; for mfcc, in place of C0.")] = False,
    sample_rate: Annotated[int | None, Option(help="Resample all recordings to this.")] = None,
    channel: Annotated[int | None, Option(min=0, help="Of recordings with several; 0 is the first.")] = None,
    mix_channels: Annotated[bool, Option("--mix-channels", help="Take their mean, as `transcribe` does.")] = False,
    speeds: Annotated[str, named("A copy of each utterance at each speed. Needs --out.", "0.9,1,1.1")] = "1",
    out: Annotated[Path | None, named("Write a new data directory.", "DIR")] = None,
    compress: Annotated[bool, Option("--compress", help="A quarter of the size, and less exact.")] = False,
    keep_digital_silence: Annotated[
        bool, Option("--keep-digital-silence", help="Do not dither stretches of equal samples.")
    ] = False,
    max_skipped: MaxSkipped = MAX_SKIPPED,
) -> None:
    """Compute features and CMVN statistics from audio."""
    from seqtrain.tasks.features import FeatureOptions, compute_features

    extraction = {
        "kind": kind.value,
        "num_mel_bins": num_mel_bins,
        "num_ceps": num_ceps,
        "use_energy": use_energy,
        "sample_rate": sample_rate,
    }
    options = FeatureOptions(
        extraction,
        out,
        parse_numbers(speeds, "--speeds") or [],
        channel,
        compress,
        keep_digital_silence,
        threads,
        max_skipped,
        mix_channels,
    )
    keep_warnings_in(out or data_dir, "features")
    with progress() as watch:
        compute_features(data_dir, options, watch)


@command('lexicon.txt lang --unknown "<unk>"', "words.txt lang --model exp --language en-us")
def lang(
    lexicon: Annotated[Path, Argument(help="A word and its phones on each line.")],
    lang_dir: Annotated[Path, Argument(help="The folder to write.")],
    topology: Annotated[Topology | None, Option(help="[default: chain]")] = None,
    context: Annotated[Context | None, Option(help="[default: monophone]")] = None,
    model: Annotated[Path | None, named("Use the phones or units of this model, and its topology.", "FILE")] = None,
    silence_phone: Annotated[
        str | None, named("The optional silence. [default: SIL, or the lexicon's sil]", "PHONE")
    ] = None,
    silence_probability: Annotated[float, Option(help="Of silence between two words, and at each end.")] = 0.5,
    unknown: Annotated[
        str | None, named("Stands for words that the lexicon lacks. [default: skip them]", "WORD")
    ] = None,
    language: Annotated[
        str | None, named("Pronounce the words that have no phones: by espeak-ng, or with `letters`.", "en-us")
    ] = None,
    word_positions: Annotated[
        bool, Option("--word-positions", help="Tell a word's first, inner and last phones apart.")
    ] = False,
) -> None:
    """Number a lexicon's words and phones, and give the phones a topology."""
    from seqtrain.tasks.lang import make_lang

    keep_warnings_in(lang_dir, "lang")
    make_lang(
        lexicon,
        lang_dir,
        topology=plain(topology),
        context=plain(context),
        model_path=model,
        silence=silence_phone,
        silence_probability=silence_probability,
        unknown=unknown,
        language=language,
        word_positions=word_positions,
    )


@command("exp data/train lang lang_tree --leaves 250")
def tree(
    model: ModelPath,
    data_dir: DataDir,
    lang_dir: Annotated[Path, Argument(help="The lang directory of the model.")],
    new_lang_dir: Annotated[Path, Argument(help="The folder to write.")],
    running: Running,
    leaves: Annotated[int, Option(min=1, help="The most tied biphones.")] = 250,
    min_count: Annotated[int, Option(min=1, help="Each must occur so often.")] = 50,
) -> None:
    """Tie biphones by a phonetic tree, grown on a model's alignments."""
    from seqtrain.graphs.tree import TreeSize
    from seqtrain.tasks.tree import make_tree

    keep_warnings_in(new_lang_dir, "tree")
    make_tree(running.model(model), data_dir, lang_dir, new_lang_dir, TreeSize(leaves, min_count))


@command("books.txt 4gram.arpa --order 4 --perplexity data/dev", "4gram.arpa small.arpa --max-ngrams 1000000")
def lm(
    source: Annotated[
        Path,
        Argument(metavar="TEXT", help="A sentence a line, a Kaldi `text` file, a folder with one, or an ARPA model."),
    ],
    arpa: Annotated[Path | None, Argument(help="The model to write: ARPA, or arrays if it ends in .ngrams.")] = None,
    order: Annotated[int | None, Option(min=1, max=9, help="[default: 3]")] = None,
    keys: Annotated[bool | None, Option(help="Whether each line starts with a key. [default: as they look]")] = None,
    lexicon: Annotated[Path | None, named("Give its words a probability even if the text lacks them.", "FILE")] = None,
    max_words: Annotated[int | None, Option(min=1, help="Of the text's words, keep only the commonest.")] = None,
    unknown: Annotated[str | None, named("Stands for the others. [default: <unk>, or <UNK> if in use]", "WORD")] = None,
    min_count: Annotated[int, Option(min=1, help="Drop the n-grams that occur less often, but no unigram.")] = 1,
    prune: Annotated[
        float, Option(min=0, max=1, help="Drop the n-grams that lower the perplexity by a smaller share, as 1e-7.")
    ] = 0.0,
    max_ngrams: Annotated[int | None, Option(min=1, help="Keep only so many, which lower it most.")] = None,
    perplexity: Annotated[Path | None, named("Print the model's perplexity on this text.", "TEXT")] = None,
) -> None:
    """Estimate a modified Kneser-Ney n-gram language model, or prune or test one."""
    from seqtrain.lm.pruning import Limits
    from seqtrain.tasks.lm import LmOptions, make_lm
    from seqtrain.util.settings import Share, convert

    if not (arpa or perplexity):
        raise BadParameter("give the model to write, or --perplexity", param_hint="ARPA")
    options = LmOptions(order, keys, lexicon, max_words, unknown, Limits(min_count, convert(prune, Share), max_ngrams))
    if found := make_lm(source, arpa, options, perplexity):
        print(found)


@command("lang graph --lm small.arpa --data data/train")
def graph(
    lang_dir: Annotated[Path, Argument(help="From `seqtrain lang`.")],
    graph_dir: Annotated[Path, Argument(help="The folder to write.")],
    lm: Annotated[str | None, named("Write HCLG.fst, for decoding with this model.", "ARPA")] = None,
    data: Annotated[
        list[Path] | None,
        named(
            "Write num.fsts and den.fst, for LF-MMI. Repeat it for validation data, which den.fst leaves out.", "DIR"
        ),
    ] = None,
    phone_lm_order: Annotated[int, Option(min=1, max=5, help="Of the denominator.")] = 2,
) -> None:
    """Build a decoding graph, or LF-MMI's numerator and denominator graphs."""
    from seqtrain.tasks.graph import make_graphs

    keep_warnings_in(graph_dir, "graph")
    make_graphs(lang_dir, graph_dir, lm, data or [], phone_lm_order)
