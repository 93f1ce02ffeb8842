"""Settings that suit a scorer or a kind of task better than the plain defaults do. A criterion declares its own."""

from collections.abc import Mapping

from seqtrain.util.settings import Table

# Stored rivals go stale, so the model cannot move as far as with fresh ones.
ON_STORED_LATTICES: Table = {"optimiser": {"learning_rate": 1e-4}}

BY_SCORER: Mapping[str, Table] = {
    "dnn": {"scorer": {"layers": 3, "width": 512}, "features": {"splice": 5}},
    "lstm": {"scorer": {"layers": 2}},
    "blstm": {"scorer": {"layers": 2, "width": 160}},
    "conformer": {
        "features": {"deltas": 0, "splice": 0, "subsampling": 1},
        "scorer": {"layers": 4, "width": 144, "heads": 4, "kernel": 15},
        "optimiser": {"learning_rate": 1e-3},
    },
}
FOR_WAVEFORMS: Table = {
    "features": {"cmvn_scope": "utterance", "deltas": 0, "splice": 0, "subsampling": 1},
    "masking": {"time_share": 0.0, "bands": 0},
}
FOR_PRETRAINED: Table = {
    "optimiser": {"learning_rate": 1e-4, "decay": "linear"},
    "training": {"epochs": 3, "window_utterances": 4},
}
FOR_REFINING_PRETRAINED: Table = {"optimiser": {"learning_rate": 2e-5}, "training": {"epochs": 1}}
BY_PRESET: Mapping[str, Table] = {
    "large-vocabulary": {
        "features": {"deltas": 0},
        "masking": {"time_share": 0.15, "bands": 2},
        "scorer": {"layers": 8, "width": 288},
        "training": {"epochs": 14},
    },
}
