"""Lattices on the fly, against every path of a tiny language, and against the stored-lattice criteria."""

import re
from pathlib import Path

import numpy as np
import pytest

from seqtrain.kaldi.lattices import LATTICE, to_lattice
from seqtrain.kaldi.sequences import INT_VECTOR
from seqtrain.kaldi.tables import read_table
from tests.helpers.languages import every_path, plain_distance, write_language
from tests.helpers.synthetic import assert_same, floats, matrices, write_matrices

TEXT = {"u1": "a bee", "u2": "ab", "u3": "b a", "u4": ""}
FRAMES = 4
SCALE = 0.7
FRESH = "--graph", "lang", "--text", "text", "--acoustic-scale", SCALE
UNPRUNED = "--beam", 1000, "--lattice-beam", 1000


def write_scores(lang, lengths, spread=1.0):
    rng = np.random.default_rng(0)
    columns = lang.topology.pdf_of_id.max() + 1
    write_matrices("scores", {key: rng.normal(0, spread, (frames, columns)) for key, frames in lengths.items()})
    return matrices("scores")


def derive(run, criterion, *options):
    log = run("derivs", "scores", "ark:grads", "--losses", "ark:losses", "--criterion", criterion, *options).err
    return floats("losses"), matrices("grads"), log


@pytest.mark.parametrize("topology", ["chain", "ctc"])
@pytest.mark.parametrize(("criterion", "lm_scale"), [("mmi", 1), ("smbr", 1), ("mpfe", 0.5), ("mmi", 0)])
def test_with_no_pruning_a_criterion_sums_over_every_path(run, here, topology, criterion, lm_scale):
    lang = write_language(run, topology, TEXT)
    scores = write_scores(lang, dict.fromkeys(TEXT, FRAMES))
    losses, grads, log = derive(run, criterion, *FRESH, *UNPRUNED, "--lm-scale", lm_scale)

    sentences, ids, graph_scores = zip(*every_path(lang, FRAMES), strict=True)
    pdfs = lang.topology.pdf_of_id[np.array(ids)]
    phones = lang.topology.phone_of_id[np.array(ids)]
    is_pause = np.isin(phones, lang.pauses)
    for key, x in scores.items():
        visits = np.eye(x.shape[1])[pdfs]
        acoustic = SCALE * (visits * x).sum((1, 2))
        says_it = [words == tuple(TEXT[key].split()) for words in sentences]
        reference = np.argmax(np.where(says_it, acoustic + graph_scores, -np.inf))
        totals = acoustic + lm_scale * np.array(graph_scores)
        posterior = np.exp(totals - np.logaddexp.reduce(totals))
        if criterion == "mmi":
            loss = np.logaddexp.reduce(totals) - acoustic[reference]
            grad = np.tensordot(posterior, visits, 1) - visits[reference]
        else:
            compared = pdfs if criterion == "smbr" else phones
            errors = ((compared != compared[reference]) & ~(is_pause & is_pause[reference])).sum(1)
            loss = posterior @ errors
            grad = np.tensordot(posterior * (errors - loss), visits, 1)
        assert losses[key] == pytest.approx(loss, abs=1e-4)
        np.testing.assert_allclose(grads[key], SCALE * grad, atol=1e-5)
    assert criterion != "mmi" or "dropped frames 0 " in log


@pytest.mark.parametrize("topology", ["chain", "ctc"])
def test_the_log_has_the_errors_of_the_best_path(run, here, topology):
    lang = write_language(run, topology, TEXT | {"u5": "b"})  # so that no two words tie
    scores = write_scores(lang, dict.fromkeys(TEXT, FRAMES), spread=4)
    paths = every_path(lang, FRAMES)
    errors = 0
    for key, x in scores.items():
        best = max(paths, key=lambda path: SCALE * x[range(FRAMES), lang.topology.pdf_of_id[path[1]]].sum() + path[2])
        errors += plain_distance(best[0], tuple(TEXT[key].split()))
    _, _, log = derive(run, "smbr", *FRESH, *UNPRUNED)
    assert errors and f"best path word errors {errors / 5:.2%}" in log
    assert re.search(r"expected frame errors 0\.\d+.*lattice depth \d", log)


@pytest.mark.parametrize("topology", ["chain", "hmm", "ctc"])
@pytest.mark.parametrize("lm", [(), ("--graph-lm",)])
@pytest.mark.parametrize("criterion", ["mmi", "smbr"])
def test_it_equals_the_stored_criterion_on_the_lattices_that_it_made(run, here, topology, lm, criterion):
    """The beams are so narrow, and the scores so far from the words, that the search loses every reference."""
    text = {"u1": "a bee ab a a", "u2": "ab ab b", "u3": "b a"}
    lang = write_language(run, topology, text, order=3)
    write_scores(lang, {"u1": 40, "u2": 300, "u3": 25}, spread=4)
    shared = "--acoustic-scale", SCALE, "--lm-scale", 0.8
    search = "--graph", "graph", "--text", "text", "--beam", 3, "--lattice-beam", 2, *lm
    written = "--write-alignments", "ark:ali", "--write-lattices", "ark:lat"
    losses, grads, _ = derive(run, criterion, *shared, *search, *written)

    stored = "--alignments", "ark:ali", "--lattices", "ark:lat", "--transition-model", "lang/trans.mdl"
    expected = derive(run, criterion, *shared, *stored, "--silence-phones", ":".join(map(str, lang.pauses)))
    assert_same(losses, expected[0], 1e-4)
    assert_same(grads, expected[1], 1e-6)
    assert all(np.abs(each).max() > 0 for each in grads.values())

    alignments = dict(read_table("ark:ali", INT_VECTOR))
    for key, arcs in read_table("ark:lat", LATTICE):
        words = [lang.word_ids[word] for word in text[key].split()]
        assert has_path(to_lattice(arcs), alignments[key], words)


