"""Model files."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest

from seqtrain.graphs.lang import load_lang
from seqtrain.model.model_file import load_model, save_model
from seqtrain.util.errors import InputError
from tests.helpers.paths import STORED
from tests.helpers.synthetic import assert_same, matrices


@pytest.mark.parametrize("path", sorted(STORED.glob("v*.model")), ids=lambda path: path.stem)
def test_a_model_of_every_format_version_gives_the_scores_that_it_gave(run, here, path):
    if "conformer" in path.name:
        pytest.importorskip("torch", reason="PyTorch is not installed")
    run("copy", "matrix", f"ark:{STORED}/features.txt", "ark,scp:feats.ark,feats.scp")
    save_model(load_model(path), here / "saved")
    for model in path, "saved":
        run("forward", model, ".", "ark:out")
        assert_same(matrices("out"), matrices(path.with_suffix(".txt")), 1e-4)
    assert load_model(here / "saved").outputs.units == load_model(path).outputs.units


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_lang_directory_of_every_version_numbers_everything_as_it_did(here, version):
    stored = STORED / f"v{version}-lang"
    load_lang(stored).save(here)
    for name in "words.txt", "phones.txt", "trans.mdl":
        assert Path(name).read_text() == (stored / name).read_text()


def rewritten(path, name, change):
    with zipfile.ZipFile(STORED / "v1-tdnn.model") as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            target.writestr(member, change(source.read(member)) if member == name else source.read(member))
    return path


def test_a_newer_format_and_a_pickle_are_refused(fails, here):
    newer = rewritten(here / "newer", "model.json", lambda data: json.dumps(json.loads(data) | {"format_version": 99}))
    fails("info", newer, saying="format version is 99")
    np.save(pickled := io.BytesIO(), np.array([print], object))
    fails("info", rewritten(here / "pickled", "shift.npy", lambda _: pickled.getvalue()), saying="shift is object")


def test_a_damaged_model_is_refused_or_whole(here):
    data = (STORED / "v1-tdnn.model").read_bytes()
    save_model(load_model(STORED / "v1-tdnn.model"), Path("whole"))
    rng = np.random.default_rng(0)
    for place in rng.integers(0, len(data), 400):
        Path("model").write_bytes(data[:place] + (rng.bytes(2) + data[place + 2 :]) * bool(place % 5))
        try:
            save_model(load_model(Path("model")), Path("saved"))
        except InputError:
            continue
        assert Path("saved").read_bytes() == Path("whole").read_bytes()
