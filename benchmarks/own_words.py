"""Hotwords, a language model with no graph, and a grammar, on pretrained models as they are.

PART=dev takes the speech on which the defaults were chosen. With --work, each model's scores are computed only once.
"""

import gzip
import logging
import os
import subprocess
import sys
import time
from collections import Counter
from functools import cache
from pathlib import Path

import numpy as np

from benchmarks.harness import Absent, Row, in_turn, library, timed
from seqtrain.decoding.error_rate import aligned_words
from seqtrain.graphs.commands import Commands
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.tables import read_table
from seqtrain.model.model_file import load_model
from seqtrain.search.opening import Searches
from seqtrain.search.options import SearchOptions
from seqtrain.search.phrases import read_hotwords
from seqtrain.util.text import plain_words

SHARED = Path(os.environ.get("SHARED", "../shared"))
PART = os.environ.get("PART", "test")
MODELS = {"wav2vec2": "facebook/wav2vec2-base-960h", "parakeet": "nvidia/parakeet-tdt-0.6b-v3"}
GRAMMAR = Path(__file__).parent.parent / "egs/an4/commands.jsgf"
COMMON_WORDS = 4000
UNSPOKEN_WORDS = 500


@cache
def model_of(name):
    return load_model(Path(MODELS[name]))


def scored(work, name, corpus):
    """Each utterance's words and scores."""
    if not (SHARED / corpus).is_dir():
        raise Absent(f"{corpus} is absent")
    data = work / f"{corpus}-{PART}"
    if not data.exists():
        prepare(corpus, data)
    archive = work / f"{name}-{data.name}.ark"
    if not archive.exists():
        seqtrain_command("forward", MODELS[name], data, f"ark:{archive}", "--precision", "int16", "--threads", 1)
    text = DataDir(data).text
    return [(plain_words(text[key]), scores) for key, scores in read_table(f"ark:{archive}", MATRIX)]


def seqtrain_command(*arguments):
    subprocess.run([sys.executable, "-m", "seqtrain", *map(str, arguments)], check=True, capture_output=True)


def prepare(corpus, data):
    if corpus != "an4":
        seqtrain_command("data", "import", SHARED / corpus / PART, data)
        return
    subprocess.run([GRAMMAR.with_name("prepare_data.sh"), SHARED / corpus, data.with_name("an4")], check=True)
    data.symlink_to(data.with_name("an4") / ("test" if PART == "test" else "train"))


@cache
def words_by_rank():
    with gzip.open(SHARED / "mini-librispeech/lm-text.txt.gz", "rt") as file:
        return [word.lower() for word, _ in Counter(word for line in file for word in line.split()).most_common()]


def hotword_list(utterances, unspoken=UNSPOKEN_WORDS):
    spoken = {word for words, _ in utterances for word in words}
    rare = [word for word in words_by_rank()[COMMON_WORDS:] if word not in spoken]
    others = np.random.default_rng(0).choice(rare, unspoken, replace=False).tolist()
    return sorted(spoken - set(words_by_rank()[:COMMON_WORDS])) + others


def errors_of(utterances, hypotheses, listed=()):
    """The listed words that were missed, and all other errors."""
    pairs = [
        pair
        for (words, _), heard in zip(utterances, hypotheses, strict=True)
        for pair in aligned_words(words, plain_words(heard))
    ]
    listed = set(listed)
    missed = sum(said in listed for said, heard in pairs if said != heard)
    return missed, sum(said != heard for said, heard in pairs) - missed


def decoded(search, utterances):
    return [search.best(scores).words for _, scores in utterances]


def hotwords(work):
    for name in MODELS:
        utterances = scored(work, name, "speechocean762")
        listed = hotword_list(utterances)
        searches = Searches(model_of(name), SearchOptions())
        found = (decoded(searches.open(hotwords=each), utterances) for each in ((), read_hotwords(listed)))
        before, after = (errors_of(utterances, each, listed) for each in found)
        changes = f"missed {before[0]} to {after[0]}, other errors {before[1]} to {after[1]}"
        yield f"{name}, {len(listed)} hotwords: {changes}."


