"""`info` and `validate`."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.helpers.synthetic import SUPERVISION, write_matrices


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data/train", {"kind": "data directory", "utterances": 948, "speakers": 74, "frames": 252_734, "columns": 13}),
        ("data/test/feats.scp", {"kind": "matrix", "entries": 130, "rows": 35_440, "columns": 13}),
        ("ark:cat data/test/feats.ark |", {"kind": "matrix", "entries": 130}),
        ("exp/dnn_denlats/lat.*.gz", {"kind": "lattice", "entries": 948, "depth": pytest.approx(7.5, abs=0.05)}),
        ("exp/dnn_ali/ali.1.gz", {"kind": "int-vector", "entries": 948, "length": 252_734}),
        ("exp/chain/fsts.1.gz", {"kind": "fst", "entries": 948}),
        ("exp/chain/den.fst", {"kind": "fst", "states": 1175, "arcs": 4462}),
        ("exp/tri1/final.mdl", {"kind": "transition model", "pdfs": 208, "transition_ids": 464, "phones": 34}),
        ("exp/dnn/final.nnet", {"kind": "nnet1 model", "parameters": 295_120}),
        ("exp/dnn/ali_train_pdf.counts", {"kind": "vector", "length": 208}),
        ("lang/lm.arpa", {"kind": "arpa model", "order": 2, "ngrams": [107, 1]}),
        ("data/test/text", {"kind": "text", "words": 773}),
        ("golden/den_loglike.txt", {"kind": "float", "entries": 12}),
        ("golden/mmi_grad.txt.gz", {"kind": "posterior", "entries": 12}),
        ("golden/formats/post.bin.ark", {"kind": "posterior", "frames": 286}),
        ("golden/formats/ali.bin.ark", {"kind": "int-vector", "length": 286}),
        ("golden/formats/lat.txt.ark", {"kind": "lattice", "frames": 286}),
        ("golden/formats/clat.txt.ark.gz", {"kind": "lattice", "frames": 286}),
        ("golden/formats/clat.pipe.scp", {"kind": "lattice", "frames": 286}),
        ("golden/formats/lat/mcsc-an233-b.gz", {"kind": "lattice", "frames": 78}),
        ("golden/formats/chain_trans.txt.mdl", {"kind": "transition model", "pdfs": 68}),
        ("../inputs/fst/den.txt", {"kind": "fst", "states": 5, "arcs": 16}),
        ("../inputs/feats/cmvn-global.ark", {"kind": "matrix", "rows": 2, "columns": 6}),
        ("../inputs/feats/crlf.txt", {"kind": "matrix", "rows": 171}),
        ("../inputs/feats/nan.ark", {"not_finite": 1}),
        ("../inputs/ali/posteriors.ark", {"kind": "posterior", "frames": 171}),
    ],
)
def test_info_on_kaldis_files(run, an4, name, expected):
    facts = json.loads(run("info", name, "--json").out)
    assert {key: facts[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("name", "kind"), [("lat.txt", "lattice"), ("num.txt", "fst"), ("ali.txt", "int-vector"), ("HCLG.txt", "fst")]
)
def test_info_tells_text_forms_apart(run, corpus, name, kind):
    assert run("info", name).out.startswith(f"kind: {kind}\n")


def test_info_refuses_what_it_does_not_know(fails, here):
    for data, saying in (b"", "empty"), (bytes(range(200)), "not a file that"), (b"u \0BFM \4\1", "cut short"):
        Path("file").write_bytes(data)
        fails("info", "file", saying=["file", saying])


@pytest.mark.parametrize("name", SUPERVISION)
def test_a_clean_directory_is_valid(run, corpus, name):
    report = json.loads(run("validate", "data", *SUPERVISION[name], "--json").out)
    assert report == {"utterances": 24, "usable": 24, "problems": []}


def test_validate_lists_every_problem_at_once(fails, corpus):
    def edit(path, old, new):
        Path(path).write_text(Path(path).read_text().replace(old, new, 1))

    Path("data/feats/s0-u03").unlink()
    write_matrices("data/feats/s0-u06", {"": [[np.nan] * 5]})
    write_matrices("data/feats/s0-u09", {"": [[1] * 4]})
    edit("data/text", "s0-u12", "stray")
    edit("ali.txt", "s0-u15 ", "s0-u15 99 ")
    edit("ali.txt", "s0-u18 ", "s0-u18 1 ")
    edit("lat.txt", "s0-u21", "gone")
    edit("data/utt2spk", "s1-u01 s1\n", "")
    result = fails("validate", "data", *SUPERVISION["mmi"], "--json", saying="problems found: 9")
    found = {problem["key"]: problem["message"] for problem in json.loads(result.out)["problems"]}
    expected = {"s0-u03": "cannot open", "s0-u06": "NaN", "s0-u09": "4 columns", "s0-u12": "not in text"}
    expected |= {"stray": "not in feats.scp", "s0-u15": "99", "s0-u18": "wrong length", "s0-u21": "no lattice"}
    assert all(part in found[key] for key, part in (expected | {"s1-u01": "not in utt2spk"}).items())
