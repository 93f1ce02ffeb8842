"""`seqtrain report`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from seqtrain.decoding.error_rate import error_rate
from seqtrain.kaldi.filenames import open_output, reserve_output
from seqtrain.kaldi.transcripts import Transcripts
from seqtrain.report.page import render
from seqtrain.report.run import Decoding, Run
from seqtrain.tasks.decode import DECODED
from seqtrain.tasks.score import read_text_table
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text
from seqtrain.util.guard import Kind
from seqtrain.util.outputs import together

log = logging.getLogger(__name__)

_PAGE = Kind("report", lambda head: b"<title>seqtrain report</title>" in head)


@together()
def write_report(folders: Sequence[Path], output: str | None, references: Sequence[str], quotes: bool) -> None:
    target = output or folders[0] / "report.html"
    reserve_output(target, _PAGE)
    given = [read_text_table(name) for name in references]
    runs = [Run.read(folder, _decodings(folder, given)) for folder in dict.fromkeys(folders)]
    page = render(runs, quotes)
    with open_output(target, _PAGE) as stream:
        stream.write(page.encode(errors="replace"))
    log.info("wrote %s", target)


def _decodings(folder: Path, given: Sequence[Transcripts]) -> list[Decoding]:
    decodings = []
    for decoded in sorted(path.parent for path in folder.glob("*/text")):
        try:
            hypotheses = read_text_table(decoded)
            if reference := _reference(decoded, hypotheses, given):
                with located(decoded):
                    decodings.append(Decoding(decoded.name, reference, hypotheses, error_rate(reference, hypotheses)))
        except InputError as error:
            log.warning("no error rate: %s", error)
    return decodings


def _reference(decoded: Path, hypotheses: Transcripts, given: Sequence[Transcripts]) -> Transcripts | None:
    """Choose the smallest given one that has all the keys, or else the text of the data directory that was decoded."""
    if fitting := [each for each in given if hypotheses and hypotheses.keys() <= each.keys()]:
        return min(fitting, key=len)
    if (decoded / DECODED).is_file():
        data = Path(read_text(decoded / DECODED).rstrip("\r\n"))
        if (data / "text").is_file():
            return read_text_table(data)
    log.warning("no error rate for %s: its transcripts are not known; give --reference", decoded)
    return None
