"""The searches and the sum over alignments, against the enumeration of all paths."""

import math

import numpy as np
import pytest

from seqtrain.transducer.alignments import sum_alignments
from seqtrain.transducer.decoding import NO_GUIDE, BeamDecoder, GreedyDecoder
from seqtrain.transducer.settings import JointSettings
from seqtrain.transducer.tiles import TiledJoint
from tests.helpers.joints import all_paths, random_joint, totals_of

SHAPES = [JointSettings(3, 4), JointSettings(3, 4, (0, 1, 2), lstm_layers=2), JointSettings(3, 4, (1, 3), context=1)]


@pytest.mark.parametrize("settings", SHAPES)
@pytest.mark.parametrize("seed", range(2))
def test_a_wide_beam_finds_every_sequence_with_its_sum_in_any_pieces(settings, seed, monkeypatch):
    monkeypatch.setattr(NO_GUIDE, "reach", math.inf)
    rng = np.random.default_rng(seed)
    joint = random_joint(settings, rng)
    encoded = rng.standard_normal((3, 4), np.float32)
    decoder = BeamDecoder(joint, size=10_000, margin=math.inf, most_labels_in_a_frame=1)
    found = decoder.ranked(decoder.advance(decoder.advance(decoder.start(), encoded[:1], 0), encoded[1:], 1))
    expected = totals_of(all_paths(joint, encoded, 1))
    assert {each.labels: each.score for each in found} == pytest.approx(expected, abs=1e-4)
    assert found[0].labels == max(expected, key=expected.get)


@pytest.mark.parametrize("settings", SHAPES)
def test_the_loss_is_the_sum_over_the_paths_that_land_on_the_end(settings):
    rng = np.random.default_rng(0)
    joint = random_joint(settings, rng)
    encoded = rng.standard_normal((3, 4), np.float32)
    expected = totals_of(path for path in all_paths(joint, encoded, 2) if path[2] and len(path[0]) < 2)
    assert len(expected) == 3
    for labels, total in expected.items():
        predictions = [joint.start()]
        for label in labels:
            predictions += joint.after(predictions[-1:], [label])
        predicted = np.array([each.vector for each in predictions])
        cells = TiledJoint(joint.head, encoded, predicted, np.array(labels, int), 0, len(settings.durations)).forward()
        found, _ = sum_alignments(cells.scores[None], np.array([3]), np.array([len(labels)]), settings.durations)
        assert found[0] == pytest.approx(total, abs=1e-4)


@pytest.mark.parametrize("decoder", [GreedyDecoder, BeamDecoder])
def test_a_model_that_never_gives_a_blank_still_comes_to_an_end(decoder):
    joint = random_joint(SHAPES[0], np.random.default_rng(0))
    joint.head.bias[0] = -100
    search = decoder(joint)
    assert len(search.advance(search.start(), np.zeros((4, 4), np.float32), 0)[0].labels) <= 40
