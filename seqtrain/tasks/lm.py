"""`seqtrain lm`."""

import logging
from pathlib import Path

from seqtrain.graphs.lang import RESERVED, read_words
from seqtrain.kaldi.filenames import open_output
from seqtrain.kaldi.transcripts import sentences
from seqtrain.lm.arpa import arpa_text
from seqtrain.lm.ngram import estimate
from seqtrain.lm.vocabulary import differ_in_case
from seqtrain.util.errors import located

log = logging.getLogger(__name__)


def make_lm(text: Path, arpa: Path, order: int, has_keys: bool | None, lexicon: Path | None) -> None:
    """Estimate a model from a data directory, its `text`, or one sentence a line."""
    lines = [[word for word in words if word not in RESERVED] for words in sentences(text, has_keys)]
    vocabulary = read_words(lexicon, needs_phones=False) if lexicon else {}
    if differ_in_case({word for words in lines for word in words}, vocabulary):
        log.warning("%s and %s differ in letter case, so the model has most words twice", text, lexicon)
    with located(text):
        model = estimate(lines, order, vocabulary)
    with open_output(str(arpa)) as stream:
        stream.write(arpa_text(model).encode())
    log.info("%d sentences, %d n-grams; wrote %s", len(lines), len(model.probabilities), arpa)
