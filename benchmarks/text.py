"""Word vectors and topics, on the corpus that $CORPUS names. `make bench-text` runs these."""

import os
import re
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Absent, Row, cpu_clock, library, timed
from benchmarks.programs import shell
from benchmarks.scaling import MEASURED, megabytes
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.text.corpus import Text
from seqtrain.text.lda import Lda, LdaSettings, SamplingSettings, infer, split_documents

# Topics: the joint log-likelihood to reach.
GOALS = {100: -9.36, 1000: -10.19}
MOST_SWEEPS = 600


def corpus():
    if not (path := Path(os.environ.get("CORPUS", ""))).is_file():
        raise Absent("CORPUS names no file")
    return path


def word_vectors(work):
    models = library("gensim.models")
    pairs = library("gensim.test.utils").datapath("wordsim353.tsv")
    for name, launcher in ("One thread", MEASURED), ("Two ranks", "mpiexec -n 2"):
        cpu = cpu_clock()
        wall = time.monotonic()
        log = shell(f"{launcher} seqtrain embed {corpus()} {work}/vectors.txt --threads 1")
        cpu = cpu_clock() - cpu
        wall = time.monotonic() - wall
        spearman = models.KeyedVectors.load_word2vec_format(work / "vectors.txt").evaluate_word_pairs(pairs)[1][0]
        cost = f"{cpu:.0f} CPU seconds, {megabytes(log):.0f} MB" if launcher == MEASURED else f"{wall:.0f} s"
        yield f"{name}: {re.search('[0-9,]+ pairs', log)[0]}, WordSim-353 Spearman {spearman:.3f}, {cost}"


def time_to_reach(goal, sweep, likelihood):
    """The seconds and sweeps, and the likelihood at the end. Computing the likelihood is not timed."""
    seconds = sweeps = 0
    while (reached := likelihood()) < goal and sweeps < MOST_SWEEPS:
        start = time.process_time()
        more = 1 if goal - reached < 0.05 else 3
        sweep(more)
        seconds = seconds + time.process_time() - start
        sweeps = sweeps + more
    return seconds, sweeps, reached


def perplexity_cut(model, held_out):
    """Of second halves, by the topics of first halves, against the training documents' unigrams."""
    firsts, seconds = zip(*(np.split(each, [len(each) // 2]) for each in held_out), strict=True)
    mixtures = infer(model, firsts, SamplingSettings(sweeps=60), Team(1))
    adapted = np.concatenate([model.probabilities(*each) for each in zip(mixtures, seconds, strict=True)])
    unigram = (model.frequency + 0.5) / (model.frequency + 0.5).sum()
    before, after = (np.exp(-np.log(each).mean()) for each in (unigram[np.concatenate(seconds)], adapted))
    return f"perplexity {before:.0f} to {after:.0f}, a cut of {1 - after / before:.1%}"


def topics_beside_tomotopy(work):
    tomotopy = library("tomotopy")
    text = Text.read(str(corpus()), False, min_count=5, drop_commonest=100)
    documents = split_documents(text, 30)
    held_out = documents[::10]
    training = [each for number, each in enumerate(documents) if number % 10]
    # tomotopy's vocabulary is the words that it has seen, and the two likelihoods must be of the same one.
    seen, numbers = np.unique(np.concatenate(training), return_inverse=True)
    training = np.split(numbers, np.cumsum([len(each) for each in training])[:-1])
    words = [text.words[i] for i in seen]
    held_out = [np.searchsorted(seen, each[np.isin(each, seen)]) for each in held_out]
    yield f"{len(training):,} documents, {len(numbers):,} tokens, {len(words):,} words; {len(held_out):,} are held out"

    for topics, goal in GOALS.items():
        peer = tomotopy.LDAModel(k=topics, alpha=10 / topics, eta=0.01, seed=1)
        peer.optim_interval = 0
        for each in training:
            peer.add_doc([words[i] for i in each])
        peer.train(0, workers=1)
        theirs = time_to_reach(goal, lambda n, peer=peer: peer.train(n, workers=1), lambda peer=peer: peer.ll_per_word)
        for sampler in "gibbs", "light":
            settings = LdaSettings(topics=topics, sampler=sampler)
            Lda(words, training[:2], settings, Team(1), Ranks()).sweep()  # compiles
            lda = Lda(words, training, settings, Team(1), Ranks())
            ours = time_to_reach(goal, lambda n, lda=lda: [lda.sweep() for _ in range(n)], lda.log_likelihood)
            agreed = f"{ours[2]:.3f} in {ours[1]} sweeps, and {theirs[2]:.3f} in {theirs[1]}"
            yield Row(f"{topics:,} topics, `{sampler}`", "tomotopy", agreed, ours[:1], theirs[:1])
            if sampler == "gibbs":
                for _ in range(ours[1], settings.sweeps):
                    lda.sweep()
                cut = perplexity_cut(lda.model(), held_out)
                yield f"{topics:,} topics after {max(ours[1], settings.sweeps)} sweeps: {cut}"

    for topics in 100, 1000, 3000, 10_000:
        speeds = []
        for sampler in "gibbs", "light":
            lda = Lda(words, training, LdaSettings(topics=topics, sampler=sampler), Team(1), Ranks())
            speeds.append(lda.num_tokens / timed(lda.sweep)() / 1e6)
        yield "The first sweep of {:,} topics: {:.2g} million tokens a second by Gibbs, {:.2g} by LightLDA".format(
            topics, *speeds
        )
