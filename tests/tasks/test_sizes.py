"""Large input takes memory in proportion, or is refused before it is read."""

import struct
from pathlib import Path

import pytest

from tests.helpers.processes import peak_megabytes

pytestmark = pytest.mark.usefixtures("here")


def test_an_utterance_past_the_limit_is_refused_before_it_is_read():
    with Path("feats.ark").open("wb") as archive:
        archive.write(b"long \0BFM " + struct.pack("<bibi", 4, 4_200_000, 4, 80))
        archive.truncate(archive.tell() + 4_200_000 * 80 * 4)
    Path("feats.scp").write_text("long feats.ark:5\n")
    Path("text").write_text("long yes\n")
    megabytes, log = peak_megabytes("train", ".", "exp", "--criterion", "ctc", status=1)
    assert "long" in log and "4,200,000 frames is past the limit" in log
    assert megabytes < 400


def test_rescoring_takes_memory_in_proportion_to_the_words():
    words = 20_000
    arcs = "".join(f"{i} {i + 1} {word} {word},0,1_1\n" for i in range(words) for word in (1, 2))
    Path("lat").write_text(f"u\n{arcs}{words}\n\n")
    Path("words").write_text("<eps> 0\na 1\nb 2\n")
    Path("truth").write_text("u" + " a b" * (words // 2) + "\n")
    flags = "--words", "words", "--acoustic-scale", 1, "--nbest", 2, "--oracle", "truth"
    megabytes, _ = peak_megabytes("rescore", "ark:lat", "out", *flags)
    assert Path("out/text").read_text() == "u" + " a" * words + "\n"
    assert megabytes < 500
