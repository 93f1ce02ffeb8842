"""The defaults of a new model, its guided start, and a run that is stuck."""

from pathlib import Path

import numpy as np
import pytest

from seqtrain.criteria.registry import main_class
from seqtrain.criteria.term import Term
from seqtrain.engines.window import Utterance
from seqtrain.fsa.graph import Graph
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.training.corpus_size import CorpusSize
from seqtrain.training.guided_start import gaussian_alignments
from seqtrain.training.metrics import read_metrics
from seqtrain.training.resolve import resolve
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_keyed_lines, write_keyed_lines
from tests.helpers.runs import assert_same_run
from tests.helpers.tones import QUICK, write_data

LFMMI = "--criterion", "lfmmi", "--graph", "graph", "--config", "quick.toml", "--threads", 1


def resolved(criterion="lfmmi", hours=5.0, bands=40, copies=1, **given):
    return resolve(given, criterion=main_class(criterion), size=CorpusSize(1000, bands, hours, copies))


def test_size_and_length_follow_the_speech():
    small, usual, large = (resolved(hours=hours) for hours in (0.5, 5, 100))
    assert small.scorer.width < usual.scorer.width < large.scorer.width
    assert small.training.epochs > usual.training.epochs > large.training.epochs
    assert resolved(copies=3).training.epochs == round(usual.training.epochs / 3)
    assert resolved(training={"epochs": 2}).augmentation.warp < usual.augmentation.warp
    assert resolved(training={"epochs": 5}).masking.time_share < usual.masking.time_share


def test_a_short_run_has_convolutions_only_with_a_guide():
    assert resolved("ctc").scorer.channels and resolved(training={"epochs": 2}).scorer.channels
    assert not resolved("ctc", training={"epochs": 2}).scorer.channels


def test_features_of_another_kind_get_no_convolutions_and_no_augmentation():
    config = resolved(bands=None)
    assert not (config.scorer.channels or config.augmentation.needs_bands or config.features.has_speech_cmvn)
    with pytest.raises(InputError, match="needs the filterbanks"):
        resolved(bands=None, augmentation={"noise": 0.1})
    with pytest.raises(InputError, match="needs the filterbanks"):
        resolved(bands=None, features={"cmvn_scope": "speech"})


def test_given_settings_do_not_clash_with_the_defaults():
    assert resolved(scorer={"dilation": [1, 1, 2]}).scorer.layers == 3
    assert not resolved(features={"cmvn_scope": "speaker"}).augmentation.needs_bands
    assert not resolved(scorer={"name": "lstm"}).scorer.channels
    assert resolved("ce").augmentation.tempo == resolved("ce").augmentation.silence == 0


def test_gaussians_find_the_alignments_from_nothing():
    class InOrder:
        is_stateless = True

        def reference_occupancies(self, scores, graph):
            return graph_occupancy(graph, scores)[1]

    rng = np.random.default_rng(0)
    means = rng.normal(size=(8, 12))
    sample = []
    truth = []
    for _ in range(60):
        labels = rng.permutation(8)[:6]
        truth.append(labels.repeat(rng.integers(1, 12, 6)))
        states = np.arange(6)
        arcs = np.r_[states, states + 1], np.r_[states + 1, states + 1], *[np.r_[labels, labels] + 1] * 2
        graph = Graph.of(0, *arcs, np.zeros(12), [-np.inf] * 6 + [0])
        sample.append(Utterance("", np.float32(means[truth[-1]] + rng.normal(size=(len(truth[-1]), 12))), [graph]))
    found = gaussian_alignments(Term("", 1, InOrder()), sample, 8)
    assert np.mean(np.concatenate(found).argmax(axis=1) == np.concatenate(truth)) > 0.95


@pytest.fixture
def tones(run, here):
    write_data("data", 80)
    Path("quick.toml").write_text(QUICK)
    run("features", "data")
    run("lang", "lexicon.txt", "graph")
    run("graph", "graph", "graph", "--data", "data")


def test_a_guided_and_augmented_run_resumes_exactly(run, tones, stopped_by_a_full_disk):
    changes = "tempo = 0.4, warp = 0.1, reverberation = 0.3, noise = 0.3, telephone = 0.3, silence = 0.3"
    Path("quick.toml").write_text(f"{QUICK}augmentation = {{ {changes} }}")
    assert "one Gaussian for each output" in run("train", "data", "alone", *LFMMI, "--epochs", 3).err
    stopped_by_a_full_disk("train", "data", "exp", *LFMMI, "--epochs", 3)
    assert "Gaussian" not in run("train", "data", "exp", *LFMMI, "--epochs", 3).err
    assert_same_run("exp", "alone")
    assert not read_metrics(Path("exp"))[-1].skipped


def test_a_run_that_is_stuck_fails_early_and_makes_way_for_the_next(run, fails, tones):
    flags = *LFMMI, "--epochs", 100, "--learning-rate", 1e-9
    text = read_keyed_lines("data/text")
    sound = Path("data/audio/s0/u000.wav").read_bytes()
    for path in Path("data/audio").glob("*/*.wav"):
        path.write_bytes(sound)
    write_keyed_lines("data/text", {key: " ".join(words.split()[:2]) for key, words in text.items()})
    run("features", "data")
    fails("train", "data", "exp", *flags, saying="training is stuck")
    assert len(read_metrics(Path("exp"))) < 15 and not Path("exp/final.model").exists()
    run("train", "data", "exp", *LFMMI, "--epochs", 1)


@pytest.mark.parametrize(
    "supervision",
    [
        "ctc --lexicon lexicon.txt",
        "lfmmi --transition-model graph/trans.mdl --den-graph graph/den.fst --num-graphs ark:graph/num.fsts",
    ],
)
def test_validation_counts_word_errors_with_no_graph_flag(run, tones, supervision):
    run("train", "data", "exp", "--config", "quick.toml", "--threads", 1, "--criterion", *supervision.split())
    assert read_metrics(Path("exp"))[-1].valid_word_error_rate < 30
