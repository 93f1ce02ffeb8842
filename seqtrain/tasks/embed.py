"""`seqtrain embed` and `seqtrain neighbours`."""

import logging
from collections.abc import Iterator, Sequence

from seqtrain.kaldi.filenames import reserve_output
from seqtrain.runtime.ranks import Ranks
from seqtrain.runtime.threads import Team
from seqtrain.text.corpus import Text
from seqtrain.text.glove import Glove, GloveSettings
from seqtrain.text.vectors import VECTORS, WordVectors
from seqtrain.util.errors import InputError, located
from seqtrain.util.outputs import together
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)


@together()
def embed(
    corpus: str,
    output: str,
    keys: bool | None,
    settings: GloveSettings,
    threads: int,
    ranks: Ranks,
    watch: Watcher,
) -> None:
    if ranks.is_first:
        reserve_output(output, VECTORS)
    text = Text.read(corpus, keys, settings.min_count)
    ranks.check_same(f"the text of {corpus}, or the settings", [text.counts, str(settings)])
    with Team(min(ranks.gather(threads, int))) as team, located(corpus):
        glove = Glove(text, settings, team, ranks)
        log.info("%s", f"{len(text.words):,} words, {text.counts.sum():,} tokens, {glove.num_pairs:,} pairs")
        for epoch in range(1, settings.epochs + 1):
            loss = glove.epoch()
            status = f"epoch {epoch}/{settings.epochs}: loss {loss:.6f}"
            log.info("%s", status)
            watch(epoch / settings.epochs, status)
    if ranks.is_first:
        WordVectors(text.words, glove.vectors()).write(output)
    log.info("wrote %s", output)


def neighbours(name: str, words: Sequence[str], count: int) -> Iterator[tuple[str, str, float]]:
    vectors = WordVectors.read(name)
    numbers = [vectors.find(word) for word in words]
    if None in numbers:
        raise InputError(f"{name} has no vector for {words[numbers.index(None)]}")
    for word, number in zip(words, numbers, strict=True):
        yield from ((word, *near) for near in vectors.neighbours(number or 0, count))
