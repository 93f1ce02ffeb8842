"""Hotwords, a language model with no graph, and grammars, through the commands and `Recogniser`."""

import json
import re
import shlex
import string
from pathlib import Path

import numpy as np
import pytest
import soundfile

from seqtrain import Recogniser
from seqtrain.model.model_file import load_model
from tests.helpers.paths import ROOT
from tests.helpers.runs import table
from tests.helpers.tones import RATE, sentence, spoken


def say(words, name="talk.wav"):
    samples = spoken(words.split(), np.random.default_rng(3))[0]
    soundfile.write(name, samples, RATE)
    return samples


@pytest.fixture(scope="module")
def bigram(run, trained, tmp_path_factory):
    """A graph that backs off, and a larger model for it."""
    folder = tmp_path_factory.mktemp("bigram")
    for order in 2, 3:
        run("lm", trained / "data", folder / f"{order}.arpa", "--order", order)
    run("graph", trained / "graph", folder / "graph", "--lm", folder / "2.arpa")
    return folder


@pytest.mark.parametrize("rescored", [False, True])
def test_a_graph_gets_a_new_word_for_one_call_and_in_a_stream(trained, bigram, here, rescored):
    recogniser = Recogniser.load(trained / "lfmmi", bigram / "graph", lm=bigram / "3.arpa" if rescored else None)
    samples = say("bad fecba cab face")
    before = recogniser.transcribe(samples, RATE).text
    found = recogniser.transcribe(samples, RATE, hotwords=["FecBa", "Cab Face", "dbdb"])
    assert found.text == "bad FecBa Cab Face" and all(each.start < each.end for each in found.words)
    assert "fecba" not in before.lower()
    assert recogniser.transcribe(samples, RATE).text == recogniser.transcribe(samples, RATE, hotwords=[]).text == before

    stream = recogniser.stream(RATE, hotwords={"FecBa": 1.5})
    assert "FecBa" in [stream.accept(piece) for piece in np.array_split(samples, 8)][-1].text
    assert stream.finish().text == "bad FecBa cab face"


def test_a_hotword_wins_where_it_is_nearly_heard_and_nowhere_else(run, fails, trained, here):
    say("bad face cab")
    Path("near").write_text("FACED :3\nefefef\nR2-D2\n")
    Path("empty").write_text("\n")
    plain = run("transcribe", trained / "ctc", "talk.wav").out
    assert plain == run("transcribe", trained / "ctc", "talk.wav", "--hotwords", "empty").out == "bad face cab\n"
    found = run("transcribe", trained / "ctc", "talk.wav", "--hotwords", "near")
    assert found.out == "bad FACED cab\n" and "R2-D2 (line 3)" in found.err

    Path("bad").write_text("face\ncab: much")
    fails("transcribe", trained / "ctc", "talk.wav", "--hotwords", "bad", saying=["bad", "line 2", "weight"])
    fails(
        "transcribe", trained / "ctc", "talk.wav", "--hotwords", "near", "--graph", trained / "graph_ctc", saying="--lm"
    )
    with pytest.raises(ValueError, match="list of phrases"):
        Recogniser.load(trained / "ctc").transcribe("talk.wav", hotwords="face")


def test_a_language_model_comes_from_text_or_arpa_in_any_case_and_leaves_the_vocabulary_open(run, fails, trained, here):
    rng = np.random.default_rng(0)
    Path("text").write_text("".join(" ".join(sentence(rng, 4)).capitalize() + ".\r\n" for _ in range(50)))
    Path("capitals.arpa").write_text(
        re.sub("[a-f]{2,}(?![a-z])", lambda word: word[0].upper(), (trained / "lm.arpa").read_text())
    )
    say("bad fad cab")
    for lm in "text", "capitals.arpa", trained / "data":
        assert run("transcribe", trained / "ctc", "talk.wav", "--lm", lm, "--acoustic-scale", 4).out == "bad fad cab\n"
        in_vocabulary = run("transcribe", trained / "ctc", "talk.wav", "--lm", lm, "--acoustic-scale", 0.2).out
        assert in_vocabulary == "bad fade cab\n"
    Path("other").write_text("x y z\nx z")
    fails("transcribe", trained / "ctc", "talk.wav", "--lm", "other", saying="cannot write most of its words")

    Path("model").write_bytes((trained / "ctc/final.model").read_bytes())
    assert "--insertion-penalty" in run("tune", "model", trained / "data", "--lm", "text").out
    assert load_model(Path("model")).tuning.lm == str(here / "text")
    run("decode", "model", trained / "data", "out")
    assert table("out/text") == table(trained / "data/text")


@pytest.mark.parametrize(("model", "graph"), [("ctc", None), ("lfmmi", "graph")])
def test_a_grammar_gives_its_sentences_and_rejects_other_speech_and_noise(run, fails, trained, here, model, graph):
    Path("grammar").write_text("<thing> = Cab | FECBA\nbad <thing> [face]\ndeaf")
    options = trained / model, "talk.wav", "--grammar", "grammar", *(("--graph", trained / graph) if graph else ())

    def result():
        found = json.loads(run("transcribe", *options, "--format", "json").out)
        return found["text"], found["rejected"]

    for said, expected in (
        ("bad fecba face", "bad FECBA face"),
        ("deaf", "deaf"),
        ("dace cafe", ""),
        ("bad cab dec fade", ""),
    ):
        say(said)
        assert result() == (expected, not expected)
    soundfile.write("talk.wav", np.random.default_rng(0).normal(0, 0.002, RATE), RATE)
    assert result() == ("", True)
    soundfile.write("talk.wav", np.zeros(61 * RATE), RATE)
    fails("transcribe", *options, saying="at most 60 s")
    Path("grammar").write_text("bad\ncab 9")
    fails("transcribe", *options, saying=["grammar", "line 2", "`9`"])
    fails("transcribe", *options, "--lm", "grammar", saying="does not go with --grammar")


def test_the_manuals_examples_run(run, here):
    pytest.importorskip("transformers", reason="transformers is not installed")
    from tests.helpers.pretrained import save_parakeet

    page = (ROOT / "docs/own-words.md").read_text()
    for name, text in re.findall(r"`(\S+)`:\n\n```(?:text|jsgf)\n(.*?)```", page, re.DOTALL):
        Path(name).write_text(text)
    Path("manual.txt").write_text("Turn the light on.\nTurn the fan off.\n")
    save_parakeet("model", "tdt", letters=string.ascii_lowercase)
    say("bad", "talk.wav")
    commands = [line for script in re.findall(r"```sh\n(.*?)```", page, re.DOTALL) for line in script.splitlines()]
    printed = [run(*shlex.split(line)[1:]).out for line in commands]
    assert len(printed) >= 3 and "rejected" in json.loads(printed[-1])
    for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(code, {})
