"""`seqtrain demo`: a build on the features of connected digits that ship in the package, and then a test of it."""

import logging
from pathlib import Path

from seqtrain.decoding.error_rate import ErrorRate
from seqtrain.engines.loading import ModelToRun
from seqtrain.kaldi.matrices import MATRIX
from seqtrain.kaldi.specifiers import WriteSpecifier
from seqtrain.kaldi.tables import read_table
from seqtrain.kaldi.writing import write_table
from seqtrain.search.options import SearchOptions
from seqtrain.tasks.build.inputs import BuildOptions
from seqtrain.tasks.build.sequence import build
from seqtrain.tasks.build.stages import as_command
from seqtrain.tasks.decode import decode
from seqtrain.tasks.score import References
from seqtrain.util.errors import InputError
from seqtrain.util.files import read_text, write_text
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_CORPUS = Path(__file__).parent.parent / "demo_data"
_MARK = "seqtrain-demo.txt"
_NOTICE = "The speech is synthetic: digits spoken by espeak-ng, and the test voices are not trained on."


def demo(folder: Path, threads: int, watch: Watcher) -> ErrorRate:
    """A second run in the same folder starts afresh."""
    folder = folder.absolute()
    data = folder / "data"
    exp = folder / "exp"
    if not (folder / _MARK).exists() and (data.exists() or exp.exists()):
        raise InputError(f"{folder} holds data that is not the demo's; choose another folder")
    log.info(_NOTICE)
    write_text(folder / _MARK, _NOTICE + "\n")
    for part in ("train", "test"):
        unpack(_CORPUS / part, data / part)

    options = BuildOptions(
        lexicon=_CORPUS / "lexicon.txt", config=_CORPUS / "small.toml", threads=threads, restart=True
    )
    with as_command("build", data / "train", exp, "--lexicon", options.lexicon, "--config", options.config):
        verdict = build([data / "train"], exp, options, watch)
    for line in verdict.lines():
        log.info("%s", line)
    with as_command("decode", exp, data / "test", exp / "decode_test"):
        decode(ModelToRun(exp, threads=threads, precision="auto"), data / "test", exp / "decode_test", SearchOptions())
    return References(data / "test").rate(exp / "decode_test")


def unpack(source: Path, target: Path) -> None:
    for name in ("text", "utt2spk"):
        write_text(target / name, read_text(source / name))
    with write_table(WriteSpecifier(target / "feats.ark", target / "feats.scp"), MATRIX) as write:
        for key, features in read_table(source / "feats.ark", MATRIX):
            write(key, features)
