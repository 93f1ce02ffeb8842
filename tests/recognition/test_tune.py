"""`seqtrain tune`, and the search that a model then holds."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from seqtrain import Recogniser
from seqtrain.model.model_file import load_model, save_model
from seqtrain.model.tuning import Tuning


@pytest.fixture
def copied(trained, here):
    for name in "ce", "ctc", "graph":
        shutil.copytree(trained / name, name)
    return trained / "data"


def errors(run, model, data, *flags):
    run("decode", model, data, "out", *flags)
    return json.loads(run("score", data, "out", "--json").out)["errors"]


def test_bad_weights_are_put_right_and_the_model_keeps_all_else(run, copied):
    before = load_model(Path("ce"))
    save_model(replace(before, outputs=replace(before.outputs, acoustic_scale=0.05)), Path("ce/final.model"))
    untuned = errors(run, "ce", copied, "--graph", "graph")
    result = run("tune", "ce", copied, "--graph", "graph")
    tuned = errors(run, "ce", copied)
    assert tuned < untuned / 2 and f"make {tuned} errors" in result.err
    assert errors(run, "ce", copied, "--graph", "graph") == errors(run, "ce", copied, *result.out.split()) == tuned
    assert errors(run, "ce", copied, "--acoustic-scale", 0.05, "--insertion-penalty", 0) == untuned
    np.testing.assert_array_equal(load_model(Path("ce")).scorer.weights, before.scorer.weights)


def test_lists_are_tried_in_every_combination_and_a_given_weight_stays(run, copied):
    model = Path("ce/final.model").read_bytes()
    flags = "tune", "ce", copied, "--graph", "graph", "--no-store"
    counts = {
        f"--acoustic-scale {scale} --insertion-penalty {penalty}": errors(
            run, "ce", copied, "--graph", "graph", "--acoustic-scale", scale, "--insertion-penalty", penalty
        )
        for scale in (0.01, 0.5)
        for penalty in (40, 0)
    }
    assert run(*flags, "--scales", "0.01,0.5", "--penalties", "40,0").out.strip() == min(counts, key=counts.get)
    assert "--acoustic-scale 0.01 " in run(*flags, "--acoustic-scale", 0.01).out
    assert Path("ce/final.model").read_bytes() == model


def test_a_graph_in_the_models_folder_moves_with_it_and_another_is_missed(run, fails, copied):
    talk = copied / "audio/s0/u000.wav"
    run("tune", "ce", copied, "--graph", "graph", "--scales", 0.5)
    Path("graph").rename("ce/graph")
    fails("transcribe", "ce", talk, saying="graph, which is gone")
    run("tune", "ce", copied, "--graph", "ce/graph", "--scales", 0.5)
    Path("ce").rename("elsewhere")
    assert Recogniser.load("elsewhere").transcribe(talk).text == talk.with_suffix(".txt").read_text()


def test_a_search_with_no_graph_is_tuned_too(run, copied):
    assert run("tune", "ctc", copied, "--blank-penalties", "30").out == "--blank-penalty 30\n"
    assert errors(run, "ctc", copied) == errors(run, "ctc", copied, "--blank-penalty", 30)
    assert errors(run, "ctc", copied) > errors(run, "ctc", copied, "--blank-penalty", 0)


def test_a_name_in_a_model_is_never_taken_for_a_command(fails, copied):
    Path("ce/x; touch ran |").write_text("no model")
    for tuning in Tuning("x; touch ran |"), Tuning("../graph", lm="x; touch ran |"):
        save_model(replace(load_model(Path("ce")), tuning=tuning), Path("ce/final.model"))
        fails("decode", "ce", copied, "out", saying="touch ran")
    assert not Path("ran").exists()
