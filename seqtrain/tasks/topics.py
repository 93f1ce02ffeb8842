"""`seqtrain topics train` and `infer`."""

import logging
from itertools import islice
from pathlib import Path

import numpy as np

from seqtrain.kaldi.matrices import VECTOR
from seqtrain.kaldi.tables import unique
from seqtrain.kaldi.writing import write_table
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.text.corpus import Text, documents
from seqtrain.text.lda import Lda, LdaSettings, SamplingSettings, infer, split_documents
from seqtrain.text.topic_model import TOPIC_MODEL, TopicModel
from seqtrain.util.errors import InputError, located
from seqtrain.util.outputs import reserve, together
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_LOGGED_SWEEPS = 10  # in a run
_DOCUMENTS_AT_ONCE = 20_000


@together()
def train_topics(
    corpus: str,
    path: Path,
    keys: bool | None,
    settings: LdaSettings,
    threads: int,
    ranks: Ranks,
    watch: Watcher,
) -> None:
    if ranks.is_first:
        reserve(path, TOPIC_MODEL)
    text = Text.read(corpus, keys, settings.min_count, settings.drop_commonest)
    ranks.check_same(f"the text of {corpus}, or the settings", [text.counts, str(settings)])
    kept = split_documents(text, settings.min_length)
    with Team(threads) as team, located(corpus):
        lda = Lda(text.words, kept, settings, team, ranks)
        log.info("%s", f"{len(text.words):,} words, {len(kept):,} documents, {lda.num_tokens:,} tokens")
        for sweep in range(1, settings.sweeps + 1):
            lda.sweep()
            status = f"sweep {sweep}/{settings.sweeps}"
            watch(sweep / settings.sweeps, status)
            if sweep * _LOGGED_SWEEPS % settings.sweeps < _LOGGED_SWEEPS:
                log.info("%s: joint log-likelihood %.4f a token", status, lda.log_likelihood())
    if ranks.is_first:
        lda.model().save(path)
    log.info("wrote %s", path)


def infer_topics(
    path: Path, corpus: str, wspecifier: str, keys: bool | None, settings: SamplingSettings, threads: int
) -> None:
    model = TopicModel.load(path)
    stream = unique(documents(corpus, keys))
    done = 0
    known = 0
    tokens = 0
    with Team(threads) as team, write_table(wspecifier, VECTOR) as write:
        while batch := dict(islice(stream, _DOCUMENTS_AT_ONCE)):
            numbers = ([model.find(word) for word in words] for words in batch.values())
            given = [np.array([each for each in own if each is not None], np.int32) for own in numbers]
            for key, mixture in zip(batch, infer(model, given, settings, team), strict=True):
                write(key, mixture)
            done += len(batch)
            known += sum(map(len, given))
            tokens += sum(map(len, batch.values()))
        if not known:
            raise InputError(f"{corpus}: " + (f"{path} knows none of its words" if tokens else "it holds no words"))
    log.info("%d documents; %d of %d tokens are not in the model, and were left out", done, tokens - known, tokens)
