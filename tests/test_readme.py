"""The two ways in with which the README opens."""

import json
import re
import shlex
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import pytest
import soundfile
import srt

from tests.helpers.paths import ROOT
from tests.helpers.tones import RATE, sentence, spoken, write_recordings


def follow(run, block, model="nvidia/parakeet-tdt-0.6b-v3"):
    """Run a block's commands, but for pip's, perhaps with a smaller model."""
    script = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[block]
    for line in script.splitlines()[1:]:
        command, _, target = line.replace("nvidia/parakeet-tdt-0.6b-v3", model).partition(" > ")
        program, *arguments = shlex.split(command)
        assert program == "seqtrain"
        printed = run(*arguments).out
        if target:
            Path(target).write_text(printed)


def test_from_a_folder_of_recordings_to_subtitles(run, here):
    write_recordings("recordings", 60)
    rng = np.random.default_rng(1)
    words = sentence(rng, 20)
    samples, times = spoken(words, rng)
    soundfile.write("talk.wav", samples, RATE)
    follow(run, 0)
    cues = list(srt.parse(Path("talk.srt").read_text()))
    letters = "".join("".join(cue.content.split()) for cue in cues)
    assert SequenceMatcher(None, letters, "".join(words)).ratio() > 0.95
    assert cues[-1].end.total_seconds() == pytest.approx(times[-1][1], abs=0.4)


def test_from_a_pretrained_model_to_words_with_times(run, here):
    from tests.helpers.pretrained import save_parakeet, words_by_parakeet

    save_parakeet("tiny", "tdt")
    write_recordings("recordings", 12)
    rng = np.random.default_rng(1)
    soundfile.write("talk.wav", samples := spoken(sentence(rng, 5), rng)[0], RATE, "FLOAT")
    follow(run, 1, "tiny")
    printed = json.loads(Path("talk.json").read_text())
    assert printed["text"].split() == words_by_parakeet("tiny", "tdt", {"talk": samples})["talk"]
    assert 0 <= printed["words"][0]["start"] < printed["words"][-1]["end"] <= printed["duration"]
    assert "Fine-tuning took it from" in Path("tuned/verdict.txt").read_text()
