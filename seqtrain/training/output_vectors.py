"""`--init-output`: starting the output layer of a word-level CTC model from word vectors."""

import logging

import numpy as np

from seqtrain.model.model import Model
from seqtrain.text.vectors import WordVectors
from seqtrain.util.errors import InputError, examples

log = logging.getLogger(__name__)


def start_from_vectors(model: Model, name: str) -> WordVectors:
    """Returns those that were read. They share one scale, which makes them as large as random weights would be."""
    units = model.units
    settings = model.scorer.settings
    if units is None or units.kind != "word" or not model.has_blank or settings.is_module:
        raise InputError("--init-output needs --criterion ctc, --units word and a built-in scorer")
    wanted = {spelling for word in units.symbols for spelling in (word, word.lower())}
    vectors = WordVectors.read(name, wanted.__contains__)
    weights = model.scorer.arrays[f"{settings.layers}.weights"]
    if (dim := vectors.values.shape[1]) != len(weights):
        raise InputError(
            f"{name}: the vectors have {dim} values, but the scorer's last hidden layer has {len(weights)}. "
            f"Use `embed --dim {len(weights)}`, or change the last of scorer.width"
        )
    found = {column: row for column, word in enumerate(units.symbols, 1) if (row := vectors.find(word)) is not None}
    if not (chosen := vectors.values[list(found.values())]).any():
        raise InputError(f"{name} has no vector for any of the words, such as {examples(units.symbols)}")
    weights[:, list(found)] = chosen.T * np.sqrt(np.square(weights).mean() / np.square(chosen, dtype=float).mean())
    missing = [word for column, word in enumerate(units.symbols, 1) if column not in found]
    rest = f"; {len(missing)} have none, and start at random: {examples(missing)}" * bool(missing)
    log.info("%d of %d words start from their vectors%s", len(found), len(units.symbols), rest)
    return vectors
