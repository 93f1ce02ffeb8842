"""Outside programs that run an exported model."""

from pathlib import Path

import numpy as np
import soundfile


def onnx_session(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options)


def onnx_scores(path, features, batch=3):
    """Run padded batches, as a server would."""
    session = onnx_session(path)
    keys = list(features)
    scores = {}
    for first in range(0, len(keys), batch):
        own = keys[first : first + batch]
        lengths = np.array([len(features[key]) for key in own])
        padded = [
            np.pad(features[key], ((0, lengths.max() - len(features[key])), (0, 0)), constant_values=-23) for key in own
        ]
        found, frames = session.run(None, {"features": np.float32(padded), "lengths": lengths})
        scores |= {key: each[:length] for key, each, length in zip(own, found, frames, strict=True)}
    return scores


def sherpa_recogniser(path, features=40, rate=16000):
    """As docs/transcribing.md has it."""
    from sherpa_onnx import offline_recognizer as sherpa

    model = sherpa.OfflineModelConfig(
        fire_red_asr_ctc=sherpa.OfflineFireRedAsrCtcModelConfig(str(path)), tokens=str(path.with_suffix(".tokens.txt"))
    )
    config = sherpa.OfflineRecognizerConfig(sherpa.FeatureExtractorConfig(rate, features), model)
    return sherpa._Recognizer(config)


def sherpa_words(recogniser, audio):
    samples, rate = soundfile.read(audio, dtype="float32")
    stream = recogniser.create_stream()
    stream.accept_waveform(rate, samples)
    recogniser.decode_stream(stream)
    return stream.result.text.split()


def words_by_onnxruntime(stem, encoded):
    """Search an exported transducer greedily, as docs/transducers.md describes it."""
    encoder, predictor, joiner = (onnx_session(f"{stem}{part}.onnx") for part in ("", ".predictor", ".joiner"))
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
