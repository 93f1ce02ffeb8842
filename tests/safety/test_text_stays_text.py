"""Users' words and names are never taken for markup, comments or commands to a terminal."""

import json
import os
import pty
import subprocess
import sys
from pathlib import Path

from seqtrain.graphs.spelling import Speller
from seqtrain.recognition.formats import FORMATS
from seqtrain.recognition.typed_text import read_typed
from seqtrain.recognition.words import Transcription, Word


def written(kind, *words, audio="a.wav"):
    timed = tuple(Word(word, i / 10, (i + 1) / 10, 1.0) for i, word in enumerate(words))
    return FORMATS[kind].write(Transcription(timed, 9.0), Path(audio))


def test_srt_holds_no_tag_of_either_kind():
    text = written("srt", r"{\an8}", r"a\Nb", "<i>", r"R&B\x").split("\n", 2)[2]
    assert text.split() == [r"&#123;\an8&#125;", "a&#92;Nb", "&lt;i&gt;", r"R&B\x"]


def test_any_file_name_gives_valid_json_and_ctm():
    latin = os.fsdecode(b"caf\xe9.wav")
    assert json.loads(written("json", "a", audio=latin).encode())["file"] == r"caf\xe9.wav"
    assert written("ctm", "a", audio=latin).encode().startswith(rb"caf\xe9 1 ")
    assert written("ctm", "a", audio=";;x.wav").startswith("_;;x 1 ")


def test_a_million_marks_in_a_word_are_read():
    """In quadratic time this would take hours."""
    word = "yes" + "." * 1_000_000 + "no"
    _, spoken = read_typed(f"{word} ({word}) no", {"yes": "YES", "no": "NO"}.get)
    assert [each.word for each in spoken] == ["YES", "NO", "YES", "NO", "NO"]
    assert written("srt", word, "no").count(".") == 1_000_000
    assert Speller("ab").spell("ab" * 200_000) == tuple("ab" * 200_000)


def test_a_terminal_is_shown_control_characters_and_a_pipe_gets_them(run, here):
    Path("in").write_text("\x9bu\u202e 1\n")
    command = sys.executable, "-m", "seqtrain", "copy", "int-vector", "ark:in", "ark,t:-"
    screen, terminal = pty.openpty()
    subprocess.run(command, stdout=terminal, check=True)
    assert os.read(screen, 99).split() == [rb"\x9bu\u202e", b"1"]
    assert run(*command[3:]).out.split() == ["\x9bu\u202e", "1"]
