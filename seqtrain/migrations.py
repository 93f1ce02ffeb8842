"""Every released version of a stored JSON header, brought to the newest. Nothing else knows the older ones.

The numbers here say what an older file meant, so they never follow a change of the defaults.
"""

from typing import Any

Fields = dict[str, Any]


def model_header(fields: Fields) -> Fields:
    """Versions 2 to 5 only added fields. Version 6 gathers those of the outputs, and 7 may have a joint."""
    if fields["format_version"] >= 6:
        return fields
    fields = {"extraction": None, "frame_shift": None, "subsampling": (1, 1), "phone_set": None, **fields}
    outputs = {name: fields.pop(name) for name in ("softmax", "has_blank", "acoustic_scale", "units", "phone_set")}
    outputs |= {"count": fields.pop("num_outputs"), "heads": {}}
    if outputs["acoustic_scale"] == 0.1:  # it marked posteriors, whatever the length of their frames
        features = fields["features"]
        shift = 1 / features["sample_rate"] if features.get("sample_rate") else fields["frame_shift"] or 0.01
        seconds = shift * features["subsampling"] * fields["subsampling"][0]
        outputs["acoustic_scale"] = min(1.0, round(0.1 + 15 * max(0, seconds - 0.01), 2))
    return fields | {"outputs": outputs}


def lang_record(fields: Fields) -> Fields:
    """Version 2 may have a tree, and version 3 a language."""
    return fields | {"format_version": 3}


def run_record(fields: Fields) -> Fields:
    """Version 3 adds two settings of fine-tuning."""
    if fields["format_version"] >= 3:
        return fields
    if fields["format_version"] == 1:
        fields = _run_record_2(fields)
    fields["config"]["fine_tuning"] |= {"top_layers": 0, "keep_style": False}
    return fields | {"format_version": 3}


def _run_record_2(fields: Fields) -> Fields:
    """Version 2 has every setting that was used. Those that a run of version 1 lacks get what was done without them."""
    config = fields["config"]
    unused = ("num_pieces", "bpe_model", "graph", "text", "beam", "lattice_beam", "max_active")
    added: dict[str, Fields] = {
        "training": {"window_scores": 1 << 25, "precision": "float32", "speeds": [1.0], "guided_start": False},
        "augmentation": dict.fromkeys(["tempo", "warp", "reverberation", "noise", "telephone", "silence"], 0.0),
        "scorer": {"channels": [], "bands": 40},
        "fine_tuning": {"new_output": False, "output_learning_rate": None, "freeze_steps": 0},
        "supervision": {**dict.fromkeys(unused), "graph_lm": False},
    }
    added["fine_tuning"] |= {"freeze": [], "freeze_at_first": []}
    added["supervision"]["normalise_text"] = fields.pop("normalises_text", False)
    config |= {table: values | config.get(table, {}) for table, values in added.items()}
    if config["training"]["keep_models"] == 3:  # a large model kept none unless they were asked for
        config["training"]["keep_models"] = None
    unrecorded = []
    if "imported" in config["scorer"] and config["fine_tuning"]["new_output"]:
        unrecorded += [] if config["fine_tuning"]["freeze_steps"] else ["fine_tuning.freeze_steps"]
    return fields | {"format_version": 2, "unrecorded": unrecorded, "aligns_with_first_priors": True}
