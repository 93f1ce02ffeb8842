"""`seqtrain demo`: connected digits, from the features that ship in the package to a word error rate."""

import logging
from pathlib import Path

from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.errors import InputError
from seqtrain.files import read_text, write_text
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.tasks.decode import GraphOptions, decode
from seqtrain.tasks.score import Scoring
from seqtrain.tasks.train import Watcher, train
from seqtrain.training.config import Request
from seqtrain.training.model_file import FINAL_MODEL

log = logging.getLogger(__name__)

_CORPUS = Path(__file__).parent.parent / "demo_data"
_CONFIG = "demo.toml"


def demo(folder: Path, threads: int, watch: Watcher) -> ErrorRate:
    """The folder ends up like a real recipe's. A second run in it starts afresh."""
    folder = folder.absolute()
    if not (folder / _CONFIG).exists() and any((folder / name).exists() for name in ("data", "ctc")):
        raise InputError(f"{folder} holds data that is not the demo's; choose another folder")
    log.info("The speech is synthetic: digits spoken by espeak-ng, and the test voices are not trained on.")
    write_text(folder / _CONFIG, read_text(_CORPUS / _CONFIG))
    for part in ("train", "test"):
        _unpack(_CORPUS / part, folder / "data" / part)
    data, exp = folder / "data", folder / "ctc"
    (exp / FINAL_MODEL).unlink(missing_ok=True)
    train(data / "train", exp, Request(folder / _CONFIG), threads=threads, watch=watch)
    decode(exp, data / "test", exp / "decode_test", GraphOptions())
    return Scoring(str(data / "test")).rate(str(exp / "decode_test"))


def _unpack(source: Path, target: Path) -> None:
    for name in ("text", "utt2spk"):
        write_text(target / name, read_text(source / name))
    with write_table(WriteSpecifier(str(target / "feats.ark"), str(target / "feats.scp")), MATRIX) as write:
        for key, features in read_table(f"ark:{source / 'feats.ark'}", MATRIX):
            write(key, features)
