"""ARPA files, and their parsed form."""

import os
from pathlib import Path

import numpy as np
import pytest

from seqtrain.lm.arpa import read_arpa
from seqtrain.lm.stored import load_ngrams, open_lm, save_ngrams
from seqtrain.util.errors import InputError
from tests.helpers.ngrams import PlainModel, random_sentences, write_sentences
from tests.helpers.paths import ROOT

WORDS = ["a", "b", "c", "d", "t\u00fcr", "\\x"]


@pytest.fixture
def arpa(run, here):
    write_sentences("text", random_sentences(0, WORDS, 200))
    run("lm", "text", "lm", "--order", 4, "--prune", 1e-4)  # some n-grams then lack their suffix
    return Path("lm")


def assert_scores_as(model, plain):
    rng = np.random.default_rng(0)
    for words in [*random_sentences(0, WORDS, 50), *rng.choice(WORDS, (30, 6)).tolist()]:
        found = model.scores_along(np.array([model.word_ids[word] for word in [*words, "</s>"]]))
        assert found.sum() == pytest.approx(plain.sentence(words), abs=1e-4)


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_an_arpa_file_in_any_order_is_read_as_a_stream(arpa, monkeypatch, line_end):
    plain = PlainModel(arpa)
    rng = np.random.default_rng(0)
    header, *sections, end = (part.splitlines() for part in arpa.read_text().split("\n\n"))
    lines = [line for marker, *entries in sections for line in (marker, *rng.permutation(entries), "")]
    arpa.write_bytes(line_end.join([*header, *lines, *end]).encode())
    monkeypatch.setattr("seqtrain.kaldi.source._TEXT_BLOCK", 37)
    monkeypatch.setattr("seqtrain.kaldi.source.MAX_OBJECT_BYTES", 200 if "\n" in line_end else 1 << 20)
    assert_scores_as(read_arpa(arpa), plain)


def test_ngrams_with_no_history_are_left_out_and_counted(arpa, caplog):
    plain = PlainModel(arpa)
    arpa.write_text(arpa.read_text().replace("\\3-grams:\n", "\\3-grams:\n-1\t</s> a b\n-1\ta b zebra\n"))
    assert_scores_as(read_arpa(arpa), plain)
    assert "2 n-grams are left out" in caplog.text


def test_a_large_file_is_parsed_once_and_again_when_it_changes(arpa, here, monkeypatch):
    monkeypatch.setattr("seqtrain.lm.stored.cache_home", lambda: here / "cache")
    monkeypatch.setattr("seqtrain.lm.stored._WORTH_KEEPING", 100)
    parsed = []
    monkeypatch.setattr("seqtrain.lm.stored.read_arpa", lambda name: parsed.append(name) or read_arpa(name))
    for _ in range(2):
        assert_scores_as(model := open_lm("lm"), PlainModel(arpa))
    assert len(parsed) == 1 and isinstance(model.ngrams.key.base.base, np.memmap) and model.ngrams.key.flags.aligned

    arpa.write_text(arpa.read_text().replace("-0.", "-1."))
    os.utime(arpa, (0, 0))
    assert_scores_as(open_lm("lm"), PlainModel(arpa))
    (kept,) = here.glob("cache/*/*.ngrams")
    kept.write_bytes(kept.read_bytes()[:-40])
    assert_scores_as(open_lm("lm"), PlainModel(arpa))
    assert len(parsed) == 3


def test_a_cache_that_cannot_be_written_only_warns(arpa, monkeypatch, caplog):
    monkeypatch.setattr("seqtrain.lm.stored.cache_home", lambda: arpa)
    monkeypatch.setattr("seqtrain.lm.stored._WORTH_KEEPING", 100)
    assert_scores_as(open_lm("lm"), PlainModel(arpa))
    assert "cannot be kept" in caplog.text


def test_damage_to_the_arrays_is_refused(arpa):
    model = read_arpa(arpa)
    save_ngrams(model, path := Path("lm.ngrams"))
    data = path.read_bytes()
    place = data.index(model.ngrams.probability.tobytes()) + 9
    path.write_bytes(data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :])
    with pytest.raises(InputError, match="damaged"):
        load_ngrams(path)
    model.ngrams.shorter.base[-1] = len(model.ngrams.shorter) - 1
    save_ngrams(model, path)
    with pytest.raises(InputError, match="do not fit together"):
        load_ngrams(path)


def test_version_1_still_opens():
    stored = ROOT / "tests" / "stored"
    assert_scores_as(load_ngrams(stored / "v1.ngrams"), PlainModel(stored / "v1.ngrams.txt"))
