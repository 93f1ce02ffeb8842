"""Model files, and Kaldi's networks brought in as models."""

import io
import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
from synthetic import assert_same, joined, matrices

from seqtrain.graphs.lang import load_lang
from seqtrain.model.model_file import load_model, save_model
from seqtrain.util.errors import InputError

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("path", sorted(STORED.glob("v*.model")), ids=lambda path: path.stem)
def test_a_model_of_every_format_version_gives_the_scores_that_it_gave(run, here, path):
    run("copy", "matrix", f"ark:{STORED}/features.txt", "ark,scp:feats.ark,feats.scp")
    save_model(load_model(path), here / "saved")
    for model in path, "saved":
        run("forward", model, ".", "ark:out")
        assert_same(matrices("out"), matrices(path.with_suffix(".txt")), 1e-4)
    assert load_model(here / "saved").units == load_model(path).units


def test_a_lang_directory_of_version_1_numbers_everything_as_it_did(here):
    stored = STORED / "v1-lang"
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
    data, rng = (STORED / "v1-tdnn.model").read_bytes(), np.random.default_rng(0)
    for place in rng.integers(0, len(data), 400):
        Path("model").write_bytes(data[:place] + (rng.bytes(2) + data[place + 2 :]) * bool(place % 5))
        try:
            save_model(load_model(Path("model")), Path("saved"))
        except InputError:
            continue
        assert Path("saved").read_bytes() == data


def component(kind, outputs, inputs, *arrays):
    contents = " ".join("[ " + joined(map(joined, np.atleast_2d(array)), "\n") + " ]" for array in arrays)
    options = "<DropoutRate> 0.2" * (kind == "Dropout")
    return f"<{kind}> {outputs} {inputs} {options} {contents} <!EndOfComponent>\n"


def test_every_supported_nnet1_component_matches_kaldi(run, kaldi, corpus):
    normal = np.random.default_rng(0).standard_normal
    transform = [("AddShift", 5, 5, normal(5)), ("Splice", 15, 5, [-3, 0, 1]), ("Rescale", 15, 15, normal(15))]
    network = [
        ("AddShift", 15, 15, normal(15)),
        ("LinearTransform", 6, 15, normal((6, 15))),
        ("AffineTransform", 7, 6, normal((7, 6)) / 9, normal(7)),
        ("Rescale", 7, 7, normal(7)),
        ("Tanh", 7, 7),
        ("AddShift", 7, 7, normal(7)),
        ("Sigmoid", 7, 7),
        ("Dropout", 7, 7),
        ("AffineTransform", 4, 7, normal((4, 7)), normal(4)),
        ("Softmax", 4, 4),
    ]
    for name, parts in ("transform", transform), ("text", network):
        Path(name).write_text("<Nnet>\n" + "".join(component(*part) for part in parts) + "</Nnet>\n")
    Path("counts").write_text("[ 5 1 20 3 ]\n")
    options = "--feature-transform=transform", "--class-frame-counts=counts"
    kaldi("nnet-copy text binary")
    kaldi(f"nnet-forward --apply-log=true {joined(options)} binary scp:data/feats.scp ark:expected")
    for name in "text", "binary":
        run("import-nnet1", name, "model", *options)
        run("forward", "model", "data", "ark:out")
        assert_same(matrices("out"), matrices("expected"), 1e-4)


@pytest.mark.parametrize(
    ("last", "saying"),
    [
        (("LstmProjected", 2, 2), "<LstmProjected>"),
        (("Splice", 4, 2, [0, 1]), "<Splice> is supported only"),
        (("Sigmoid", 3, 3), "2 outputs, but <Sigmoid> takes 3"),
        (("AddShift", 2, 2, [1, 2, 3]), "do not fit"),
    ],
)
def test_an_unsupported_nnet1_is_refused(fails, here, last, saying):
    Path("nnet").write_text(
        f"<Nnet> {component('AffineTransform', 2, 2, np.eye(2), [0, 0])} {component(*last)} </Nnet>"
    )
    fails("import-nnet1", "nnet", "model", saying=["nnet", saying])
    assert not Path("model").exists()
