"""Words that look the same are the same, in every reader."""

import json
import unicodedata
from pathlib import Path

import pytest

from seqtrain.graphs.units import Units
from seqtrain.util.text import words_of

pytestmark = pytest.mark.usefixtures("here")


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def score(run):
    def errors_and_length(reference, hypothesis, *flags):
        Path("ref").write_text(reference)
        Path("hyp").write_text(hypothesis)
        figures = json.loads(run("score", "ref", "hyp", "--json", *flags).out)
        return figures["errors"], figures["words"]

    return errors_and_length


CLEAN = "zo\u00eb1 vi\u1ec7t \ud55c\uad6d t\u00fcr\nzo\u00eb2 no go\n"


@pytest.mark.parametrize(
    "typed",
    [
        nfd(CLEAN),
        CLEAN.replace(" ", "\u00a0"),
        CLEAN.replace(" ", "\u3000"),
        CLEAN.replace("no go", "no\u200bgo\u200f"),
        "\ufeff" + CLEAN.replace("\nz", "\n\ufeffz").replace(" no", " \ufeffn\u00ado"),
        "zo\u00eb1 <s> vi\u1ec7t \ud55c\uad6d t\u00fcr </s>\nzo\u00eb2 <s> no go </s>\n",
        "vi\u1ec7t \ud55c\uad6d t\u00fcr (zo\u00eb1)\n<s> no go </s> (zo\u00eb2 -1234)\r\n",
    ],
)
def test_typed_transcripts_score_as_clean_ones(score, typed):
    wrong = CLEAN.replace(" go", " so")
    assert score(typed, wrong) == score(wrong, typed) == (1, 5)
    assert score(typed, wrong, "--cer") == (1, 16)


def test_a_remark_in_parentheses_is_no_key(score):
    assert score("u1 yes (laughs)\nu2 no (coughs)\n", "u1 yes\nu2 no\n") == (2, 4)


@pytest.mark.parametrize(
    ("reference", "hypothesis", "expected"),
    [
        ("\u4eca\u5929 \u5f88 \u597d", "\u4eca\u5929\u5f88\u53f7", (1, 4)),
        ("\u79c1 \u306f \u30da\u30f3 my pen", "\u79c1\u306f\u30da\u30f3mypen", (1, 10)),
        ("\u0e44\u0e1b \u0e21\u0e32", "\u0e44\u0e1b\u0e21\u0e32", (0, 4)),
        ("\ud55c \uad6d", "\ud55c\uad6d", (1, 3)),
    ],
)
def test_spaces_count_only_in_scripts_that_are_written_with_them(score, reference, hypothesis, expected):
    assert score(f"u1 {reference}\n", f"u1 {hypothesis}\n", "--cer") == expected


def test_another_letter_case_is_pointed_out(run, score):
    assert score("u1 GO NO\n", "u1 go so\n", "--fold-case") == (1, 2)
    assert "1 of 2 errors are only of letter case" in run("score", "ref", "hyp").err


def test_decomposed_transcripts_and_keys_train_the_same_model(run, corpus):
    for name in "feats.scp", "text", "utt2spk":
        lines = Path("data", name).read_text().splitlines(keepends=True)
        Path("data", name).write_text("".join(f"\u00e9{line}" for line in lines))
    Path("data/text").write_text(Path("data/text").read_text().replace(" a", " \u00e4"))
    flags = "--criterion", "ctc", "--subsampling", 1, "--epochs", 1, "--config", "small.toml"
    run("train", "data", "composed", *flags)
    Path("data/text").write_text(nfd(Path("data/text").read_text()))
    run("train", "data", "decomposed", *flags)
    assert Path("composed/final.model").read_bytes() == Path("decomposed/final.model").read_bytes()


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("char", nfd("t\u00fcr \ud55c\uad6d")),
        ("char", "\u095b\u0930 \u00ea\u0301"),
        ("word", nfd("t\u00fcr \u00e9t\u00e9")),
    ],
)
def test_a_model_whose_units_are_not_normalised_still_takes_its_text(kind, text):
    units = Units.collect(kind, [text.split()], None)
    assert units.decode(units.encode(words_of(text), None)) == text.split()


def test_escape_sequences_in_words_and_keys_are_not_printed(run, fails, corpus):
    Path("ref").write_text("u1 \x1b[2Jgo\n")
    Path("hyp").write_text("u1 no\n")
    Path("utt2spk").write_text("u1 \x1b]0;x\x07\n")
    assert "\x1b" not in (printed := run("score", "ref", "hyp", "--details").out) and "\\x1b[2Jgo" in printed
    with Path("data/text").open("a") as text:
        text.write("\x1b[31mkey a\n")
    assert "\x1b" not in (printed := fails("validate", "data", saying="problems").out) and "\\x1b[31mkey" in printed
