"""`--init-output`: starting the output layer of a word-level CTC model from word vectors."""

import logging

import numpy as np

from seqtrain.kaldi.filenames import FileName
from seqtrain.model.model import Model
from seqtrain.scorers.building import Runnable
from seqtrain.scorers.network import Network
from seqtrain.text.vectors import WordVectors
from seqtrain.util.errors import InputError, examples
from seqtrain.util.text import normalised

log = logging.getLogger(__name__)


def start_from_vectors(model: Model[Runnable], name: FileName) -> WordVectors:
    """Set the weights of each word that has a vector, and return the vectors that were read.

    They share one scale, which makes them as large as random weights would be.
    """
    units = model.outputs.units
    if units is None or units.kind != "word" or not model.outputs.has_blank or not isinstance(model.scorer, Network):
        raise InputError("--init-output needs --criterion ctc, --units word and a built-in scorer")
    wanted = {normalised(spelling) for word in units.symbols for spelling in (word, word.lower())}
    vectors = WordVectors.read(name, lambda word: normalised(word) in wanted)
    weights = model.scorer.arrays[f"{model.scorer.settings.depth}.weights"]  # [hidden, outputs]
    dim = vectors.values.shape[1]
    if dim != len(weights):
        raise InputError(
            f"{name}: the vectors have {dim} values, but the scorer's last hidden layer has {len(weights)}. "
            f"Use `embed --dim {len(weights)}`, or change the last of scorer.width"
        )

    rows = {column: vectors.find(word) for column, word in enumerate(units.symbols, 1)}
    found = {column: row for column, row in rows.items() if row is not None}
    chosen = vectors.values[list(found.values())]
    if not chosen.any():
        raise InputError(f"{name} has no vector for any of the words, such as {examples(units.symbols)}")
    scale = np.sqrt(np.square(weights).mean() / np.square(chosen, dtype=float).mean())
    weights[:, list(found)] = chosen.T * scale

    summary = f"{len(found)} of {len(units.symbols)} words start from their vectors"
    if missing := [word for column, word in enumerate(units.symbols, 1) if column not in found]:
        summary += f"; {len(missing)} have none, and start at random: {examples(missing)}"
    log.info("%s", summary)
    return vectors
