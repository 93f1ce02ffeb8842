"""Round trips, damage, and agreement with Kaldi's own files and programs."""

import gzip
import struct
import subprocess
import sys
import tracemalloc
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest

from seqtrain import Skip
from seqtrain.fsa.lattice_sum import sum_paths
from seqtrain.kaldi.fsts import FST, to_graph
from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.matrices import COMPRESSED_MATRIX, MATRIX, VECTOR
from seqtrain.kaldi.nnet1 import parse_nnet1
from seqtrain.kaldi.sequences import FLOAT, INT_VECTOR, POSTERIOR
from seqtrain.kaldi.source import Source
from seqtrain.kaldi.tables import Table, archive_entries, read_table
from seqtrain.kaldi.transitions import parse_transition_model, read_transition_model
from seqtrain.kaldi.writing import write_table
from seqtrain.util.errors import InputError
from tests.helpers.synthetic import assert_same, floats, matrices, random_lattice, stored_posteriors, write_matrices


@pytest.mark.parametrize("method", [2, 3, 5])
def test_compressed_matrices_of_any_shape_read_as_in_kaldi(run, kaldi, here, method):
    rng = np.random.default_rng(0)
    sizes = [(1, 1), (9, 16), (16, 17), (33, 40), (100, 13)]
    Path("x").write_text(
        "".join(
            f"u{n} [\n" + "\n".join(" ".join(map(str, row)) for row in rng.normal(0, 9, (n, d))) + " ]\n"
            for n, d in sizes
        )
    )
    kaldi(f"copy-feats --compress=true --compression-method={method} ark:x ark:small; copy-feats ark:small ark:plain")
    assert_same(matrices("small"), matrices("plain"), 1e-5)


def stream(data, block=1 << 20):
    """Like a pipe: of unknown size, and giving no more than `block` bytes at a time."""
    read = BytesIO(data).read
    return Source(lambda count: read(min(count, block)))


def random_fst(rng):
    arcs = (
        f"{i} {rng.integers(6)} {rng.integers(9)} {rng.integers(9)} {rng.normal()}\n" for i in rng.integers(0, 6, 9)
    )
    return FST.read(stream(f"{''.join(arcs)}5\n2 1.5\n".encode()))


def reals(rng, *shape):
    return (rng.normal(size=shape) * 10.0 ** rng.integers(-20, 20, shape)).astype(np.float32)


KINDS = {
    "matrix": (MATRIX, lambda rng: reals(rng, *rng.integers(1, 12, 2))),
    "vector": (VECTOR, lambda rng: reals(rng, rng.integers(0, 12))),
    "int-vector": (INT_VECTOR, lambda rng: rng.integers(-(2**31), 2**31, rng.integers(0, 12), np.int32)),
    "float": (FLOAT, lambda rng: float(reals(rng, 1)[0])),
    "posterior": (POSTERIOR, lambda rng: [list(enumerate(reals(rng, n).tolist())) for n in rng.integers(0, 4, 5)]),
    "lattice": (LATTICE, lambda rng: LATTICE.read(stream(random_lattice(rng, 9)[0].encode()))),
    "fst": (FST, random_fst),
}


def random_table(kind, path, count=8):
    codec, make = KINDS[kind]
    rng = np.random.default_rng(0)
    values = {f"kéy{i}": make(rng) for i in range(count)}
    with write_table(path, codec) as write:
        for key, value in values.items():
            write(key, value)
    return codec, values


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("wspecifier", "rspecifier"),
    [
        ("ark:a", "ark:a"),
        ("ark,t:a", "ark:a"),
        ("ark,scp:a,s", "scp:s"),
        ("ark,t,scp:a,s", "scp,s,cs:s"),
        ("ark:a.gz", "ark:gunzip -c a.gz |"),
        ("ark,t,f:| gzip > a.gz", "ark,bg:a.gz"),
    ],
)
def test_round_trip_in_order_and_by_key(here, kind, wspecifier, rspecifier):
    codec, values = random_table(kind, wspecifier)
    expected = {key: codec.to_binary(value) for key, value in values.items()}
    assert [(key, codec.to_binary(value)) for key, value in read_table(rspecifier, codec)] == list(expected.items())
    table = Table(rspecifier, codec)
    assert {key: codec.to_binary(table.get(key)) for key in reversed(values)} == expected