def hotwords_beside_pyctcdecode(work):
    logging.getLogger("pyctcdecode").setLevel(logging.ERROR)
    utterances = scored(work, "wav2vec2", "speechocean762")
    listed = hotword_list(utterances)
    model = model_of("wav2vec2")
    peer = library("pyctcdecode").build_ctcdecoder(["", *model.outputs.units.symbols])
    capitals = [word.upper() for word in listed]
    searches = Searches(model, SearchOptions())
    found = {}

    def ours():
        found["ours"] = decoded(searches.open(hotwords=read_hotwords(listed)), utterances)

    def theirs():
        found["theirs"] = [peer.decode(scores, hotwords=capitals).split() for _, scores in utterances]

    ours()
    seconds = in_turn(timed(ours), timed(theirs), 1)
    errors = [sum(errors_of(utterances, each)) for each in found.values()]
    yield Row("A search with hotwords", "pyctcdecode", "{} errors against {}".format(*errors), *seconds)


def long_lists(work):
    utterances = scored(work, "wav2vec2", "speechocean762")
    searches = Searches(model_of("wav2vec2"), SearchOptions())
    rng = np.random.default_rng(0)
    rare = np.array(words_by_rank()[COMMON_WORDS:])
    phrases = [" ".join(rng.choice(rare, rng.integers(1, 4))) for _ in range(10_000)]
    short = searches.open(hotwords=read_hotwords(phrases[:10]))
    decoded(short, utterances[:1])
    start = time.process_time()
    long = searches.open(hotwords=read_hotwords(phrases))
    yield f"A list of {len(phrases):,} phrases is ready in {time.process_time() - start:.2f} s."
    seconds = in_turn(timed(lambda: decoded(long, utterances)), timed(lambda: decoded(short, utterances)), 3)
    yield Row("A search with 10,000 phrases", "the same with 10", "", *seconds)


def open_vocabulary(work):
    text = SHARED / "speechocean762/train/text"
    known = {word for words in DataDir(text.parent).text.values() for word in plain_words(words)}
    for name in MODELS:
        utterances = scored(work, name, "speechocean762")
        searches = (Searches(model_of(name), SearchOptions(lm=each)).open() for each in (None, str(text)))
        greedy, found = (decoded(each, utterances) for each in searches)
        pairs = (
            pair
            for (words, _), heard in zip(utterances, found, strict=True)
            for pair in aligned_words(words, plain_words(heard))
        )
        new = sum(said == heard and said not in known for said, heard in pairs)
        errors = [sum(errors_of(utterances, each)) for each in (greedy, found)]
        yield f"{name}, the training text as --lm: {errors[0]} errors to {errors[1]}; {new} right words are not in it."


def is_sentence(commands, words):
    graph = commands.graph
    names = np.array(["", *map(str.lower, commands.lines)])[graph.word]
    states = [graph.start]
    for word in words:
        states = graph.target[np.isin(graph.source, states) & (names == word)]
    return bool((graph.final[states] == 0).any())


def grammar(work):
    commands = Commands.read(GRAMMAR)
    for name in MODELS:
        utterances = scored(work, name, "an4")
        found = decoded(Searches(model_of(name), SearchOptions(grammar=GRAMMAR)).open(), utterances)
        results = {True: [], False: []}
        for (words, _), heard in zip(utterances, found, strict=True):
            is_inside = is_sentence(commands, words)
            results[is_inside].append(plain_words(heard) == (words if is_inside else []))
        right, rejected = (f"{sum(each)} of {len(each)}" for each in results.values())
        yield f"{name}, AN4's grammar: {right} inside it are right, and {rejected} outside it are rejected."
