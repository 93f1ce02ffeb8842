"""A file is data: what it names is not run, unless the user says so."""

import gzip
import os
import threading
from pathlib import Path

import pytest

from seqtrain.kaldi.commands import CommandRefused
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.tables import Table
from tests.helpers.audio import encoded, noise, recordings
from tests.helpers.runs import training
from tests.helpers.synthetic import SMALL, SUPERVISION

FLAG = "--allow-commands"


@pytest.mark.parametrize("ending", ["|", "| ", "|\u00a0", "|[0:0]"])
@pytest.mark.parametrize("options", ["scp", "scp,p"])
def test_a_command_in_a_script_is_refused_by_every_reader(fails, corpus, options, ending):
    Path("data/feats.scp").write_text(f"s0-u00 touch ran; echo '[ 1 ]' {ending}\n")
    fails("copy", "matrix", f"{options}:data/feats.scp", "ark:out", saying=["feats.scp", "s0-u00", FLAG])
    fails("info", f"{options}:data/feats.scp", saying=FLAG)
    fails(*training("ce"), saying=FLAG)
    assert not Path("ran").exists()


def test_a_command_in_a_script_for_writing_is_refused(fails, corpus):
    Path("places.scp").write_text("s0-u00 | touch ran\n")
    fails("copy", "int-vector", "ark:ali.txt", "scp,p:places.scp", saying=["places.scp", FLAG])
    assert not Path("ran").exists()


def test_the_flag_or_the_variable_allows_it(run, fails, here, monkeypatch):
    Path("a.scp").write_text("u echo 1 2 |\n")
    copy = "copy", "int-vector", "scp:a.scp", "ark,t:-"
    assert run(*copy, FLAG).out.split() == run(FLAG, *copy).out.split() == ["u", "1", "2"]
    with pytest.raises(CommandRefused):
        Table("scp:a.scp", INT_VECTOR).get("u")
    monkeypatch.setenv("SEQTRAIN_ALLOW_COMMANDS", "1")
    assert run(*copy).out.split() == ["u", "1", "2"]
    assert Table("scp:a.scp", INT_VECTOR).get("u").tolist() == [1, 2]
    fails(*copy, "--no-pipes", saying="--no-pipes")


def test_cat_and_gunzip_need_no_program(run, here, monkeypatch):
    Path("one two").write_text("1 2\n")
    Path("three.gz").write_bytes(gzip.compress(b"3\n"))
    Path("a.scp").write_text("u cat 'one two' |\nv gunzip -c three.gz|\nw /bin/zcat three.gz 2>/dev/null |\n")
    monkeypatch.setenv("PATH", "")
    assert run("copy", "int-vector", "scp:a.scp", "ark,t:-").out.split() == ["u", "1", "2", "v", "3", "w", "3"]


@pytest.mark.parametrize(
    "command",
    [
        "touch ran; cat a.wav",
        "cat a.wav; touch ran",
        "cat a.wav && touch ran",
        "cat a.wav > ran",
        "cat $(touch ran)",
        'cat "`touch ran`"',
        "cat a.wav | tee ran",
        "cat 'a.wav",
        "flac -c -d -o ran a.wav",
        "sox '|touch ran' -t wav -",
        "sox a.wav -t wav ran",
        "sox a.wav -t wav - reverse",
        "sox -r 8000 a.wav -t wav -",
        "sox a.wav -b 8 -t wav -",
        "sox a.wav -t wav - speed 1e-9",
        "sox a.wav a.wav -t wav -",
        "ffmpeg -i a.wav -af volume=2 -f wav -",
        "ffmpeg -i a.wav -f wav ran",
        "ffmpeg -i a.wav -f s16le -",
        "sph2pipe -f raw a.wav",
        "",
    ],
)
def test_a_line_of_wav_scp_that_is_not_understood_wholly_is_refused(fails, here, command):
    Path("a.wav").write_bytes(encoded(noise(0.2)))
    recordings(a="a.wav", b=f"{command} |", c="a.wav")
    fails("features", "data", saying=["wav.scp: b: ", FLAG])
    assert sorted(path.name for path in Path().rglob("*")) == ["a.wav", "data", "wav.scp"]


@pytest.mark.parametrize("value", ["ark:touch ran |", "touch ran |", "touch ran |[0:1]", "scp:cat a; touch ran |"])
@pytest.mark.parametrize("key", ["alignments", "transition_model"])
def test_a_command_in_settings_is_refused(fails, corpus, key, value):
    Path("own.toml").write_text(f'[supervision]\n{key} = "{value}"\n')
    fails("validate", "data", "--config", "own.toml", saying=["own.toml", f"supervision.{key}", FLAG])
    assert not Path("ran").exists()


def test_settings_may_unzip_and_a_flag_may_run_anything(run, corpus):
    lines = Path("pdfs.txt").read_bytes().splitlines(keepends=True)
    Path("ali.1.gz").write_bytes(gzip.compress(b"".join(lines[:9])))
    Path("ali.2.gz").write_bytes(gzip.compress(b"".join(lines[9:])))
    Path("own.toml").write_text('[supervision]\nalignments = "ark:gunzip -c ali.*.gz |"\n')
    assert "24 with no problem" in run("validate", "data", "--config", "own.toml").out
    Path("own.toml").write_text('[supervision]\nalignments = "ark:sort pdfs.txt |"\n')
    run("validate", "data", "--config", "own.toml", FLAG)
    run("validate", "data", "--config", "own.toml", "--alignments", "ark:sort -r pdfs.txt |")


@pytest.mark.parametrize(
    ("settings", "flag"),
    [('[supervision]\ncriterion = "ce,stranger:Loss"', "--criterion"), ('[scorer]\nname = "stranger:net"', "--scorer")],
)
def test_settings_cannot_name_code(fails, corpus, settings, flag):
    Path("stranger.py").write_text("open('ran', 'w').close()")
    Path("own.toml").write_text(settings)
    criterion = [] if flag == "--criterion" else ["--criterion", "ce"]
    arguments = "train", "data", "exp", "--config", "own.toml", *criterion, *SUPERVISION["ce"][2:], FLAG
    fails(*arguments, saying=["own.toml", f"give {flag} "])
    assert not Path("ran").exists()


def test_settings_that_can_be_read_only_once_count_wholly(fails, corpus):
    os.mkfifo("once")
    writer = threading.Thread(target=Path("once").write_text, args=[SMALL + "[criteria.ctc]\nboots = 1\n"])
    writer.start()
    fails("train", "data", "exp", "--config", "once", *SUPERVISION["ctc"], saying="boots: unknown key")
    writer.join()
