"""A greedy search of an exported transducer, as docs/transducers.md describes it."""

from pathlib import Path

import numpy as np
import onnxruntime


def words_by_onnxruntime(stem, encoded):
    encoder, predictor, joiner = (
        onnxruntime.InferenceSession(f"{stem}{part}.onnx") for part in ("", ".predictor", ".joiner")
    )
    durations = [int(each) for each in encoder.get_modelmeta().custom_metadata_map["durations"].split(",") if each]
    tokens = [line.rpartition(" ")[0] for line in Path(f"{stem}.tokens.txt").read_text().splitlines()]
    memory = predictor.get_inputs()[1]
    state = np.zeros([1, *memory.shape[1:]], np.float32 if "float" in memory.type else np.int64)
    predicted, state = predictor.run(None, {"labels": np.array([0]), "state": state})
    text = ""
    frame = 0
    while frame < len(encoded):
        ((logits,),) = joiner.run(None, {"encoded": encoded[frame : frame + 1], "predicted": predicted})
        token = logits[: len(tokens)].argmax()
        if token:
            text += "" if tokens[token].startswith("<") else tokens[token]
            predicted, state = predictor.run(None, {"labels": np.array([token]), "state": state})
        frame += max(durations[logits[len(tokens) :].argmax()] if durations else 0, int(token == 0))
    return text.replace("\u2581", " ").split()
