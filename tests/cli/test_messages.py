"""Repeated warnings, and advice that can be followed."""

import ast
import re
from pathlib import Path

import pytest

from tests.helpers.commands import commands, flags_of
from tests.helpers.paths import ROOT

SUPERVISED = "train", "evaluate", "validate", "derivs", "gradcheck"
RUN_A_MODEL = "train", "evaluate", "forward", "decode", "align", "transcribe"

# These read the flags of sox, flac, ffmpeg and Kaldi.
OTHER_PROGRAMS = "features/conversions.py", "kaldi/nnet1_options.py"

# These log whole commands, which test_build.py runs.
LOG_COMMANDS = "tasks/build/plan", "tasks/build/first_model", "tasks/build/from_scratch"

# The commands in which a module's messages can come up, by the start of its path. The first match counts.
COMMANDS_BY_MODULE = {
    "corpora/transcript_files": ["data import", "build", "transcribe"],
    "corpora/": ["data import", "build"],
    "criteria/": SUPERVISED,
    "inputs/waveform_reader": ["train"],
    "inputs/": SUPERVISED,
    "supervision/": SUPERVISED,
    "search/": ["decode", "transcribe"],
    "decoding/lm_swap": ["rescore"],
    "decoding/": ["decode", "align"],
    "engines/torch_engine": ["train"],
    "scorers/pretrained/frozen_layers": ["train"],
    "scorers/": RUN_A_MODEL,
    "engines/": RUN_A_MODEL,
    "features/losses": ["data import", "features", "train"],
    "features/": ["features"],
    "graphs/espeak": ["lang", "build"],
    "graphs/tree": ["tree"],
    "graphs/units": SUPERVISED,
    "graphs/word_pieces": SUPERVISED,
    "kaldi/commands": [*SUPERVISED, *RUN_A_MODEL, "features", "copy", "info", "score"],
    "kaldi/transcripts": ["lm"],
    "runtime/device": RUN_A_MODEL,
    "runtime/job": ["forward", "decode", "align", "derivs"],
    **{f"tasks/{name}": [name] for name in ("align", "copy", "decode", "derivs", "features", "report", "score")},
    "tasks/build/": ["build"],
    "tasks/demo": ["build"],
    "tasks/tune": ["tune"],
    "tasks/data": ["data import"],
    "tasks/hugging_face": ["train"],
    "tasks/transcribe": ["transcribe"],
    "tasks/adapted_scoring": ["decode"],
    "recognition/adaptation": ["decode", "transcribe"],
    "recognition/": ["transcribe"],
    "tasks/graph": ["graph"],
    "tasks/import_nnet1": ["import-nnet1"],
    "tasks/lang": ["lang"],
    "tasks/lm": ["lm"],
    "tasks/train": ["train"],
    "text/corpus": ["embed", "topics train"],
    "text/glove": ["embed"],
    "training/request": ["train"],
    "training/settings_file": SUPERVISED,
    "training/": ["train"],
}


def test_a_repeated_warning_shows_a_few_cases_and_a_count(run, corpus):
    Path("lexicon.txt").write_text(Path("lexicon.txt").read_text() + "<unk> SPN\n")
    run("lang", "lexicon.txt", "lang", "--unknown", "<unk>")
    text = Path("data/text").read_text()
    Path("data/text").write_text(text.replace("\n", " zebra\n"))
    log = run("graph", "lang", "graph", "--data", "data").err
    assert len(re.findall(r"^warning: \S+: <unk> stands for zebra", log, re.MULTILINE)) == 5
    assert "19 more like" in log and "all 24 warnings are in graph/graph.warnings" in log
    assert Path("graph/graph.warnings").read_text().count("stands for zebra") == 24

    Path("data/text").write_text(text)
    run("graph", "lang", "graph", "--data", "data")
    assert not Path("graph/graph.warnings").exists()


def test_a_command_with_no_folder_leaves_its_list_in_a_temporary_file(fails, corpus, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(corpus))
    Path("labels.txt").write_text("s0-u00 1\n")
    log = fails(
        "derivs", "ark:scores.ark", "ark:out", "--criterion", "ctc", "--labels", "labels.txt", saying="skips"
    ).err
    assert Path(re.search(r"warnings are in (.*)", log)[1]).read_text().count("skipping") == 23


@pytest.mark.parametrize(
    ("start", "advice"),
    [
        (b"\0B<Nnet> <AffineTransform> ", "`seqtrain import-nnet1` converts"),
        (b"\0B<TransitionModel> </TransitionModel> <Nnet3> ", "nnet3 model, which cannot be imported"),
        (b"<Nnet3> input-node", "nnet3 model, which cannot be imported"),
        (b"<TransitionModel> </TransitionModel> <DIMENSION> 39 <DiagGMM> ", "GMM model, which cannot be imported"),
    ],
)
def test_only_an_nnet1_model_is_sent_to_import_nnet1(fails, corpus, start, advice):
    Path("final.mdl").write_bytes(start)
    assert ("import-nnet1" in fails("decode", "final.mdl", "data", "out", saying=advice).err) == ("nnet1" in advice)
    if "nnet1" not in advice:
        fails("import-nnet1", "final.mdl", "model", saying=advice)


def messages(path):
    """Every string of a module but its docstrings, with a blank for what an f-string fills in."""
    tree = ast.parse(path.read_text())
    passed_over = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Expr)}
    for node in ast.walk(tree):
        if isinstance(node, ast.JoinedStr):
            passed_over |= set(map(id, node.values))
            yield "".join(part.value if isinstance(part, ast.Constant) else "_" for part in node.values)
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and id(node) not in passed_over:
            yield node.value


def test_every_flag_that_a_message_names_exists_on_its_command():
    """A message may name another command's flag as `COMMAND --flag`, in backticks."""
    flags = {name: flags_of(command) for name, command in commands().items()}
    wrong = []
    for path in sorted((ROOT / "seqtrain").rglob("*.py")):
        module = str(path.relative_to(ROOT / "seqtrain"))
        own = next((names for start, names in COMMANDS_BY_MODULE.items() if module.startswith(start)), None)
        for message in messages(path) if not module.startswith(("cli/", *LOG_COMMANDS, *OTHER_PROGRAMS)) else ():
            for named, flag in re.findall(
                r"(?:`(?:seqtrain )?((?:data )?[a-z][a-z0-9-]*) [^`]*?)?(?<![\w-])(--[a-z][a-z0-9-]*)", message
            ):
                users = [named] if named else own or ["a command that COMMANDS_BY_MODULE should list"]
                wrong += [(module, flag, each) for each in users if flag not in flags.get(each, ())]
    wrong = [each for each in wrong if each[2] != "srun"]
    assert not wrong, "\n".join(map(str, wrong))
