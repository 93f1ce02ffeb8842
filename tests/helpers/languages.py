"""Tiny languages, and every path that says words in them, listed from the definitions alone."""

import math
from itertools import product
from pathlib import Path

import numpy as np

from seqtrain.graphs.lang import load_lang
from seqtrain.lm.arpa import read_arpa

# A homophone, a word that starts another, and one with two pronunciations.
LEXICON = "a A\nb B\nbee B\nab A B\nab B A\n"


def write_language(run, topology, text, order=1):
    """Write `lang`, and a `graph` from `lm.arpa`. At order 1 that is the unigram that the criteria make themselves."""
    Path("lexicon.txt").write_text(LEXICON)
    Path("text").write_text("".join(f"{key} {words}\n" for key, words in text.items()))
    run("lang", "lexicon.txt", "lang", "--topology", topology)
    run("lm", "text", "lm.arpa", "--order", order, "--keys")
    run("graph", "lang", "graph", "--lm", "lm.arpa")
    return load_lang(Path("lang"))


def _frames_of(lang, phones, frames, left=None):
    """Yield each way to spread these phones over the frames, as transition-ids. CTC may put blanks between them."""
    topology = lang.topology
    if not phones and not frames:
        yield []
    options = [(phones[0], phones[1:])] if phones else []
    if topology.blank:
        options = [(phone, rest) for phone, rest in [*options, (topology.blank, phones)] if phone != left]
    for (phone, rest), length in product(options, range(1, frames + 1)):
        for others in _frames_of(lang, rest, frames - length, phone):
            yield [2 * phone, *[2 * phone - 1] * (length - 1), *others]


def every_path(lang, frames):
    """List (words, transition-ids, graph score) for the unigram of `lm.arpa`, in the chain or the ctc topology."""
    lm = read_arpa("lm.arpa")
    unigram = {word: math.log(10) * float(lm.ngrams.probability[1 + i]) for word, i in lm.word_ids.items()}
    pauses = [([], math.log(0.5)), ([lang.phone_ids[lang.silence]], math.log(0.5))] if lang.silence else [([], 0.0)]

    def sentences(words, phones, score):
        for pause, chance in pauses:
            if len(phones + pause) <= frames:
                yield words, phones + pause, score + chance + unigram["</s>"]
                for word in lm.words:
                    for variant in lang.lexicon[word]:
                        longer = phones + pause + [lang.phone_ids[phone] for phone in variant]
                        yield from sentences((*words, word), longer, score + chance + unigram[word])

    return [
        (words, np.array(ids), score)
        for words, phones, score in sentences((), [], 0.0)
        for ids in _frames_of(lang, phones, frames)
    ]


def plain_distance(first, second):
    if not (first and second):
        return len(first) + len(second)
    paired = plain_distance(first[1:], second[1:]) + (first[0] != second[0])
    return min(paired, plain_distance(first[1:], second) + 1, plain_distance(first, second[1:]) + 1)
