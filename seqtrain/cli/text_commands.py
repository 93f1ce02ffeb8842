"""Commands that learn from text: word vectors and topics."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from seqtrain.cli.app import command, command_group
from seqtrain.cli.display import progress, say
from seqtrain.cli.options import Json, Threads, join_ranks

Sampler = StrEnum("Sampler", "auto gibbs light")

Corpus = Annotated[str, Argument(help="One document a line, a Kaldi `text` file, or a folder with one.")]
Keys = Annotated[bool | None, Option(help="Whether each line starts with a key. [default: if the file is called text]")]
MinCount = Annotated[int, Option(help="Leave out rarer words.")]
TopicsPath = Annotated[Path, Argument(metavar="MODEL", help="A topic model.")]
SamplerOption = Annotated[Sampler, Option(help="Exact Gibbs, or LightLDA; auto takes Gibbs up to 4,000 topics.")]
SliceSize = Annotated[int, Option(help="For the tables of one slice of the vocabulary, in each thread.")]

topics_command = command_group("topics", "Learn LDA topics from text, and find those of new documents.")


@command("books.txt vectors.txt --dim 100")
def embed(
    corpus: Corpus,
    vectors: Annotated[str, Argument(help="The file to write, in word2vec's text format.")],
    threads: Threads,
    dim: int = 50,
    window: Annotated[int, Option(help="Words on each side.")] = 10,
    min_count: MinCount = 5,
    x_max: Annotated[float, Option(help="The count from which a pair has its full weight.")] = 10.0,
    epochs: int = 15,
    learning_rate: float = 0.05,
    megabytes: Annotated[int, Option(help="For counting and shuffling the pairs.")] = 256,
    seed: int = 0,
    keys: Keys = None,
) -> None:
    """Train GloVe word vectors, alone or under mpiexec or srun."""
    from seqtrain.tasks.embed import embed
    from seqtrain.text.glove import GloveSettings
    from seqtrain.util.settings import convert

    given = {
        "dim": dim,
        "window": window,
        "min_count": min_count,
        "x_max": x_max,
        "epochs": epochs,
        "learning_rate": learning_rate,
        "megabytes": megabytes,
        "seed": seed,
    }
    ranks = join_ranks()
    with progress() as watch:
        embed(corpus, vectors, keys, convert(given, GloveSettings), threads, ranks, watch)


@command("vectors.txt river --top 5")
def neighbours(
    vectors: Annotated[str, Argument(help="In word2vec's text format.")],
    words: Annotated[list[str], Argument(metavar="WORD...")],
    top: Annotated[int, Option(min=1, help="How many for each word.")] = 10,
) -> None:
    """Print each word's nearest words, with their cosines."""
    from seqtrain.tasks.embed import neighbours

    for word, near, cosine in neighbours(vectors, words, top):
        say(f"{word} {near} {cosine:.4f}")


@topics_command("books.txt books.topics --topics 50")
def train(
    corpus: Corpus,
    model: TopicsPath,
    threads: Threads,
    topics: int = 100,
    alpha: Annotated[float | None, Option(help="The prior of a topic in a document. [default: 10 / topics]")] = None,
    beta: Annotated[float, Option(help="The prior of a word in a topic.")] = 0.01,
    sweeps: int = 200,
    min_count: MinCount = 5,
    drop_commonest: Annotated[int, Option(help="Leave out so many of the commonest words.")] = 0,
    min_length: Annotated[int, Option(help="Leave out documents with fewer words left.")] = 1,
    sampler: SamplerOption = Sampler.auto,
    megabytes: SliceSize = 64,
    seed: int = 0,
    keys: Keys = None,
) -> None:
    """Train a topic model, alone or under mpiexec or srun."""
    from seqtrain.tasks.topics import train_topics
    from seqtrain.text.lda import LdaSettings
    from seqtrain.util.settings import convert

    given = {
        "topics": topics,
        "alpha": alpha,
        "beta": beta,
        "sweeps": sweeps,
        "sampler": sampler.value,
        "seed": seed,
        "min_count": min_count,
        "drop_commonest": drop_commonest,
        "min_length": min_length,
        "megabytes": megabytes,
    }
    ranks = join_ranks()
    with progress() as watch:
        train_topics(corpus, model, keys, convert(given, LdaSettings), threads, ranks, watch)


@topics_command("books.topics new.txt ark,t:-")
def infer(
    model: TopicsPath,
    corpus: Corpus,
    threads: Threads,
    wspec: Annotated[
        str, Argument(help="Where the vectors go. With no keys, line numbers stand for them.")
    ] = "ark,t:-",
    sweeps: int = 60,
    sampler: SamplerOption = Sampler.auto,
    megabytes: SliceSize = 64,
    seed: int = 0,
    keys: Keys = None,
) -> None:
    """Write each document's mixture of topics. The model does not change."""
    from seqtrain.tasks.topics import infer_topics
    from seqtrain.text.lda import SamplingSettings
    from seqtrain.util.settings import convert

    given = {"sweeps": sweeps, "sampler": sampler.value, "megabytes": megabytes, "seed": seed}
    infer_topics(model, corpus, wspec, keys, convert(given, SamplingSettings), threads)


@topics_command("books.topics --top 5")
def show(
    model: TopicsPath, top: Annotated[int, Option(min=1, help="Words for each topic.")] = 10, as_json: Json = False
) -> None:
    """Print each topic's number, its share of the tokens, and its commonest words."""
    from seqtrain.text.topic_model import TopicModel

    topics = TopicModel.load(model)
    rows = list(zip((topics.totals / topics.totals.sum()).tolist(), topics.top_words(top), strict=True))
    if as_json:
        print(json.dumps([{"share": share, "words": words} for share, words in rows], indent=2))
    else:
        for number, (share, words) in enumerate(rows):
            say(f"{number} {share:.4f} {' '.join(words)}")
