"""A rough recogniser that is trained in a minute, and serves only to align and check the corpus's transcripts."""

import math
import zlib
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

from seqtrain.corpora.lists import Lists
from seqtrain.lm.pruning import Limits
from seqtrain.runtime.ranks import Ranks
from seqtrain.tasks.build.inputs import FEWEST_UTTERANCES, BuildInputs
from seqtrain.tasks.build.portions import Portions
from seqtrain.tasks.build.stages import Places, as_command, as_flags, device_flags, make_way_for
from seqtrain.tasks.graph import make_graphs
from seqtrain.tasks.lang import make_lang
from seqtrain.tasks.lm import LmOptions, make_lm
from seqtrain.tasks.train import train
from seqtrain.training.defaults import passes_over
from seqtrain.training.preparation import RunOptions
from seqtrain.util.errors import InputError, examples
from seqtrain.util.files import write_text
from seqtrain.util.watcher import Watcher

PHONE_LM_ORDER = 2
NGRAMS_IN_A_GRAPH = 500_000

_HOURS_HEARD = 5
_HOURS_HEARD_TO_ALIGN = 10
_SHARE_TO_CHECK = 0.2  # of a whole run, at most
_LM_ORDER = 3


def make_training_lang(inputs: BuildInputs, places: Places, words: list[str]) -> None:
    """Pronounce the words, and make LF-MMI's graphs for `places.train`."""
    language = inputs.language
    write_text(places.training_words, inputs.lexicon_text(words))
    make_way_for(places.lang)
    with as_command("lang", places.training_words, places.lang, "--language", language, "--word-positions"):
        make_lang(places.training_words, places.lang, language=language, word_positions=True)
    with as_command("graph", places.lang, places.lang, "--data", places.train):
        make_graphs(places.lang, places.lang, None, [places.train], PHONE_LM_ORDER)


def train_first_model(inputs: BuildInputs, corpus: Path, portions: Portions, own: Places, watch: Watcher) -> None:
    """Its language model knows every transcript, so even a rough model hears the right ones as they are written."""
    seconds = portions.to_start_from
    if len(seconds) < FEWEST_UTTERANCES:
        advice = "give a pretrained model as --teacher, which then aligns them"
        raise InputError(f"{examples(inputs.sources)}: its recordings are too long to start from; {advice}")
    wanted = 3600 * (_HOURS_HEARD_TO_ALIGN if portions.needs_cutting else _HOURS_HEARD)
    shuffled = sorted(seconds, key=lambda key: zlib.crc32(key.encode()))
    keys = {
        key
        for key, total in zip(shuffled, accumulate(map(seconds.__getitem__, shuffled)), strict=True)
        if total <= wanted
    }
    chosen = max(sum(seconds[key] for key in keys), 1.0)
    usual_epochs = inputs.given_epochs or passes_over(chosen / 3600)
    most_epochs = usual_epochs if portions.needs_cutting else math.ceil(_SHARE_TO_CHECK * usual_epochs)
    epochs = min(most_epochs, math.floor(wanted / chosen + 0.5))

    Lists.read(corpus).subset(keys).write(own.train)
    make_training_lang(inputs, own, inputs.words)
    options = inputs.options
    supervision = {"criterion": "lfmmi", "graph": str(own.lang)}
    request = replace(
        inputs.settings, flags={"supervision": supervision, "training": {"epochs": epochs, "valid_share": 0.0}}
    )
    flags = as_flags({**supervision, "epochs": epochs, "threads": options.threads, "config": options.config})
    with as_command("train", own.train, own.folder, *flags, *device_flags(options.cuda)):
        train(
            own.train, own.folder, request, RunOptions(None, None, None, options.threads, options.cuda), Ranks(), watch
        )
    with as_command("lm", corpus, own.large_lm, "--order", _LM_ORDER, "--max-ngrams", NGRAMS_IN_A_GRAPH):
        make_lm(corpus, own.large_lm, LmOptions(_LM_ORDER, limits=Limits(max_ngrams=NGRAMS_IN_A_GRAPH)))
    with as_command("graph", own.lang, own.graph, "--lm", own.large_lm):
        make_graphs(own.lang, own.graph, str(own.large_lm), [], PHONE_LM_ORDER)
