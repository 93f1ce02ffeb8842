"""Whether LF-MMI gets going from random weights: two epochs of a small network on AN4, for many seeds."""

import re

from benchmarks.harness import Absent
from benchmarks.programs import SHARED, shell
from seqtrain.runtime.ranks import Ranks
from seqtrain.tasks.train import train
from seqtrain.training.metrics import read_metrics
from seqtrain.training.preparation import RunOptions
from seqtrain.training.request import Request
from tests.helpers.paths import ROOT

SEEDS = 20
UTTERANCES = 500
SMALL = {
    "scorer": {"channels": [], "width": 96, "dilation": [1, 2, 3]},
    "optimiser": {"learning_rate": 0.005},
}


def word_errors_by_seed(work):
    corpus = SHARED / "an4"
    if not corpus.is_dir():
        raise Absent("an4 is absent")
    (work / "words.txt").write_text(re.sub(r"(?m)[ \t(].*", "", (corpus / "etc/an4.dic").read_text()))
    shell(f"""
        {ROOT}/egs/an4/prepare_data.sh {corpus} {work}/data
        seqtrain data subset {work}/data/train {work}/few --first {UTTERANCES}
        seqtrain features {work}/few
        seqtrain features {work}/data/dev
        seqtrain lang {corpus}/etc/an4.dic {work}/dictionary
        seqtrain lang {work}/words.txt {work}/espeak --language en-us --word-positions
        for lang in {work}/dictionary {work}/espeak; do seqtrain graph $lang $lang --data {work}/few; done
    """)

    def word_error_rate(lexicon, is_guided, seed):
        supervision = {"criterion": "lfmmi", "graph": str(work / lexicon)}
        flags = SMALL | {"supervision": supervision, "training": {"epochs": 2, "seed": seed, "guided_start": is_guided}}
        exp = work / f"{lexicon}-{is_guided}-{seed}"
        train(work / "few", exp, Request(flags), RunOptions(valid_dir=work / "data/dev"), Ranks(), lambda *_: None)
        return read_metrics(exp)[-1].valid_word_error_rate

    for lexicon in "dictionary", "espeak":
        for is_guided in True, False:
            rates = [word_error_rate(lexicon, is_guided, seed) for seed in range(SEEDS)]
            start = "a guided" if is_guided else "a flat"
            yield f"With {lexicon} and {start} start, {min(rates):.0f}% to {max(rates):.0f}% of the words are wrong"
