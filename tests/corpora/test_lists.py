"""`seqtrain data split`, `subset` and `combine`."""

from pathlib import Path

import pytest

from tests.helpers.runs import table
from tests.helpers.tones import write_recordings

LISTS = "wav.scp", "text", "utt2spk", "spk2utt", "feats.scp"


@pytest.fixture(autouse=True)
def data(run, here):
    write_recordings("audio", 12)
    run("data", "import", "audio", "data")
    run("features", "data")


@pytest.mark.parametrize("seed", range(3))
def test_a_split_shares_no_speaker_and_combines_into_the_whole(run, seed):
    run("data", "split", "data", "train", "dev", "--share", 0.25, "--seed", seed)
    assert (len(table("dev/text")), len(table("dev/spk2utt")), len(table("train/spk2utt"))) == (3, 1, 3)
    run("data", "combine", "dev", "train", "both")
    for name in (*LISTS, "features.json"):
        assert Path("both", name).read_text() == Path("data", name).read_text()


def test_a_speakers_speed_copies_stay_together(run):
    run("features", "data", "--speeds", "0.9,1", "--out", "copies")
    run("data", "split", "copies", "train", "dev", "--share", 0.5)
    train, dev = ({speaker[-2:] for speaker in table(f"{name}/spk2utt")} for name in ("train", "dev"))
    assert len(train) == len(dev) == 2 and not train & dev


def test_a_subset_keeps_its_lists_in_step(run):
    Path("speakers").write_text("\ufeffs1\r\ns2 and a remark\r\n")
    Path("unwanted").write_text("s1-u005\n")
    run("data", "subset", "data", "some", "--speakers", "speakers", "--drop", "unwanted", "--first", 3)
    assert table("some/spk2utt") == {"s1": ["s1-u001", "s1-u009"], "s2": ["s2-u002"]}
    for name in set(LISTS) - {"spk2utt"}:
        assert table(f"some/{name}") == {key: table(f"data/{name}")[key] for key in ("s1-u001", "s1-u009", "s2-u002")}


def test_nothing_is_overwritten_or_mixed_up(run, fails):
    fails("data", "split", "data", "data", "dev", saying="overwritten")
    Path("keys").write_text("nobody\n")
    fails("data", "subset", "data", "none", "--keep", "keys", saying="keys")
    write_recordings("other_audio", 4, seed=1)
    run("data", "import", "other_audio", "other")
    fails("data", "combine", "data", "other", "both", saying=["other", "s0-u000"])
    run("features", "other", "--kind", "mfcc")
    fails("data", "combine", "data", "other", "both", saying="different kinds of features")
    assert not any(map(Path.exists, map(Path, ["dev", "none", "both"])))
