"""Features and scores for the 5.3 hours of Mini LibriSpeech's training set."""

from functools import partial

import numpy as np
import soundfile

from benchmarks.harness import Absent, Row, agreement, in_turn, timed
from benchmarks.programs import SHARED, commands_in_turn, kaldi, matrices, shell
from seqtrain.engines.inference import score_utterances
from seqtrain.engines.window import Utterance
from seqtrain.features.front_end import FeatureSettings, expand
from seqtrain.scorers.network import Network
from seqtrain.scorers.precision import tile_for
from seqtrain.scorers.settings import ScorerSettings

WINDOW = 24  # utterances, about as `forward` takes them


def as_wav(work):
    """The corpus is compressed, and decoding that would take most of either side's time."""
    corpus = SHARED / "mini-librispeech/train-clean-5"
    if not corpus.is_dir():
        raise Absent("mini-librispeech is absent")
    folder = work / "wav"
    if not (folder / "wav.scp").exists():
        folder.mkdir(exist_ok=True)
        paths = sorted(path for suffix in ("opus", "flac") for path in corpus.glob(f"*/*/*.{suffix}"))
        for path in paths:
            soundfile.write(folder / f"{path.stem}.wav", *soundfile.read(path, dtype="int16"))
        (folder / "wav.scp").write_text("".join(f"{path.stem} {folder}/{path.stem}.wav\n" for path in paths))
    return folder


def features_beside_kaldi(work):
    folder = as_wav(work)
    ours = f"seqtrain features {folder} --threads 1"
    theirs = f"compute-fbank-feats --num-mel-bins=40 --dither=0 scp:{folder}/wav.scp ark:{folder}/kaldi.ark"
    shell(f"{ours} --keep-digital-silence")
    kaldi(theirs)
    agreed = agreement("values", *(matrices(f"{folder}/{name}.ark").values() for name in ("feats", "kaldi")), 2e-2)
    yield Row("`features` on 5.3 hours", "compute-fbank-feats", agreed, *commands_in_turn(ours, theirs, 5))


def int8_beside_float32(work):
    """The scorer alone: the default TDNN for LF-MMI, with random weights."""
    if not tile_for("int8"):
        raise Absent("this CPU has no int8 instructions")
    folder = as_wav(work)
    shell(f"seqtrain features {folder}")
    front_end = FeatureSettings(splice=1, subsampling=3)
    features = matrices(f"{folder}/feats.ark")
    utterances = [Utterance(key, expand((x - x.mean(0)) / x.std(0), front_end)) for key, x in features.items()]
    windows = [utterances[first : first + WINDOW] for first in range(0, len(utterances), WINDOW)]

    def scoring(precision):
        network = Network(ScorerSettings(), utterances[0].inputs.shape[1], 82)
        network.randomise(0)
        network.compute_with(tile_for(precision))
        network.freeze()
        return partial(scores_of, network, windows)

    ours = scoring("int8")
    plain = scoring("float32")
    expected = plain()
    agreed = f"scores within {np.linalg.norm(ours() - expected) / np.linalg.norm(expected):.1%}, in the mean square"
    yield Row("Scoring 5.3 hours in int8", "our float32", agreed, *in_turn(timed(ours), timed(plain), 3))


def scores_of(network, windows):
    return np.concatenate([scores for window in windows for scores in score_utterances(network, window)])
