"""A model of characters may write its word separator at both ends, and more than once between words."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from seqtrain.decoding.alignment import align
from seqtrain.fsa.graph_sum import graph_occupancy
from seqtrain.graphs.compiler import training_graph
from seqtrain.graphs.lang import load_lang
from seqtrain.model.model_file import load_model
from seqtrain.recognition.word_aligner import WordAligner, Written
from seqtrain.search.opening import open_search
from seqtrain.search.options import SearchOptions
from tests.helpers.paths import STORED
from tests.helpers.runs import table
from tests.helpers.synthetic import write_matrices

COLUMNS = "_ abcd"  # of the stored model; _ is blank
FRAMES = ["a b", "_a b _", " a_ b", "_ _ a _ __ b_ _ _", "a  b  ", "_a _ b"]


def scores_of(frames):
    return np.float32([[0 if char == column else -30 for column in COLUMNS] for char in frames])


@pytest.fixture
def release(here):
    shutil.copytree(STORED / "release-4ccdf13", here, dirs_exist_ok=True)


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_a_graph_invents_no_word_for_a_separator(run, release, is_rebuilt):
    if is_rebuilt:
        run("graph", "graph-chars", "graph-chars", "--lm", "lm.arpa")
    keys = list(table("data/text"))
    write_matrices("scores", {key: scores_of(FRAMES[i % len(FRAMES)]) for i, key in enumerate(keys)})
    run("decode", "finished/chars.model", "data", "out", "--graph", "graph-chars", "--scores", "ark:scores")
    assert table("out/text") == {key: ["a", "b"] for key in keys}


@pytest.mark.parametrize("frames", FRAMES)
def test_the_aligners_take_each_frame_as_it_is(release, frames):
    lang = load_lang(Path("graph-chars"))
    pdfs = lang.topology.pdf_of_id
    scores = scores_of(frames)
    graph = training_graph(lang, ["a", "b"])
    found = align(graph, pdfs, np.isin(lang.topology.phone_of_id, lang.pauses), scores, 1.0)
    assert "".join(COLUMNS[pdf] for pdf in pdfs[found.ids]) == frames

    by_pdf = replace(graph, label=pdfs[graph.label] + 1)
    assert graph_occupancy(by_pdf, scores)[0] == pytest.approx(0, abs=1e-6)  # one path, counted once

    model = load_model(Path("finished/chars.model"))
    words = WordAligner(model, lang, "graph-chars", 1.0).match([Written("a"), Written("b")], scores).words.values()
    assert [(each.start, each.confidence) for each in words] == [(frames.index("a"), 1), (frames.index("b"), 1)]
    timed = open_search(model, SearchOptions("graph-chars")).timed([scores])
    assert [each[:2] for each in timed] == [("a", frames.index("a")), ("b", frames.index("b"))]
