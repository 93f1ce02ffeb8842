"""The figures of an epoch."""

from types import SimpleNamespace

import pytest

from seqtrain.features.front_end import FeatureSettings
from seqtrain.streams.subsampling import Subsampling
from seqtrain.training.summaries import frames_per_second


@pytest.mark.parametrize(
    ("features", "stride", "expected"),
    [
        (FeatureSettings(subsampling=3), 1, 150),
        (FeatureSettings(), 4, 200),
        (FeatureSettings(sample_rate=16000), 320, 50),
    ],
)
def test_the_speed_counts_stored_frames_whoever_subsamples_them(features, stride, expected):
    progress = SimpleNamespace(so_far=SimpleNamespace(frames=100), seconds=2)
    scorer = SimpleNamespace(subsampling=Subsampling(stride, stride))
    model = SimpleNamespace(front_end=SimpleNamespace(settings=features), scorer=scorer)
    assert frames_per_second(progress, model) == expected