@pytest.mark.parametrize("kind", KINDS)
def test_text_as_editors_save_it_and_bytes_that_trickle_in(here, kind):
    codec, values = random_table(kind, "ark,t:text")
    random_table(kind, "ark:binary")
    text = Path("text").read_bytes()
    expected = [(key, codec.to_binary(value)) for key, value in values.items()]
    windows = b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n") + b"\r\n"
    for data in Path("binary").read_bytes(), windows, text.replace(b" ", b"\t"), text.rstrip(b"\n"), b"\n" + text:
        assert [(key, codec.to_binary(value)) for key, value in archive_entries(stream(data, 3), codec)] == expected


def damaged_copies(data, count=400):
    rng = np.random.default_rng(0)
    yield from (data[:length] for length in rng.integers(0, len(data), count // 4))
    for _ in range(count):
        copy = bytearray(data)
        place = rng.integers(min(len(data), rng.choice([150, 1 << 30])))
        extreme = struct.pack("<i", rng.choice([-1, 0, 2**31 - 1, -(2**31), 1 << 24]))
        patch = extreme if rng.random() < 0.5 else rng.bytes(rng.integers(1, 3))
        copy[place : place + len(patch)] = patch
        yield bytes(copy)


def assert_survives_damage(data, read, count=400):
    """Each copy gives an InputError or a result, within bounded memory."""
    read(stream(data))
    refused = 0
    tracemalloc.start()
    try:
        for copy in damaged_copies(data, count):
            try:
                read(stream(copy))
            except InputError:
                refused += 1
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
    assert refused > count // 8


def using(codec):
    def read(source):
        for _, value in archive_entries(source, codec):
            codec.to_text(value)
            if codec is FST:
                to_graph(value)
            elif codec is LATTICE and not isinstance(lattice := to_lattice(value), Skip):
                assert len(sum_paths(lattice, lattice.graph_score).posterior) == len(lattice.source)
                assert (lattice.frame < lattice.num_frames).all()

    return read


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", ["ark", "ark,t"])
def test_damaged_tables(here, kind, form):
    codec, _ = random_table(kind, f"{form}:a", 3)
    assert_survives_damage(Path("a").read_bytes(), using(codec))


@pytest.mark.parametrize("rows", [4, 30])
def test_compressed_matrices(rows):
    matrix = np.random.default_rng(0).normal(size=(rows, 6)).astype(np.float32)
    data = COMPRESSED_MATRIX.to_binary(matrix)
    np.testing.assert_allclose(MATRIX.read(stream(data)), matrix, atol=0.03)
    assert_survives_damage(b"key " + data, using(MATRIX))


@pytest.mark.parametrize(
    ("path", "read"),
    [
        ("../inputs/fst/den-const.fst", lambda source: to_graph(FST.read(source))),
        ("../inputs/lat/non-compact.ark", using(LATTICE)),
        ("../inputs/model/chain.trans_mdl", parse_transition_model),
        ("golden/formats/chain_trans.txt.mdl", parse_transition_model),
        ("golden/formats/gmm_trans.bin.mdl", parse_transition_model),
        ("exp/dnn/final.feature_transform", lambda source: list(parse_nnet1(source))),
        ("exp/dnn/final.nnet", lambda source: list(parse_nnet1(source))),
    ],
)
def test_damaged_files_of_kaldis_making(an4, path, read):
    assert_survives_damage(Path(path).read_bytes(), read, 120)


def test_damaged_gzip(here):
    _, values = random_table("matrix", "ark:a.gz")
    for copy in damaged_copies(Path("a.gz").read_bytes(), 100):
        Path("b.gz").write_bytes(copy)
        with suppress(InputError):
            assert_same(matrices("b.gz"), values if copy else {})


def test_a_size_past_the_file_or_the_limit_is_refused(fails, here):
    for size, saying in (30_000, "cut short"), (2**31 - 1, "the limit is"):
        Path("a").write_bytes(b"key \0BFM " + struct.pack("<bibi", 4, size, 4, size))
        fails("copy", "matrix", "ark:a", "ark:b", saying=["a: key", saying])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("0 1 0 0,0,1\n1 0 0 0,0,\n1\n", "cycle"),
        ("0 1 0 0,0,1\n0 1 0 0,0,1_2\n1\n", "differ in length"),
        ("0 1 0 nan,0,1\n1\n", "NaN"),
        ("0 1 0 0,0,1\n2\n", "no path"),
        ("0 1 0 Infinity,0,1\n1\n", "no path"),
    ],
)
def test_malformed_lattices_are_skips(text, reason):
    assert reason in str(to_lattice(LATTICE.read(stream(text.encode()))))


