"""Kaldi's networks brought in as models."""

from pathlib import Path

import numpy as np
import pytest

from tests.helpers.synthetic import assert_same, joined, matrices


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
