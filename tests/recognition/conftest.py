import contextlib
from pathlib import Path

import pytest

from tests.helpers.tones import write_data

# Plain TDNNs with no augmentation. tests/tasks/test_build.py recognises with the defaults.
PLAIN = """
masking = { time_share = 0.0, bands = 0 }
optimiser = { learning_rate = 0.005, weight_decay = 0.01 }
scorer = { channels = [], layers = 2, width = 48, dropout = 0.1 }
training = { epochs = 15, window_utterances = 4, guided_start = false }
features.cmvn = "mean-var"
features.deltas = 2
"""


@pytest.fixture(scope="session")
def trained(run, tmp_path_factory):
    """A folder with a model of each kind for the tone language, and their graphs."""
    folder = tmp_path_factory.mktemp("trained")
    with contextlib.chdir(folder):
        write_data("data", 80)
        Path("quick.toml").write_text(PLAIN + "features.cmvn_scope = 'speaker'")
        run("features", "data")
        run("lm", "data", "lm.arpa", "--order", 1)
        run("lang", "lexicon.txt", "graph")
        run("graph", "graph", "graph", "--lm", "lm.arpa", "--data", "data")
        quick = "--config", "quick.toml", "--threads", 1
        Path("global.toml").write_text(PLAIN + "features.cmvn_scope = 'global'")
        pieces = "--criterion", "ctc", "--units", "bpe", "--num-pieces", 8
        run("train", "data", "ctc", "--config", "global.toml", "--threads", 1, *pieces)
        run("train", "data", "lfmmi", *quick, "--criterion", "lfmmi", "--graph", "graph")
        run("train", "data", "ce", *quick, "--criterion", "ce", "--graph", "graph", "--init", "lfmmi", "--epochs", 3)
        run("lang", "lexicon.txt", "graph_ctc", "--model", "ctc")
        run("graph", "graph_ctc", "graph_ctc", "--lm", "lm.arpa")
    return folder


SYSTEMS = {"greedy": ("ctc", None), "ctc": ("ctc", "graph_ctc"), "lfmmi": ("lfmmi", "graph"), "ce": ("ce", "graph")}


@pytest.fixture(params=SYSTEMS)
def system(request, trained):
    """A model, and its graph if it has one."""
    model, graph = SYSTEMS[request.param]
    return trained / model, graph and trained / graph
