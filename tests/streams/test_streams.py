"""Plans, layouts and the derivative buffer."""

import numpy as np
import pytest

from seqtrain.streams.buffer import DerivativeBuffer, NotReady
from seqtrain.streams.layout import lay_out
from seqtrain.streams.plan import plan_epoch


def test_streams_interleave_and_the_buffer_puts_utterances_together_again():
    features = [np.arange(start, start + length, dtype=float)[:, None] for start, length in ((10, 5), (20, 2), (30, 1))]
    layout = lay_out([5, 2, 1], max_streams=2, chunk_frames=3)
    chunks = [layout.chunk(index, features) for index in range(layout.num_chunks)]
    assert [chunk.inputs.ravel().tolist() for chunk in chunks] == [[10, 20, 11, 21, 12, 0], [13, 30, 14, 0]]
    assert [chunk.reset.tolist() for chunk in chunks] == [[True, True], [False, True]]

    buffer = DerivativeBuffer(layout, ["a", "b", "c"])
    buffer.put_scores(0, chunks[0].inputs)
    with pytest.raises(NotReady, match=r"^a: "):
        buffer.scores()
    buffer.put_scores(1, chunks[1].inputs)
    assert [x.tolist() for x in buffer.scores()] == [x.tolist() for x in features]
    buffer.put_derivative(0, 10.0, -features[0])
    buffer.put_derivative(1, 1.0, -features[1])
    assert buffer.derivatives(0).ravel().tolist() == [-10, -20, -11, -21, -12, 0]
    assert buffer.objective(0) == (7.0, 5)
    with pytest.raises(NotReady, match=r"^c: its derivatives are not ready"):
        buffer.derivatives(1)


def test_a_plan_has_each_utterance_once_and_depends_on_seed_and_epoch_alone():
    lengths = [5000, *np.random.default_rng(0).integers(10, 400, 200).tolist()]
    plan = plan_epoch(lengths, 8, 1500, seed=1, epoch=2)
    assert sorted(i for window in plan for i in window) == list(range(201))
    assert all(window == [0] or (len(window) <= 8 and sum(lengths[i] for i in window) <= 1500) for window in plan)
    assert plan == plan_epoch(lengths, 8, 1500, 1, 2) != plan_epoch(lengths, 8, 1500, 1, 3)