def has_path(lattice, ids, words):
    reached = {(0, 0)}  # a state, and the words so far
    for a in range(len(lattice.source)):
        labels = slice(*lattice.first_label[a : a + 2])
        if (lattice.label[labels] == ids[lattice.frame[labels]]).all():
            for said in range(len(words) + 1):
                if (lattice.source[a], said) in reached and lattice.word[a] in (0, *words[said : said + 1]):
                    reached.add((lattice.target[a], said + bool(lattice.word[a])))
    return (lattice.num_states - 1, len(words)) in reached


@pytest.mark.parametrize("criterion", ["mmi", "smbr", "mpfe", "mwer", "smbr,ce=0.2"])
def test_with_its_search_held_fixed_the_gradient_is_that_of_the_loss(run, here, criterion):
    lang = write_language(run, "chain", TEXT)
    write_scores(lang, dict.fromkeys(TEXT, 30))
    assert run("gradcheck", "scores", "--criterion", criterion, *FRESH, "--lattice-beam", 3).out.count(" ok") == 4


def test_it_says_so_when_only_homophones_rival_the_transcripts(run, here):
    lang = write_language(run, "ctc", {"u1": "bee", "u2": "b", "u3": "a"})
    write_matrices("scores", {key: 50 * np.eye(3)[[0, unit, 0]] for key, unit in [("u1", 2), ("u2", 2), ("u3", 1)]})
    assert "3 of 3 utterances have no rival" in derive(run, "smbr", *FRESH)[2]
    write_scores(lang, dict.fromkeys(["u1", "u2", "u3"], 5))
    assert "have no rival" not in derive(run, "smbr", *FRESH)[2]


def test_an_unusable_transcript_is_skipped_and_named(run, here):
    lang = write_language(run, "chain", {"u1": "a b", "u2": "a", "u3": "b"})
    Path("text").write_text("u1 a b\nu2 a\nu3 b\nu4 a\nu5 b\nodd zebra\nlong a b a b\nrare ab\n")
    write_scores(lang, dict.fromkeys(["u1", "u2", "u3", "u4", "u5", "odd", "long", "rare", "silent"], 3))
    losses, _, log = derive(run, "mmi", "--graph", "graph", "--text", "text", "--graph-lm")
    assert list(losses) == ["u1", "u2", "u3", "u4", "u5"]
    for skip in "odd: word not in the lexicon", "long: too few", "rare: word not in the graph", "silent: no transcript":
        assert skip in log


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        (("mmi",), "needs --graph, or else --alignments and --lattices"),
        (("mmi", "--graph", "lang"), "give --text"),
        (("mmi", "--graph", "graph/HCLG.fst", "--text", "text"), "expected a folder with a lang.json"),
        (("mmi", *FRESH, "--lattices", "ark:lat"), "give either --graph"),
        (("mmi", *FRESH, "--graph-lm"), "lang has no HCLG.fst"),
        (("mmi", "--graph", "other", "--text", "text"), "has 9 pdfs, but scores has 6 columns"),
        (("mmi", *FRESH, "--transition-model", "lang/phones.txt"), "lang/phones.txt"),
        (("mmi", *FRESH, "--beam", -1), "beam"),
        (("mmi", "--graph", "lang", "--text", "shouted"), "no transcript is in the words of lang"),
        (("mwer", *FRESH, "--write-lattices", "ark:lat"), "are for mmi, smbr and mpfe"),
        (("ctc", "--labels", "ark:text", "--graph", "lang"), "--graph does not apply"),
    ],
)
def test_a_wrong_set_up_is_refused(run, fails, here, options, saying):
    write_scores(write_language(run, "chain", TEXT), dict.fromkeys(TEXT, 5))
    run("lang", "lexicon.txt", "other", "--topology", "hmm")
    Path("shouted").write_text("u1 A\nu2 B\n")
    fails("derivs", "scores", "ark:grads", "--criterion", *options, saying=saying)
    assert not Path("grads").exists() and not Path("lat").exists()


@pytest.mark.parametrize("criterion", ["smbr", "mwer"])
def test_criterion_loss_takes_transcripts_from_memory(run, here, torch, criterion):
    from seqtrain.torch import CriterionLoss

    scores = write_scores(write_language(run, "chain", TEXT), dict.fromkeys(TEXT, 9))
    losses, grads, _ = derive(run, criterion, *FRESH)
    text = TEXT | {"u1": TEXT["u1"].split()}
    loss = CriterionLoss(criterion, num_outputs=6, graph=Path("lang"), text=text, acoustic_scale=SCALE)
    tensors = [torch.tensor(x, requires_grad=True) for x in scores.values()]
    found = loss(tensors, list(scores))
    found.sum().backward()
    np.testing.assert_allclose(found.detach(), list(losses.values()), atol=1e-5)
    assert_same({key: x.grad.numpy() for key, x in zip(scores, tensors, strict=True)}, grads, 1e-6)
