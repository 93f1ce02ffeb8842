"""Reading lexicons."""

import pytest

from seqtrain.graphs.lexicon import read_lexicon


def read(tmp_path, text):
    (tmp_path / "lexicon").write_bytes(text.encode())
    return {
        word: [" ".join(each) for each in variants] for word, variants in read_lexicon(tmp_path / "lexicon").items()
    }


@pytest.mark.parametrize(
    "text",
    [
        "A AH\nA EY\nGO G OW\n",
        "\ufeff;;; note\r\nA\tAH\r\nA(2)  EY\r\n\r\nGO G OW",
        "A 1.0 AH\nA 0.25 EY\nGO 1 G OW\n",
        "A 1 AH\nA 1 EY\nGO G OW\n",
        "A 1.0 AH\nA EY\nGO 2.5E-3 G OW\n",
        "A\t0,5\tAH\nA 0,5\tEY\nGO\tG OW\n",
        "A\t0.99\t0.2\t1.04\t12.5\tAH\nA\t1\t0\t1\t1\tEY\nGO\t0.5\tG OW\n",
        "# A small lexicon\n#\n#from the web\nA AH # weak form\nA(2) EY\t#strong\nGO G OW # as in G OW\n",
        "A\u00a0AH\n\ufeffA EY\nGO G\u00a0OW\n",
    ],
)
def test_lexicons_as_people_have_them(tmp_path, text):
    assert read(tmp_path, text) == {"A": ["AH", "EY"], "GO": ["G OW"]}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("brun b R 1\neux 2\noeuf 9 f\nun 1\n", {"brun": ["b R 1"], "eux": ["2"], "oeuf": ["9 f"], "un": ["1"]}),
        ("eux 1.0 2\noeuf 1 9 f\nun 0.5 1\n", {"eux": ["2"], "oeuf": ["9 f"], "un": ["1"]}),
        ("#SIGN S AY N\nSIN S IH N\n", {"#SIGN": ["S AY N"], "SIN": ["S IH N"]}),
        ("<sil> #\nup V p\nupup V p # V p\n", {"<sil>": ["#"], "up": ["V p"], "upup": ["V p # V p"]}),
        ("tu\u0308r t y r\n", {"t\u00fcr": ["t y r"]}),
    ],
)
def test_digits_and_hashes_that_belong_to_the_lexicon_stay(tmp_path, text, expected):
    assert read(tmp_path, text) == expected


@pytest.mark.parametrize("text", ["C\tS IY\nvitamin S\tV S\n", "C S IY\nvitamin\u00a0X V S\n"])
def test_the_second_half_of_a_word_is_no_phone(tmp_path, caplog, text):
    lexicon = read(tmp_path, text)
    assert list(lexicon.values()) == [["S IY"], ["V S"]] and list(lexicon)[1].startswith("vitamin_")
    assert "line 2" in caplog.text
