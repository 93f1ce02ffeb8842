"""Reading lexicons."""

import pytest

from seqtrain.graphs.lexicon import read_lexicon


@pytest.mark.parametrize(
    "text",
    ["A AH\nA EY\nGO G OW\n", "\ufeff;;; note\r\nA\tAH\r\nA(2)  EY\r\n\r\nGO G OW", "A 1.0 AH\nA 0.25 EY\nGO 1 G OW\n"],
)
def test_lexicons_as_people_have_them(tmp_path, text):
    (tmp_path / "lexicon").write_bytes(text.encode())
    assert read_lexicon(tmp_path / "lexicon") == {"A": [("AH",), ("EY",)], "GO": [("G", "OW")]}
