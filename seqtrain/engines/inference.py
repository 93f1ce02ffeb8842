"""Running a model over a data directory."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.criteria.protocol import Derivative
from seqtrain.data.feature_reader import FeatureReader, unusable
from seqtrain.engines.window import Utterance, Window
from seqtrain.model.model import Model
from seqtrain.runtime.device import on_host
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.tally import Tally

# Short chunks, since utterances come in key order and differ in length.
_STREAMS = 12
_CHUNK_FRAMES = 48
_WINDOW_VALUES = 1 << 22  # frames times (inputs + outputs)


def _windows(model: Model, reader: FeatureReader, keys: Iterable[str], tally: Tally) -> Iterator[list[Utterance]]:
    window = []
    values = 0
    for key in keys:
        if isinstance(features := reader.normalised(key), Skip):
            tally.skip(key, features)
            continue
        window.append(Utterance(key, model.front_end.inputs(features)))
        values += len(window[-1].inputs) * (model.scorer.inputs + model.scorer.outputs)
        if values >= _WINDOW_VALUES:
            yield window
            window = []
            values = 0
    if window:
        yield window


def scorer_outputs(
    model: Model, reader: FeatureReader, keys: Iterable[str], tally: Tally
) -> Iterator[tuple[str, Floats]]:
    """In the order of `keys`. Skips are put in the tally; the caller counts what it finishes."""
    for utterances in _windows(model, reader, keys, tally):
        with np.errstate(all="ignore"):
            scores = Window(model.scorer, utterances, _STREAMS, _CHUNK_FRAMES).forward(record=False)
        for utterance, outputs in zip(utterances, map(on_host, scores), strict=True):
            if skip := unusable(outputs, "scores"):
                tally.skip(utterance.key, skip)
            else:
                yield utterance.key, outputs


def derivatives(
    objective: Objective, scored: Iterable[tuple[str, Floats]], tally: Tally
) -> Iterator[tuple[str, Floats, Derivative]]:
    """The key, scores and result of each utterance that the objective can use, in order."""
    waiting: list[tuple[str, Floats, Any]] = []

    def finish() -> Iterator[tuple[str, Floats, Derivative]]:
        keys, scores, supervisions = zip(*waiting, strict=True)
        waiting.clear()
        for key, x, result in zip(keys, scores, objective.compute(scores, supervisions), strict=True):
            if isinstance(result, Skip):
                tally.skip(key, result)
            else:
                tally.count(key)
                yield key, x, result

    for key, scores in scored:
        if isinstance(supervision := objective.prepare(key, len(scores)), Skip):
            tally.skip(key, supervision)
            continue
        waiting.append((key, scores, supervision))
        if len(waiting) == objective.batch_size:
            yield from finish()
    if waiting:
        yield from finish()
