"""Settings that suit a criterion, a scorer or a kind of task better than the plain defaults do."""

from collections.abc import Mapping

from seqtrain.util.settings import Table

_FLAT_START: Table = {"features": {"subsampling": 3}, "training": {"epochs": 40}}
_ON_LATTICES: Table = {"optimiser": {"learning_rate": 1e-4}, "training": {"epochs": 4}}

# Rivals that follow the model never go stale, so it can move further than on stored lattices.
WITH_FRESH_RIVALS: Table = {"optimiser": {"learning_rate": 3e-4}}

BY_CRITERION: Mapping[str, Table] = {
    "ctc": _FLAT_START,
    "lfmmi": _FLAT_START,
    "mmi": _ON_LATTICES,
    "smbr": _ON_LATTICES,
    "mpfe": _ON_LATTICES,
    "mwer": _ON_LATTICES,
}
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
FOR_PRETRAINED_WITH_RIVALS: Table = {"optimiser": {"learning_rate": 2e-5}, "training": {"epochs": 1}}
# A stopped run resumes only with the same settings, so a released preset never changes.
BY_PRESET: Mapping[str, Table] = {
    "large-vocabulary": {
        "features": {"deltas": 0},
        "masking": {"time_share": 0.15, "bands": 2},
        "scorer": {"layers": 8, "width": 288},
        "training": {"epochs": 14},
    },
}
