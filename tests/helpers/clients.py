"""Outside programs that run an exported model."""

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
