"""Every command in the tree is run, and whatever it is seen to write is tried with a user's file in that place."""

import contextlib
import os
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.conftest import invoke
from tests.helpers.commands import commands
from tests.helpers.tones import QUICK, write_data

FOREIGN = b"typed by a person\n"
HAS_TRANSFORMERS = bool(find_spec("transformers"))

# How to run each, and one file that it reads. Every flag that makes a further file is given.
USES = {
    "demo": ("out --threads 1", None),
    "build": ("data/audio out --config quick.toml --threads 1", "quick.toml"),
    "tune": ("lfmmi data --graph graph --scales 1 --no-store", None),
    "data import": ("data/audio out", "data/audio/s0/u000.txt"),
    "data split": ("data out other", "data/text"),
    "data subset": ("data out --first 3", "data/text"),
    "data combine": ("data out", "data/text"),
    "features": ("data --out out", "data/text"),
    "lang": ("lexicon.txt out", "lexicon.txt"),
    "tree": ("lfmmi data graph out --min-count 2", "graph/lang.json"),
    "lm": ("data out.arpa", "data/text"),
    "graph": ("graph out --lm lm.arpa --data data", "lm.arpa"),
    "validate": ("data", None),
    "train": ("data out --criterion ctc --config quick.toml --epochs 1 --threads 1", "quick.toml"),
    "evaluate": ("lfmmi data --criterion lfmmi --graph graph", None),
    "report": ("lfmmi --output out.html", "lfmmi/metrics.jsonl"),
    "import-hf": ("checkpoint out.model", "checkpoint/config.json"),
    "import-nnet1": ("final.nnet out.model", "final.nnet"),
    "export": ("lfmmi out.onnx", "lfmmi/final.model"),
    "export-hf": ("imported.model out", "imported.model"),
    "transcribe": (
        "lfmmi data/audio/s0/u000.wav --graph graph --transcript data/audio/s0/u000.txt --out out --data-dir other",
        "data/audio/s0/u000.txt",
    ),
    "decode": ("lfmmi data out --graph graph --lattices --lattice-beam 1", "graph/HCLG.fst"),
    "align": ("lfmmi data graph out", "data/text"),
    "rescore": (
        "ark:decoded/lat.gz out --words graph/words.txt --acoustic-scale 1 --nbest 2 --lm lm.arpa --old-lm lm.arpa",
        "decoded/lat.gz",
    ),
    "score": ("data decoded", None),
    "forward": ("lfmmi data ark,scp:out.ark,out.scp", "data/feats.ark"),
    "derivs": (
        "ark:scores ark:out --criterion mmi --graph graph --text data/text --losses ark,t:losses "
        "--write-alignments ark:ali --write-lattices ark:lat",
        "scores",
    ),
    "gradcheck": ("ark:scores --criterion lfmmi --graph graph --text data/text --utterances 1 --tolerance 9", None),
    "info": ("data", None),
    "copy": ("matrix ark:scores ark:out", "scores"),
    "embed": ("data out.vectors --min-count 1 --epochs 1 --threads 1", "data/text"),
    "neighbours": ("vectors ab", None),
    "topics train": ("data out.topics --topics 2 --min-count 1 --sweeps 2 --threads 1", "data/text"),
    "topics infer": ("topics data ark:out --threads 1", "topics"),
    "topics show": ("topics", None),
}


@pytest.fixture(scope="module")
def prepared(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prepared")
    with contextlib.chdir(folder):
        write_data("data", 16)
        Path("quick.toml").write_text(QUICK)
        Path("final.nnet").write_text("<Nnet> <AffineTransform> 2 1 [ 1\n2 ] [ 0 0 ] </Nnet>")
        for line in (
            "features data",
            "lm data lm.arpa --order 1",
            "lang lexicon.txt graph",
            "graph graph graph --lm lm.arpa --data data",
            "train data lfmmi --criterion lfmmi --graph graph --config quick.toml --epochs 40 --threads 1",
            "decode lfmmi data decoded --graph graph --lattices --lattice-beam 1",
            "forward lfmmi data ark:scores",
            "embed data vectors --min-count 1 --epochs 1 --threads 1",
            "topics train data topics --topics 2 --min-count 1 --sweeps 2 --threads 1",
        ):
            run(*line.split())
        if HAS_TRANSFORMERS:
            from tests.helpers.pretrained import save_tiny

            save_tiny("checkpoint")
            run("import-hf", "checkpoint", "imported.model")
    return folder


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", commands())
def test_a_command_spares_its_inputs_and_a_foreign_file(run, prepared, name, monkeypatch):
    assert name in USES, "add the new command to USES"
    if name.endswith("-hf") and not HAS_TRANSFORMERS:
        pytest.skip("transformers is not installed")
    monkeypatch.chdir(prepared)
    arguments = [*name.split(), *USES[name][0].split()]
    before = contents()
    entries = set(Path().iterdir())

    def tidy():
        for path in set(Path().iterdir()) - entries:
            shutil.rmtree(path) if path.is_dir() else path.unlink()

    def try_with(output, put):
        tidy()
        output.parent.mkdir(parents=True, exist_ok=True)
        put(output)
        kept = output.read_bytes()
        status = invoke(*arguments).status
        after = contents()
        assert before.items() <= after.items(), output
        # A log is added to, since the shell may be writing it too.
        assert any(each.startswith(kept) for path, each in after.items() if path not in before), output
        if status:
            assert after.keys() - before.keys() == {output}, "a refusal leaves nothing behind"

    try:
        run(*arguments)
        outputs = sorted(path for path in contents() if path not in before and path.name != ".lock")
        assert bool(outputs) == (name == "demo" or USES[name][1] is not None)
        assert before.items() <= contents().items()
        if name in ("demo", "build"):  # which take long, and refuse a folder with anything of their own names in it
            outputs = [
                Path("out/data/train/text"),
                *[Path("out/build.json"), Path("out/final.model")] * (name == "build"),
            ]
        else:
            run(*arguments)
            assert name == "export-hf" or not list(Path().rglob("set-aside-*")), "running it again leaves no litter"
        for output in outputs:
            try_with(output, lambda path: path.write_bytes(FOREIGN))
            if read := USES[name][1]:
                try_with(output, lambda path: path.symlink_to(Path(read).absolute()))
                try_with(output, lambda path: os.link(read, path))
    finally:
        tidy()