def test_job_archives_are_one_table(run, fails, here):
    for job in 10, 2, 1:
        Path(f"ali.{job}.gz").write_bytes(gzip.compress(f"u{job} {job} 7".encode()))
    assert run("copy", "int-vector", "ark:ali.*.gz", "ark,t:-").out == "u1 1 7 \nu2 2 7 \nu10 10 7 \n"
    table = Table("ark:ali.*.gz", INT_VECTOR)
    assert [table.get(key).tolist() for key in ("u10", "u1", "u2")] == [[10, 7], [1, 7], [2, 7]]
    Path("ali.3.gz").write_bytes(gzip.compress(b"u1 5\n"))
    fails("copy", "int-vector", "ark:ali.*.gz", "ark:out", saying="ali.3.gz: duplicate key u1")
    fails("copy", "int-vector", "ark:lat.*.gz", "ark:out", saying="no file matches")


def test_pipes_fail_loudly_and_can_be_refused(run, fails, here):
    write_matrices("a", {"u": [[1]]})
    Path("s").write_text("u touch ran; echo [ 1 ] |\n")
    Path("out").write_text("precious")
    fails("copy", "matrix", "ark:cat a; exit 3 |", "ark:out", saying="status 3")
    fails("copy", "matrix", "ark:head -c 4 a; exit 4 |", "ark:out", saying="status 4")
    fails("copy", "matrix", "ark:a", "ark:| cat > /dev/null; exit 5", saying="status 5")
    for refused in (
        ("scp:s", "ark:out"),
        ("scp,p:s", "ark:out"),
        ("ark:touch ran |", "ark:out"),
        ("ark:a", "ark:| touch ran"),
    ):
        fails("copy", "matrix", *refused, "--no-pipes", saying="--no-pipes")
        fails("--no-pipes", "copy", "matrix", *refused, saying="--no-pipes")
    assert sorted(path.name for path in here.iterdir()) == ["a", "out", "s"]
    assert Path("out").read_text() == "precious"
    assert run("copy", "matrix", "scp:s", "ark,t:-", "--allow-commands").out == "u  [\n  1 ]\n"


