"""The shell steps that the recipes are built from."""

import gzip
import re
import shutil
from pathlib import Path

import pytest

from seqtrain.util.files import read_keyed_lines
from tests.helpers.audio import encoded, noise
from tests.helpers.paths import ROOT
from tests.helpers.recipes import STEPS, shell
from tests.helpers.synthetic import SUPERVISION, write_lines
from tests.helpers.tones import write_data


def test_a_finished_stage_is_not_redone_unless_asked_or_outdated(here):
    Path("run.sh").write_text(
        f'set -euo pipefail; source "{STEPS}/options.sh"; work=${{arguments[0]}}; source "{STEPS}/stages.sh"\n'
        "a() { echo a; }; fine() { :; }; shaky() { test -f works; echo b; }; b() { side_by_side shaky fine; }\n"
        "c() { echo c; }; stage 0 a; stage 1 b; stage 2 c\n"
    )

    def ran(*options):
        done = shell("run.sh", "my work", *options)
        return "".join(done.stdout.split()), done.returncode

    assert ran() == ("a", 1)
    Path("works").touch()
    assert [ran(), ran(), ran("--stage", 1), ran("--stage", "x")] == [("bc", 0), ("", 0), ("bc", 0), ("", 2)]


def test_weights_are_chosen_on_dev_and_applied_to_test(run, corpus):
    Path("held").write_text("s0-u00\ns1-u01\n")
    for part, rule in ("dev", "--keep"), ("test", "--drop"):
        run("data", "subset", "data", f"my {part}", rule, "held")
    run("train", "data", "exp", "--config", "small.toml", *SUPERVISION["ce"], "--epochs", 8)
    graph = "--graph", "HCLG.txt", "--words", "words.txt"
    assert shell(STEPS / "tune_and_decode.sh", "exp", "my dev", "my test", "0.001 1", "0", *graph).returncode == 0
    assert Path("exp/weights").read_text() == "1, 0\n"
    run("decode", "exp", "my test", "expected", *graph, "--acoustic-scale", 1)
    assert Path("exp/decode_test/text").read_text() == Path("expected/text").read_text()
    assert len(Path("expected/text").read_text().splitlines()) == 22


def test_a_mistyped_option_leaves_a_finished_run_whole(corpus):
    arguments = STEPS / "train.sh", "data", "exp", *SUPERVISION["ce"], "--epochs", 1
    assert shell(*arguments).returncode == 0
    model = Path("exp/final.model").read_bytes()
    assert shell(*arguments, "--epoks", 2).returncode != 0
    assert Path("exp/final.model").read_bytes() == model


@pytest.fixture
def mini_librispeech(run, here):
    """A few utterances of noise in the layout of OpenSLR, and a copy of the recipes to make tiny."""
    shutil.copytree(STEPS, "recipes")
    shutil.copytree(ROOT / "egs/mini_librispeech", recipe := Path("egs/mini_librispeech"))
    training = [("train-clean-5", speaker) for speaker in range(10, 15)]
    for part, speaker in *training, ("dev-clean-2", 84), ("dev-clean-2", 174):
        (chapter := Path(f"my corpus/LibriSpeech/{part}/{speaker}/7")).mkdir(parents=True)
        lines = {f"{speaker}-7-0000": ["GO", "HOME"], f"{speaker}-7-0001": ["HOME", "UNLISTED", "GO"]}
        write_lines(chapter / f"{speaker}-7.trans.txt", lines)
        for key in lines:
            (chapter / f"{key}.flac").write_bytes(encoded(noise(1, seed=speaker), "FLAC"))
    Path("my corpus/librispeech-lexicon.txt").write_text("GO  G OW1\nHOME\tHH OW1 M\n")
    Path("my corpus/lm-text.txt.gz").write_bytes(gzip.compress(b"GO HOME\nGO GO\nHOME\n"))
    run("lm", "my corpus/lm-text.txt.gz", "my corpus/3-gram.pruned.3e-7.arpa.gz")
    return recipe


def assert_decodes(script, *systems):
    done = shell(script, "my corpus", "work")
    assert done.returncode == 0, done.stderr
    for system in systems:
        assert list(read_keyed_lines(f"work/{system}/decode_test/text")) == ["84-7-0000", "84-7-0001"]
        assert re.search(rf"(?m)^\| {system} \|.* / 5 \|", Path("work/RESULTS.md").read_text())


def test_the_mini_librispeech_recipe_runs_on_the_layout_of_openslr(mini_librispeech):
    script = mini_librispeech / "run.sh"
    shortened = script.read_text().replace("training.seed", "training.epochs = 1\\ntraining.seed")
    script.write_text(re.sub(r"--epochs [0-9]+", "--epochs 1", shortened))
    assert_decodes(script, "build", "quick", "lfmmi", "lfmmi_unadapted", "ctc")


def test_the_recipe_of_sequence_training_runs_on_it_too(mini_librispeech):
    tiny = "features.subsampling = 3\nscorer = { channels = [], layers = 1, width = 8 }\ntraining.epochs = 1\n"
    for name in "lfmmi", "ctc", "ce":
        (mini_librispeech / f"conf/{name}.toml").write_text(tiny)
    script = mini_librispeech / "sequence_training.sh"
    shortened = re.sub(r'"[0-9. ]+" ("[-0-9 ]+"|1)', "1 0", script.read_text())
    script.write_text(re.sub(r'BLANK_PENALTIES="[0-9 ]+"', "BLANK_PENALTIES=0", shortened))
    assert_decodes(script, "lfmmi", "ctc", "ce", "ce_mmi", "ce_smbr", "ctc_mwer", "lfmmi_smbr")


def test_the_speechocean762_recipe_runs_on_the_official_layout(here, monkeypatch):
    """A tiny random encoder, a few utterances of tones, and one choice of weights."""
    from tests.helpers.pretrained import save_parakeet, save_tiny

    shutil.copytree(STEPS, "recipes")
    shutil.copytree(ROOT / "egs/speechocean762", recipe := Path("egs/speechocean762"))
    (recipe / "run.sh").write_text(re.sub(r'"[0-9. ]+" "[-0-9 ]+"', "1 0", (recipe / "run.sh").read_text()))
    save_tiny("tiny")
    monkeypatch.setenv("PRETRAINED", "tiny")
    save_parakeet("parakeet", "tdt")
    monkeypatch.setenv("PARAKEET", "parakeet")
    write_data("my corpus/train", 16)
    write_data("my corpus/test", 2, seed=1)
    for path in Path("my corpus/test").glob("*"):
        if path.is_file():
            path.write_text(re.sub(r"(?m)^s", "t", path.read_text()))

    done = shell(recipe / "run.sh", "my corpus", "work")
    assert done.returncode == 0, done.stderr
    for system in "imported", "ctc", "ctc_lm", "parakeet", "parakeet_tuned":
        assert list(read_keyed_lines(f"work/{system}/decode_test/text")) == ["t0-u000", "t1-u001"]
        assert re.search(rf"(?m)^\| {system} \|.*(Open|Closed) \|$", Path("work/RESULTS.md").read_text())
