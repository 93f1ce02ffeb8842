"""Settings that suit a scorer or a kind of task better than the plain defaults do. A criterion declares its own."""

import math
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
FOR_TOP_LAYERS: Table = {"optimiser": {"learning_rate": 2e-4}, "training": {"window_utterances": 8}}
FOR_REFINING_PRETRAINED: Table = {"optimiser": {"learning_rate": 2e-5}, "training": {"epochs": 1}}

BY_SPEECH: Table = {"features": {"cmvn": "mean", "cmvn_scope": "speech", "deltas": 0}}

_SIZES = (1.5, 5, 192), (20, 6, 256), (math.inf, 8, 384)  # up to so many hours: layers, and their width
_CHANNELS = 24, 32, 48
_PASSES_OVER_AN_HOUR = 100
_FEWEST_PASSES = 10
_OTHER_SOUND = {"warp": 0.15, "reverberation": 0.15, "noise": 0.2, "telephone": 0.3}
_OTHER_TIMING = {"tempo": 0.15, "silence": 0.15}
_UPDATES_FOR_AUGMENTATION = 900  # a shorter run has enough to do with the plain speech
_PASSES_FOR_A_MASK = 45  # masks pay only once the network could learn its speech by heart


def passes_over(hours: float) -> int:
    """Choose how often a new model hears its speech. Four times as much gets half as many passes."""
    return max(_FEWEST_PASSES, round(_PASSES_OVER_AN_HOUR / math.sqrt(max(hours, 1))))


def tdnn_for(hours: float, bands: int) -> Table:
    layers, width = next((layers, width) for most, layers, width in _SIZES if hours <= most)
    return {
        "scorer": {"channels": _CHANNELS, "bands": bands, "layers": layers, "width": width, "dropout": 0.0},
        "optimiser": {"weight_decay": 0.3},
        "training": {"window_utterances": 8},
    }


def augmentation_for(passes: float, updates: float, changes_timing: bool) -> Table:
    strength = min(1.0, updates / _UPDATES_FOR_AUGMENTATION) ** 2
    changes = _OTHER_SOUND | (_OTHER_TIMING if changes_timing else {})
    masks = strength * min(2.0, passes / _PASSES_FOR_A_MASK)
    return {
        "augmentation": {name: round(strength * value, 2) for name, value in changes.items()},
        "masking": {"time_share": round(0.05 * masks, 2), "bands": round(masks)},
    }