def test_derivs_answers_each_utterance_before_the_next_is_sent(here):
    Path("ali").write_text("a 0\nb 1\n")
    command = [
        sys.executable,
        "-m",
        "seqtrain",
        "derivs",
        "ark:-",
        "ark:-",
        "--criterion",
        "ce",
        "--alignments",
        "ark:ali",
    ]
    with subprocess.Popen(["timeout", "60", *command], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        answers = archive_entries(Source(process.stdout.read1), MATRIX)
        for key, expected in ("a", [[-0.5, 0.5]]), ("b", [[0.5, -0.5]]):
            process.stdin.write(f"{key} ".encode() + MATRIX.to_binary(np.zeros((1, 2), np.float32)))
            process.stdin.flush()
            found, grad = next(answers)
            assert (found, grad.tolist()) == (key, expected)
    assert process.returncode == 0


@pytest.mark.parametrize(
    "name",
    [f"ark:{form}.{mode}.ark{zipped}" for form in ("clat", "lat") for mode in ("bin", "txt") for zipped in ("", ".gz")]
    + ["scp:clat.bin.scp", "scp:lat.bin.scp", "scp:clat.pipe.scp"],
)
def test_every_form_of_kaldis_lattices(an4, name):
    totals, posteriors = stored_posteriors(name.replace(":", ":golden/formats/"), 465)
    assert_same(totals, floats("golden/formats/stored_loglike.txt"), 5e-4)
    assert_same(posteriors, stored_posteriors("golden/formats/clat.bin.ark", 465)[1], 5e-4)


@pytest.mark.parametrize(("kind", "name"), [("int-vector", "ali"), ("posterior", "post")])
def test_kaldis_alignments_and_posteriors(run, an4, tmp_path, kind, name):
    binary, text = (f"golden/formats/{name}.{mode}.ark" for mode in ("bin", "txt"))
    run("copy", kind, f"ark:{binary}", f"ark:{tmp_path}/copy")
    assert (tmp_path / "copy").read_bytes() == Path(binary).read_bytes()
    for ours, kaldis in zip(
        *(run("copy", kind, f"ark:{each}", "ark,t:-").out.split() for each in (binary, text)), strict=True
    ):
        assert ours == kaldis or float(ours) == pytest.approx(float(kaldis), rel=1e-6)


@pytest.mark.parametrize(
    ("name", "table"), [("gmm", "golden/tid_table.txt"), ("chain", "golden/formats/chain_tid_table.txt")]
)
@pytest.mark.parametrize("mode", ["bin", "txt"])
def test_both_kinds_of_transition_model(an4, name, table, mode):
    model = read_transition_model(f"golden/formats/{name}_trans.{mode}.mdl")
    found = np.column_stack([model.pdf, model.phone, model.is_self_loop])[1:]
    np.testing.assert_array_equal(found, np.loadtxt(table, int, usecols=(1, 2, 4)))


PROGRAMS = {
    "matrix": "copy-feats",
    "vector": "copy-vector",
    "int-vector": "copy-int-vector",
    "posterior": "copy-post",
    "lattice": "lattice-copy",
    "fst": "fstcopy",
}


@pytest.mark.parametrize("kind", PROGRAMS)
@pytest.mark.parametrize("form", ["ark,scp", "ark,t,scp"])
def test_kaldi_reads_back_what_we_write(kaldi, here, kind, form):
    codec, values = random_table(kind, f"{form}:a,s")
    for rspecifier in "ark:a", "scp:s":
        kaldi(f"{PROGRAMS[kind]} {rspecifier} ark:back")
        found = {key: codec.to_text(value) for key, value in read_table("back", codec)}
        assert found == {key: codec.to_text(value) for key, value in values.items()}


def test_kaldi_and_we_decode_each_others_compression(run, kaldi, here):
    rng = np.random.default_rng(0)
    write_matrices("plain", {"long": rng.normal(size=(40, 3)), "short": rng.normal(size=(2, 3)), "last": [[1]]})
    run("copy", "matrix", "ark:plain", "ark:ours", "--compress")
    for method in range(1, 8):
        kaldi(f"copy-feats --compress=true --compression-method={method} ark:plain ark:kaldi{method}")
    for name in "ours", *(f"kaldi{method}" for method in range(1, 8)):
        kaldi(f"copy-feats ark:{name} ark:decoded")
        assert_same(matrices(name), matrices("decoded"), 1e-5)


@pytest.mark.parametrize(
    "conversion", ["cat", "fstconvert --fst_type=const", "fstconvert --fst_align --fst_type=const"]
)
def test_openfst_files_with_symbols_and_alignment(run, kaldi, here, conversion):
    Path("symbols").write_text("<eps> 0\na 1\nbb 2\n")
    Path("text").write_text("0 1 a bb 0.5\n1 1 bb <eps>\n1 2\n")
    symbols = "--isymbols=symbols --osymbols=symbols --keep_isymbols --keep_osymbols"
    kaldi(f"fstcompile {symbols} text | {conversion} > theirs")
    run("copy", "fst", "theirs", "ours")
    assert kaldi("fstprint ours") == "0\t1\t1\t2\t0.5\n1\t1\t2\t0\n1\t2\n"


def test_blank_lines_in_a_text_graph_of_its_own_mean_nothing(run, fails, here):
    Path("graph").write_bytes(b"\r\n\r\n0 1 2 3\r\n \r\n1 0.5\r\n\r\n")
    assert run("copy", "fst", "graph", "-", "--text").out == "0\t1\t2\t3\n1\t0.5\n"
    Path("archive").write_text("key\n0 1 2 3\n1\n\n")
    fails("copy", "fst", "archive", "-", saying=["archive", "key"])


@pytest.mark.parametrize("form", ["{}", "cat {} |"])
def test_a_whole_input_past_the_limit_is_refused_and_never_cut(fails, here, monkeypatch, form):
    monkeypatch.setattr("seqtrain.kaldi.source.MAX_OBJECT_BYTES", 100)
    Path("text").write_text("".join(f"key{number} word\n" for number in range(20)))
    fails("score", form.format("text"), "text", saying=["text", "longer than the limit of 100 bytes"])
