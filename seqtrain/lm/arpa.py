"""ARPA files, as people have them: perhaps gzipped, with a preamble, or with blank lines anywhere."""

import logging
import math
import re
import sys
from collections.abc import Iterator

from seqtrain.kaldi.filenames import FileName, open_input
from seqtrain.kaldi.source import Source
from seqtrain.kaldi.transcripts import END, START
from seqtrain.lm.ngram import NEVER, NgramModel, Words
from seqtrain.util.errors import InputError, located
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)

_COUNT = re.compile(r"ngram[ \t]+([0-9]+)[ \t]*=[ \t]*([0-9]+)")
_FIELD = re.compile(r"[^ \t]+")  # to KenLM, any other character is part of a word
_ROUNDING = 1e-4  # of a log10 probability
_LARGEST_PROBABILITY = 0.1  # IRSTLM's errors take some a little above zero
_KENLM_MAGIC = b"mmap lm "

_Lines = Iterator[tuple[int, str]]


def read_arpa(name: FileName) -> NgramModel:
    with located(name), open_input(name) as source:
        return parse_arpa(source)


def parse_arpa(source: Source) -> NgramModel:
    """Read the model a line at a time, so that its text is never held."""
    if source.peek(len(_KENLM_MAGIC)) == _KENLM_MAGIC:
        raise InputError("this is KenLM's binary form; give the ARPA text that it was built from")
    lines = ((number, line) for number, line in source.lines() if line.strip())
    promised = _read_header(lines)
    model = _read_ngrams(lines)
    for order, stated in promised.items():
        if (found := model.sizes[order]) != stated:
            log.warning("the ARPA header promises %d %d-grams, and there are %d", stated, order, found)
    return model


def _read_header(lines: _Lines) -> dict[int, int]:
    """Read the count of each order, and the line that opens the unigrams.

    A preamble may quote the markers, but not on a line of their own with the counts after it.
    """
    counts: dict[int, int] = {}
    is_open = False
    for number, line in lines:
        if is_open and (count := _COUNT.fullmatch(line.strip())):
            counts[int(count[1])] = int(count[2])
        elif not counts:
            is_open = line.strip() == "\\data\\"
        elif line.strip() == "\\1-grams:":
            return counts
        else:
            raise InputError(f"line {number}: expected \\1-grams:")
    if counts:
        raise InputError("cut short: there is no \\end\\ line")
    raise InputError("not an ARPA model: there is no \\data\\ line followed by `ngram 1=`")


def _read_ngrams(lines: _Lines) -> NgramModel:
    probabilities: dict[Words, float] = {}
    backoffs: dict[Words, float] = {}
    order = 1
    for number, line in lines:
        row = _FIELD.findall(normalised(line))
        if row == ["\\end\\"]:
            break
        if row == [f"\\{order + 1}-grams:"]:
            order += 1
            continue
        probability, backoff = _values_of(row, order, number)
        ngram = tuple(map(sys.intern, row[1 : order + 1]))
        if probability < probabilities.get(ngram, NEVER):  # two spellings of one word
            continue
        probabilities[ngram] = probability
        if backoff:
            backoffs[ngram] = backoff
    else:
        raise InputError("cut short: there is no \\end\\ line")
    if (END,) not in probabilities:
        raise InputError(f"it has no unigram for {END}")
    probabilities.setdefault((START,), NEVER)
    return NgramModel(max(map(len, probabilities)), probabilities, backoffs)


def _values_of(row: list[str], order: int, number: int) -> tuple[float, float]:
    """Read a line's probability and back-off weight."""
    try:
        probability = max(float(row[0]), NEVER)
        backoff = max(float(row[-1]), NEVER) if len(row) == order + 2 else 0.0
    except ValueError:
        probability = backoff = math.nan
    if not order < len(row) <= order + 2 or math.isnan(probability) or not math.isfinite(backoff):
        raise InputError(f"line {number}: expected a log10 probability and a {order}-gram")
    if probability > _LARGEST_PROBABILITY:
        raise InputError(f"line {number}: the log10 probability {row[0]} is positive")
    if probability > _ROUNDING:
        log.warning(
            "line %d of the ARPA file has a positive log10 probability, %s, which is taken as 0", number, row[0]
        )
    return min(probability, 0.0), backoff


def arpa_text(model: NgramModel) -> str:
    sections: list[list[str]] = [[] for _ in range(model.order)]
    for ngram, probability in sorted(model.probabilities.items()):
        backoff = f"\t{model.backoffs[ngram]:.7g}" if ngram in model.backoffs and len(ngram) < model.order else ""
        sections[len(ngram) - 1].append(f"{probability:.7g}\t{' '.join(ngram)}{backoff}\n")
    numbered = [(order, lines) for order, lines in enumerate(sections, 1) if lines]
    counts = "".join(f"ngram {order}={len(lines)}\n" for order, lines in numbered)
    ngrams = "".join(f"\n\\{order}-grams:\n{''.join(lines)}" for order, lines in numbered)
    return f"\\data\\\n{counts}{ngrams}\n\\end\\\n"
