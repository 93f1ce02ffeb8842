from pathlib import Path

import numpy as np
import pytest

from seqtrain.features.front_end import FeatureSettings, expand
from seqtrain.features.spec_augment import SpecAugmentSettings, spec_augment
from seqtrain.inputs.feature_reader import FeatureReader
from seqtrain.kaldi.data_dir import DataDir
from tests.helpers.synthetic import assert_same, matrices


def front_end(folder, settings, keys):
    reader = FeatureReader(DataDir(Path(folder)), settings)
    return {key: expand(reader.read(key), settings) for key in keys}


@pytest.mark.parametrize("with_cmvn_scp", [True, False])
def test_matches_kaldis_network_input(an4, tmp_path, with_cmvn_scp):
    for name in ["feats.scp", "utt2spk"] + ["cmvn.scp"] * with_cmvn_scp:
        (tmp_path / name).write_text(Path("data/train", name).read_text())
    expected = matrices("golden/dnn/input.ark")
    assert_same(front_end(tmp_path, FeatureSettings(), expected), expected, 1e-5)


@pytest.mark.parametrize(
    ("settings", "statistics", "application"),
    [
        (FeatureSettings("mean", "utterance", 1, (-2, -1, 0, 1), 3), "scp:data/feats.scp ark:stats", "ark:stats"),
        (
            FeatureSettings("mean-var", "global", 3, (-2, -1, 0, 1), 2),
            "scp:data/feats.scp stats",
            "--norm-vars=true stats",
        ),
    ],
)
def test_matches_kaldis_programs(corpus, kaldi, settings, statistics, application):
    kaldi(f"compute-cmvn-stats {statistics}")
    kaldi(
        f"apply-cmvn {application} scp:data/feats.scp ark:- | add-deltas --delta-order={settings.deltas} ark:- ark:- | "
        f"splice-feats --left-context=2 --right-context=1 ark:- ark:- | "
        f"subsample-feats --n={settings.subsampling} ark:- ark:out"
    )
    assert_same(front_end("data", settings, matrices("out")), matrices("out"), 1e-5)


def test_masks_cover_about_their_share_and_spare_the_input():
    rng = np.random.default_rng(0)
    features = rng.normal(size=(20_000, 10))
    changed = spec_augment(features, SpecAugmentSettings(time_share=0.1, bands=0), rng) != features
    assert changed.all(1).mean() == changed.any(1).mean() == pytest.approx(0.095, abs=0.015)
    bands = {
        int((spec_augment(features[:9], SpecAugmentSettings(0.0, band_width=0.3), rng) != features[:9]).all(0).sum())
        for _ in range(40)
    }
    assert bands == {0, 1, 2, 3}
