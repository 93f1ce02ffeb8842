"""Settings that suit a criterion, a scorer or a kind of task better than the plain defaults do."""

from collections.abc import Mapping

from seqtrain.util.settings import Table

_FLAT_START: Table = {"features": {"subsampling": 3}, "training": {"epochs": 40}}
_ON_LATTICES: Table = {"optimiser": {"learning_rate": 1e-4}, "training": {"epochs": 4}}

BY_CRITERION: Mapping[str, Table] = {
    "ctc": _FLAT_START,
    "lfmmi": _FLAT_START,
    "mmi": _ON_LATTICES,
    "smbr": _ON_LATTICES,
    "mpfe": _ON_LATTICES,
}
BY_SCORER: Mapping[str, Table] = {
    "dnn": {"scorer": {"layers": 3, "width": 512}, "features": {"splice": 5}},
    "lstm": {"scorer": {"layers": 2}},
    "blstm": {"scorer": {"layers": 2, "width": 160}},
}
# A stopped run resumes only with the same settings, so a released preset never changes.
BY_PRESET: Mapping[str, Table] = {
    "large-vocabulary": {
        "features": {"deltas": 0},
        "masking": {"time_share": 0.15, "bands": 2},
        "scorer": {"layers": 8, "width": 288},
        "training": {"epochs": 14},
    },
}
