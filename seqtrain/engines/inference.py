"""Running a model or a criterion over many utterances, with no training."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.objective import Objective, Supervisions
from seqtrain.criteria.protocol import Derivative
from seqtrain.engines.window import Utterance, Window
from seqtrain.inputs.protocol import Inputs, unusable
from seqtrain.model.model import Model
from seqtrain.runtime.device import on_host
from seqtrain.runtime.threads import map_in_order
from seqtrain.scorers.protocol import Scorer
from seqtrain.util.arrays import Floats
from seqtrain.util.errors import Skip
from seqtrain.util.tally import Tally

_STREAMS = 12
_CHUNK_ROWS = 12 * 48  # few, since utterances come in key order and differ in length
_TILE_FRAMES = 48  # a whole number of a convolution's tiles, at the usual dilations
_PRETRAINED_ROWS = 2000  # a frame of such a network is costly, and so is its padding
_WINDOW_VALUES = 1 << 22  # of inputs and scores


def score_utterances(scorer: Scorer, utterances: Sequence[Utterance]) -> list[Floats]:
    """Compute each utterance's `[frames, outputs]` scores, on the host. They may not be finite."""
    lengths = [len(each.inputs) for each in utterances]
    if scorer.can_be_chunked:
        streams = min(_STREAMS, sum(lengths) // max(lengths))
    else:
        longest = scorer.subsampling.output_frames(max(lengths))
        streams = min(_STREAMS, max(1, _PRETRAINED_ROWS // longest)) if scorer.settings.imported else _STREAMS
    chunk_frames = _CHUNK_ROWS // streams // _TILE_FRAMES * _TILE_FRAMES
    with np.errstate(all="ignore"):
        scores = Window(scorer, utterances, streams, chunk_frames).forward(record=False)
    return [on_host(each) for each in scores]


def scorer_outputs(
    model: Model[Scorer], reader: Inputs, keys: Iterable[str], tally: Tally, threads: int = 1
) -> Generator[tuple[str, Floats], None, None]:
    """Yield each usable utterance's key and outputs, in order.

    Skips are tallied; the caller counts what it finishes.
    """
    windows = _windows(model, reader, keys, tally)
    for utterances, scores in map_in_order(partial(score_utterances, model.scorer), windows, threads):
        for utterance, outputs in zip(utterances, scores, strict=True):
            if skip := unusable(outputs, "scores"):
                tally.skip(utterance.key, skip)
            else:
                yield utterance.key, outputs


def _windows(model: Model[Scorer], reader: Inputs, keys: Iterable[str], tally: Tally) -> Iterator[list[Utterance]]:
    window = []
    values = 0
    for key in keys:
        features = reader.read(key)
        if isinstance(features, Skip):
            tally.skip(key, features)
            continue
        frames = reader.output_frames(features, model.scorer.subsampling)
        if isinstance(frames, Skip):
            tally.skip(key, frames)
            continue
        inputs = model.front_end.inputs(features)
        window.append(Utterance(key, inputs))
        values += inputs.size + frames * model.scorer.outputs
        if values >= _WINDOW_VALUES:
            yield window
            window = []
            values = 0
    if window:
        yield window


class _Prepared(NamedTuple):
    key: str
    scores: Floats
    supervisions: Supervisions


def derivatives(
    objective: Objective, scored: Iterable[tuple[str, Floats]], tally: Tally
) -> Iterator[tuple[str, Floats, Derivative]]:
    """Yield the key, scores and result of each utterance that the objective can use, in order."""
    for batch in _batches(objective, scored, tally):
        results = objective.compute([each.scores for each in batch], [each.supervisions for each in batch])
        for (key, scores, _), result in zip(batch, results, strict=True):
            if isinstance(result, Skip):
                tally.skip(key, result)
            else:
                tally.count(key)
                yield key, scores, result


def _batches(objective: Objective, scored: Iterable[tuple[str, Floats]], tally: Tally) -> Iterator[list[_Prepared]]:
    batch = []
    for key, scores in scored:
        supervisions = objective.prepare(key, len(scores))
        if isinstance(supervisions, Skip):
            tally.skip(key, supervisions)
            continue
        batch.append(_Prepared(key, scores, supervisions))
        if len(batch) == objective.batch_size:
            yield batch
            batch = []
    if batch:
        yield batch
