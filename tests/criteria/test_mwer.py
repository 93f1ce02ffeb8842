"""MWER and CTC's prefix search, against the enumeration of all alignments."""

from collections import defaultdict
from itertools import groupby, product

import numpy as np
import pytest

from seqtrain.decoding.prefix_search import best_prefixes
from tests.criteria.test_on_the_fly import FRESH, SCALE, TEXT, UNPRUNED, derive, write_scores
from tests.helpers.languages import every_path, plain_distance, write_language
from tests.helpers.synthetic import matrices, write_lines, write_matrices


def ctc_paths(frames, columns):
    """List (labels, columns, 0) for every path."""
    paths = product(range(columns), repeat=frames)
    return [(tuple(label for label, _ in groupby(path) if label), path, 0.0) for path in paths]


def by_hypothesis(paths, x):
    """Give each hypothesis the log of its sum, and its occupancies, best first."""
    groups = defaultdict(list)
    for hypothesis, columns, score in paths:
        groups[hypothesis].append((score + x[range(len(x)), columns].sum(), np.eye(x.shape[1])[list(columns)]))
    summed = {}
    for hypothesis, members in groups.items():
        scores, visits = map(np.array, zip(*members, strict=True))
        total = np.logaddexp.reduce(scores)
        summed[hypothesis] = total, np.tensordot(np.exp(scores - total), visits, 1)
    return dict(sorted(summed.items(), key=lambda item: -item[1][0]))


def expected_errors(hypotheses, errors_of):
    totals, occupancies = map(np.array, zip(*hypotheses.values(), strict=True))
    errors = np.array([errors_of(each) for each in hypotheses])
    posterior = np.exp(totals - np.logaddexp.reduce(totals))
    loss = posterior @ errors
    return loss, np.tensordot(posterior * (errors - loss), occupancies, 1)


def plain_prefix_search(x, count):
    beam = {(): (0.0, -np.inf)}
    for row in np.float64(x):
        grown = defaultdict(lambda: [-np.inf, -np.inf])
        for prefix, (in_blank, in_label) in beam.items():
            grown[prefix][0] = np.logaddexp(in_blank, in_label) + row[0]
            for label in range(1, len(row)):
                repeats = prefix[-1:] == (label,)
                ways = [((*prefix, label), in_blank), (prefix if repeats else (*prefix, label), in_label)]
                for reached, before in ways:
                    grown[reached][1] = np.logaddexp(grown[reached][1], before + row[label])
        ranked = sorted(grown.items(), key=lambda item: -np.logaddexp(*item[1]))
        beam = {prefix: scores for prefix, scores in ranked[:count] if max(scores) > -np.inf}
    return list(beam)


@pytest.mark.parametrize("seed", range(6))
def test_a_wide_prefix_search_ranks_all_sequences_by_their_sums(seed):
    x = np.random.default_rng(seed).normal(3, 1.5, (seed, 3)).astype(np.float32)
    expected = list(by_hypothesis(ctc_paths(*x.shape), x)) if seed else [()]
    assert [tuple(each) for each in best_prefixes(x, 1000)] == expected


@pytest.mark.parametrize(("seed", "count"), list(enumerate([1, 2, 3, 5, 8, 8])))
def test_a_narrow_prefix_search_is_the_textbook_one(seed, count):
    rng = np.random.default_rng(seed)
    x = rng.normal(0, 1 + seed % 2, (60, 4)).astype(np.float32)
    x[rng.integers(60, size=10), rng.integers(4, size=10)] = -np.inf
    assert [tuple(each) for each in best_prefixes(x, count)] == plain_prefix_search(x, count)


def words_between(labels, separator):
    return tuple(tuple(run) for is_gap, run in groupby(labels, lambda label: label == separator) if not is_gap)


@pytest.mark.parametrize(("nbest", "separator"), [(1000, None), (1000, 2), (4, None)])
def test_on_ctc_it_is_the_expectation_over_the_list(run, here, nbest, separator):
    labels = {"u1": (1, 2, 1), "u2": (), "u3": (3, 3)}
    write_lines("labels", labels)
    rng = np.random.default_rng(0)
    write_matrices("scores", {key: rng.normal(0, 2, (5, 4)) for key in labels})
    options = ["--labels", "ark:labels", "--nbest", nbest, "--beam", 1000, "--acoustic-scale", SCALE]
    losses, grads, _ = derive(run, "mwer", *options, *(["--word-separator", separator] if separator else []))

    def words(sequence):
        return words_between(sequence, separator) if separator else sequence

    for key, x in matrices("scores").items():
        every = by_hypothesis(ctc_paths(*x.shape), SCALE * x)
        listed = {each: every[each] for each in plain_prefix_search(SCALE * x, nbest)}
        loss, grad = expected_errors(listed, lambda each, key=key: plain_distance(words(each), words(labels[key])))
        assert losses[key] == pytest.approx(loss, abs=1e-5)
        np.testing.assert_allclose(grads[key], SCALE * grad, atol=1e-5)
    assert run("gradcheck", "scores", "--criterion", "mwer,ctc=0.3", *options).out.count(" ok") == 3


@pytest.mark.parametrize(("topology", "lm_scale"), [("chain", 1), ("ctc", 1), ("chain", 0.5)])
def test_in_a_graph_it_is_the_expectation_over_every_sentence(run, here, topology, lm_scale):
    lang = write_language(run, topology, TEXT)
    scores = write_scores(lang, dict.fromkeys(TEXT, 3))
    losses, grads, _ = derive(run, "mwer", *FRESH, *UNPRUNED, "--nbest", 1000, "--lm-scale", lm_scale)
    paths = [(words, lang.topology.pdf_of_id[ids], lm_scale * score) for words, ids, score in every_path(lang, 3)]
    for key, x in scores.items():
        reference = tuple(TEXT[key].split())
        loss, grad = expected_errors(by_hypothesis(paths, SCALE * x), lambda each, r=reference: plain_distance(each, r))
        assert losses[key] == pytest.approx(loss, abs=1e-4)
        np.testing.assert_allclose(grads[key], SCALE * grad, atol=1e-5)
