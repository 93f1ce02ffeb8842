"""`decode --adapt`."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.tables import read_table
from tests.graphs.test_graphs import flat_start
from tests.helpers.runs import table
from tests.helpers.synthetic import matrices, write_matrices


def best_scores(run, folder, *options, data="data"):
    run("decode", "exp", data, folder, "--graph", "graph", "--lattices", "--lattice-beam", 0.01, *options)
    (lattices,) = Path(folder).glob("lat*.gz")
    return {key: to_lattice(arcs).acoustic_score.sum() for key, arcs in read_table(f"ark:{lattices}", LATTICE)}


def test_each_speaker_gets_a_model_of_its_own_however_the_work_is_shared(run, corpus):
    flat_start(run, ("chain", "monophone"))
    model = Path("exp/final.model").read_bytes()
    plain = best_scores(run, "plain")
    adapted = best_scores(run, "adapted", "--adapt", "--threads", 1)
    assert list(adapted) == list(plain)
    assert all(adapted[key] != plain[key] for key in plain)
    assert table("adapted/text") == table("plain/text")
    assert Path("exp/final.model").read_bytes() == model

    # The second job starts in the middle of the second speaker, and never meets the first.
    second_half = best_scores(run, "job", "--adapt", "--threads", 1, "--job", "2/2")
    assert list(second_half) == list(adapted)[12:]
    assert list(second_half.values()) == pytest.approx(list(adapted.values())[12:], rel=1e-4)


def test_adaptation_reads_no_transcript_and_skips_what_is_unusable(run, corpus):
    flat_start(run, ("chain", "monophone"))
    expected = table("data/text")
    Path("data/text").unlink()
    write_matrices("data/feats/s1-u01", {"": matrices("scp:data/feats.scp")["s1-u01"] * np.nan})
    Path("data/utt2spk").write_text(Path("data/utt2spk").read_text().replace("s2-u02 s2\n", ""))
    log = run("decode", "exp", "data", "out", "--graph", "graph", "--adapt", "--acoustic-scale", 2).err
    assert log.count("skipping s1-u01") == log.count("skipping s2-u02") == 1
    assert "22 utterances done, 2 skipped" in log
    assert sum(words != expected[key] for key, words in table("out/text").items()) <= 3


def test_what_cannot_be_adapted_is_refused(run, fails, corpus):
    run("lm", "data", "lm.arpa", "--order", 1)
    run("lang", "lexicon.txt", "lang")
    run("graph", "lang", "graph", "--lm", "lm.arpa", "--data", "data")
    graphs = "--den-graph", "graph/den.fst", "--num-graphs", "ark:graph/num.fsts"
    run("train", "data", "exp", "--criterion", "lfmmi", *graphs, "--transition-model", "graph/trans.mdl", "--epochs", 1)
    adapt = "decode", "exp", "data", "out", "--adapt", "--graph", "graph"
    fails(*adapt[:-2], saying="--adapt needs --graph")
    fails(*adapt, "--precision", "int8", saying="cannot learn in int8")
    Path("data/utt2spk").rename("utt2spk")
    fails(*adapt, saying="has no utt2spk")
    Path("utt2spk").rename("data/utt2spk")
    Path("graph/den.fst").unlink()
    fails(*adapt, saying="--adapt needs graph/den.fst")

    run("train", "data", "exp", "--criterion", "ctc", "--units", "word", "--epochs", 1, "--restart")
    shutil.rmtree("graph")
    run("lang", "lexicon.txt", "graph", "--model", "exp")
    run("graph", "graph", "graph", "--lm", "lm.arpa")
    fails(*adapt, saying="needs an LF-MMI model")
    assert not Path("out/text").exists()
