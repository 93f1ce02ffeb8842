"""CTC on word pieces."""

import json
from pathlib import Path

import numpy as np
import pytest
import sentencepiece

from seqtrain.graphs.units import Units
from seqtrain.graphs.word_pieces import WordPieces
from seqtrain.model.model_file import load_model
from seqtrain.util.errors import Skip

SENTENCES = [line.split() for line in ("the theme then", "don't <unk> t\u00fcr", "\u4f60\u597d the \ufb01n", "")]


def users_model(name, text, **options):
    options = {"vocab_size": 400, "hard_vocab_limit": False, "minloglevel": 2} | options
    with Path(name).open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(text), model_writer=file, **options)


@pytest.mark.parametrize("count", [20, 26, 5000])
def test_learnt_pieces_give_back_the_text_as_it_was(count):
    units = WordPieces.learn(SENTENCES * 3, count)
    if count < 100:
        assert len(units.symbols) == count
    else:  # the text is too small for so many, so every word has become one piece
        assert all(len(units.encode([word], None)) == 1 for word in ("the", "theme", "then", "t\u00fcr"))
    for words in SENTENCES:
        assert units.decode(units.encode(words, None)) == words
    assert units.encode(["the", "zoo"], None) == Skip("word that the pieces cannot spell", "zoo")
    assert WordPieces.learn(SENTENCES * 3, count) == units


def test_a_users_model_with_bytes_spells_anything_as_sentencepiece_does(here):
    users_model("model", map(" ".join, SENTENCES), byte_fallback=True)
    units = WordPieces.of(Path("model").read_bytes())
    labels = units.encode(words := ["the", "zo\u00f6"], None)
    expected = sentencepiece.SentencePieceProcessor("model").encode(" ".join(words), out_type=str)
    assert [units.symbols[label - 1] for label in labels] == expected and units.decode(labels) == words


def test_the_model_file_keeps_the_users_pieces(run, fails, corpus):
    users_model("pieces", ["a b c d", "d c b a"] * 5, model_type="bpe")
    users_model("other", ["a b c d e"] * 5)
    train = "train", "data", "--criterion", "ctc", "--config", "small.toml", "--subsampling", 1, "--epochs", 30
    run(*train, "exp", "--bpe-model", "pieces")
    assert load_model(Path("exp")).outputs.units.model == Path("pieces").read_bytes()
    Path("pieces").unlink()
    run("decode", "exp", "data", "out")
    assert json.loads(run("score", "data", "out", "--json").out)["errors"] <= 5
    fails(*train, "more", "--init", "exp", "--bpe-model", "other", saying="other has other pieces")


def test_options_and_models_that_cannot_serve(fails, corpus):
    users_model("unmarked", ["ab cd", "cd ab"] * 5, add_dummy_prefix=False, model_type="char")
    Path("noise").write_bytes(np.random.default_rng(0).bytes(99))
    Path("empty").touch()
    train = "train", "data", "exp", "--criterion", "ctc"
    fails(*train, "--bpe-model", "unmarked", saying="unmarked: its pieces do not mark")
    for name in "noise", "empty":
        fails(*train, "--bpe-model", name, saying=f"{name}: not a sentencepiece model")
    fails(*train, "--num-pieces", 3, saying="5 characters")
    fails(*train, "--num-pieces", 30, "--units", "char", saying="go with --units bpe")
    fails(*train, "--num-pieces", 30, "--bpe-model", "noise", saying="give either")


def test_characters_may_be_tokens_of_several_letters():
    units = Units("char", (" ", "a", "ch", "sch", "t"))
    assert units.encode(["schach", "tat"], None).tolist() == [4, 2, 3, 1, 5, 2, 5]
