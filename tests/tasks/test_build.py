"""`seqtrain build`, on the language of tones."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from seqtrain import Recogniser
from seqtrain.kaldi.data_dir import DataDir
from seqtrain.model.model_file import load_model
from seqtrain.tasks.build import from_scratch
from seqtrain.tasks.build.stages import Stages
from seqtrain.training.trainer import Trainer
from seqtrain.util.files import read_keyed_lines
from tests.conftest import invoke
from tests.helpers.paths import STORED
from tests.helpers.tones import QUICK, RATE, WORDS, spoken, write_data, write_recordings

FLAGS = "--config", "quick.toml", "--threads", 1
SAID = ["face", "bad", "cafe", "ab", "deaf"]


@pytest.fixture(scope="module")
def first(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    with contextlib.chdir(folder):
        write_recordings("recordings", 80)
        for path in Path("recordings").glob("*/*.txt"):
            path.write_text(path.read_text().capitalize() + ".\r\n", encoding="utf-8-sig")
        stereo = soxr.resample(soundfile.read("recordings/s1/u001.wav")[0], RATE, 44100)
        soundfile.write("recordings/s1/u001.wav", np.c_[0 * stereo, stereo], 44100)
        Path("quick.toml").write_text(QUICK.replace("[]", "[8, 8]"))
        soundfile.write("talk.wav", spoken(SAID, np.random.default_rng(1))[0], RATE)
        return folder, run("build", "recordings", "exp", *FLAGS)


@pytest.fixture
def built(first, monkeypatch):
    """The first build, in its own place, which is put back afterwards."""
    folder, result = first
    shutil.copytree(folder, backup := folder.with_name("backup"))
    monkeypatch.chdir(folder)
    yield result
    shutil.rmtree(folder)
    backup.rename(folder)


def commands_in(result):
    return [shlex.split(line)[2:] for line in result.err.splitlines() if line.startswith("$ seqtrain ")]


def test_the_verdict_is_of_speakers_that_nothing_has_seen(run, built):
    train, held_out = DataDir(Path("exp/data/train")), DataDir(Path("exp/data/held-out"))
    assert set(train.speakers.values()).isdisjoint(held_out.speakers.values())
    assert len(Path("exp/lm/text.txt").read_text().splitlines()) == len(train.keys) == 60
    run("decode", "exp", "exp/data/held-out", "again")
    errors, words = re.search(r"\[ (\d+) / (\d+)", run("score", "exp/data/held-out", "again").out).groups()
    assert f"({errors} errors in {words} words" in built.out and int(errors) < 0.1 * int(words)
    for part in "1 new speaker.", "said: ", "heard: ", "Outside the vocabulary: 0.0%", "What would help most: ":
        assert part in built.out
    assert Path("exp/verdict.txt").read_text() == built.out
    assert built.err.index("the build takes about") < built.err.index("$ seqtrain features")
    assert "letters stand for sounds" in built.err


def test_the_recogniser_needs_nothing_but_its_folder(run, built):
    Path("exp").rename("moved")
    for name in "recordings", "moved/data", "moved/lang":
        shutil.rmtree(name)
    assert run("transcribe", "moved", "talk.wav").out.split() == SAID
    assert run("transcribe", "moved", "talk.wav", "--adapt").out.split() == SAID
    recogniser = Recogniser.load("moved")
    (face, *_) = recogniser.align("talk.wav", " ".join(SAID)).words
    assert [phone[0] for phone in face.phones] == list("face")
    stream = recogniser.stream()
    assert stream.accept(soundfile.read("talk.wav")[0]).text.split() == stream.finish().text.split() == SAID


def test_a_file_is_normalised_as_in_training_and_a_long_quiet_changes_nothing(run, built):
    recogniser = Recogniser.load("exp")
    decoded = DataDir(Path("exp/decode_held_out")).text
    quiet = np.random.default_rng(0).normal(0, 0.002, 10 * RATE)
    for key, place in read_keyed_lines("exp/data/held-out/wav.scp").items():
        assert recogniser.transcribe(place).text.split() == decoded[key]
    assert recogniser.transcribe(np.r_[quiet, soundfile.read("talk.wav")[0], quiet]).text.split() == SAID


def test_the_logged_commands_make_the_same_recogniser(run, built):
    Path("exp").rename("built")
    for name in "data/words.txt", "lm/text.txt", "lm/words.txt":
        Path("exp", name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(Path("built", name), Path("exp", name))
    for command in commands_in(built):
        run(*command)
    for name in "final.model", "graph/HCLG.fst", "graph/den.fst", "decode_held_out/text":
        assert Path("exp", name).read_bytes() == Path("built", name).read_bytes()


def test_a_stopped_build_goes_on_and_a_finished_one_does_nothing(run, built, monkeypatch):
    def stopping(original):
        def stop(*arguments, **keywords):
            original(*arguments, **keywords)
            raise KeyboardInterrupt

        return stop

    for owner, name in (from_scratch, "compute_features"), (Trainer, "_close_epoch"), (from_scratch, "tune"):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, stopping(getattr(owner, name)))
            assert invoke("build", "recordings", "other", *FLAGS).status != 0
    result = run("build", "recordings", "other", *FLAGS)
    assert [command[0] for command in commands_in(result)] == ["tune", "decode"]
    np.testing.assert_array_equal(*(load_model(Path(each)).scorer.weights for each in ("exp", "other")))
    again = run("build", "recordings", "exp", *FLAGS)
    assert again.out == built.out and not commands_in(again)


def test_more_text_brings_new_words_with_no_new_training(run, built, monkeypatch):
    monkeypatch.setattr(from_scratch, "NGRAMS_IN_A_GRAPH", 60)
    text = DataDir(Path("exp/data/held-out")).text
    text_file = Path("exp/data/held-out/text")
    key = next(iter(text))
    text_file.write_text(text_file.read_text().replace(f"{key} ", f"{key} dec dec dec "))
    leaked = " ".join(["dec"] * 3 + text[key])
    Path("books.txt").write_text(f"Fab, FACE!\nab fab bed\n{' '.join(WORDS)}\n{key} {leaked}\n")
    result = run("build", "recordings", "exp", *FLAGS, "--lm-text", "books.txt")
    assert "train" not in [command[0] for command in commands_in(result)]
    assert "fab face\n" in Path("exp/lm/text.txt").read_text() and leaked not in Path("exp/lm/text.txt").read_text()
    soundfile.write("new.wav", spoken(["ab", "fab", "bed"], np.random.default_rng(0))[0], RATE)
    Path("exp").rename("moved")
    assert run("transcribe", "moved", "new.wav").out == "ab fab bed\n"
    assert load_model(Path("moved")).tuning.lm == str(Path("moved/lm/large.ngrams").resolve())


def test_a_ready_model_in_another_case_serves(run, built):
    Path("upper.txt").write_text("".join(f"{word.upper()}\n{word.upper()} AB\n" for word in WORDS))
    run("lm", "upper.txt", "upper.arpa", "--order", 1)
    verdict = run("build", "recordings", "exp", *FLAGS, "--lm", "upper.arpa").out
    assert float(re.search(r"rate: ([0-9.]+)", verdict)[1]) < 10 and "the network did not see" in verdict
    assert run("transcribe", "exp", "talk.wav").out.lower().split() == SAID


def test_another_corpus_or_language_never_replaces_a_trained_model(fails, built):
    before = {path: path.read_bytes() for path in Path("exp").rglob("*") if path.is_file()}
    fails("build", "recordings", "exp", *FLAGS, "--language", "de", saying="--language changed")
    Path("recordings/s0/u000.txt").write_text("ab")
    fails("build", "recordings", "exp", *FLAGS, saying="the corpus changed")
    assert before == {path: path.read_bytes() for path in Path("exp").rglob("*") if path.is_file()}


def test_a_data_directory_of_one_speaker_with_a_lexicon_that_lacks_words(run, here):
    write_data("corpus/data", 60)
    data = Path("corpus/data")
    (data / "utt2spk").write_text(re.sub(r"(?m) s.$", " anna", (data / "utt2spk").read_text()))
    (data / "wav.scp").write_text((data / "wav.scp").read_text().replace(f"{here}/corpus/", ""))
    Path("lexicon.txt").write_text("".join(f"{word.upper()} {' '.join(word.upper())}\n" for word in WORDS[1:]))
    Path("quick.toml").write_text(QUICK)
    assert "Their speakers were trained on" in run("build", data, "exp", *FLAGS, "--lexicon", "lexicon.txt").out
    assert "ab A_B B_E\n" in Path("exp/graph/lexicon.txt").read_text()
    assert len(DataDir(Path("exp/data/held-out")).keys) == 6


def test_a_record_of_the_first_format_opens():
    record = Stages(STORED / "v1-build").record
    assert record.finished[:2] == ["corpus", "features"] and record.network["--language"] == "letters"


@pytest.mark.parametrize(
    ("flags", "saying"),
    [
        ("--language xx", "no such language"),
        ("--lm-text absent.txt", "absent.txt: no such file"),
        ("--lm other.txt --lm-text other.txt", "either --lm-text"),
        ("--lm other.txt", "other.txt"),
        ("--lexicon other.txt", "no word matches"),
        ("--config other.txt", "other.txt"),
    ],
)
def test_a_wrong_set_up_writes_nothing(fails, here, flags, saying):
    write_recordings("recordings", 12)
    Path("other.txt").write_text("something else\n")
    fails("build", "recordings", "exp", *flags.split(), saying=saying)
    assert not Path("exp").exists()


def test_too_few_transcripts_and_a_folder_in_other_use_are_refused(fails, here):
    write_recordings("recordings", 3)
    fails("build", "recordings", "exp", saying="3 utterances have a transcript")
    Path("mine/graph").mkdir(parents=True)
    fails("build", "recordings", "mine", saying="mine/graph exists, and is not of a build")
