"""ARPA files, as people have them: perhaps gzipped, with a preamble, or with blank lines anywhere."""

import logging
import math
import re
import sys

from seqtrain.graphs.lang import END, START
from seqtrain.kaldi.filenames import open_input
from seqtrain.lm.ngram import NEVER, NgramModel, Words
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import decode, rows

log = logging.getLogger(__name__)


def read_arpa(name: str) -> NgramModel:
    with located(name), open_input(name) as source:
        return parse_arpa(decode(source.rest()))


def parse_arpa(text: str) -> NgramModel:
    # A preamble may quote the markers, but not at the start of a line with the counts after it.
    header = re.search(r"^[ \t]*\\data\\\s+((?:ngram[ \t]+[0-9]+[ \t]*=[ \t]*[0-9]+\s+)+)", text, re.MULTILINE)
    if not header:
        raise InputError("not an ARPA model: there is no \\data\\ line followed by `ngram 1=`")
    model = _parse(text[header.end() :], text.count("\n", 0, header.end()))
    for order, stated in re.findall(r"([0-9]+)\s*=\s*([0-9]+)", header[1]):
        if (found := model.sizes[int(order)]) != int(stated):
            log.warning("the ARPA header promises %s %s-grams, and there are %d", stated, order, found)
    return model


def _parse(text: str, lines_before: int) -> NgramModel:
    probabilities: dict[Words, float] = {}
    backoffs: dict[Words, float] = {}
    order = 0
    for number, row in rows(text):
        if row == ["\\end\\"]:
            break
        if row == [f"\\{order + 1}-grams:"]:
            order += 1
            continue
        try:
            probability, *backoff = (max(float(value), NEVER) for value in (row[0], *row[order + 1 :]))
        except ValueError:
            probability = math.nan
            backoff = []
        if not (order and order < len(row) <= order + 2 and probability <= 1e-4 and math.isfinite(sum(backoff))):
            raise InputError(f"line {lines_before + number}: expected a log10 probability and a {order or 1}-gram")
        ngram = tuple(map(sys.intern, row[1 : order + 1]))
        probabilities[ngram] = probability
        if any(backoff):
            backoffs[ngram] = backoff[0]
    else:
        raise InputError("cut short: there is no \\end\\ line")
    if (END,) not in probabilities:
        raise InputError(f"it has no unigram for {END}")
    probabilities.setdefault((START,), NEVER)
    return NgramModel(max(map(len, probabilities)), probabilities, backoffs)


def arpa_text(model: NgramModel) -> str:
    sections: list[list[str]] = [[] for _ in range(model.order)]
    for ngram, probability in sorted(model.probabilities.items()):
        backoff = f"\t{model.backoffs[ngram]:.7g}" if ngram in model.backoffs and len(ngram) < model.order else ""
        sections[len(ngram) - 1].append(f"{probability:.7g}\t{' '.join(ngram)}{backoff}\n")
    numbered = [(order, lines) for order, lines in enumerate(sections, 1) if lines]
    counts = "".join(f"ngram {order}={len(lines)}\n" for order, lines in numbered)
    return (
        f"\\data\\\n{counts}"
        + "".join(f"\n\\{order}-grams:\n{''.join(lines)}" for order, lines in numbered)
        + "\n\\end\\\n"
    )
