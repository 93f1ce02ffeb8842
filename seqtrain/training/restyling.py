"""The pass in which a pretrained model hears its training data once, so that its own style can be kept."""

import logging
from collections.abc import Iterator
from pathlib import Path

from seqtrain.engines.inference import score_utterances
from seqtrain.engines.window import Utterance
from seqtrain.runtime.ranks import Ranks
from seqtrain.search.opening import open_search
from seqtrain.search.options import SearchOptions
from seqtrain.training.corpus import Corpus
from seqtrain.training.preparation import Prepared
from seqtrain.training.style import Stylist
from seqtrain.util.errors import Skip
from seqtrain.util.files import read_text, split_lines, write_text
from seqtrain.util.guard import WORKING
from seqtrain.util.watcher import Watcher

log = logging.getLogger(__name__)

_AT_ONCE = 8  # utterances

Texts = dict[str, list[str]]


def restyle(run: Prepared, stored: Path | None, ranks: Ranks, watch: Watcher) -> Texts:
    """Make the run train on styled transcripts. The first rank of a resumed run has them `stored`."""
    corpora = [run.corpus, *([run.valid] if run.valid else [])]
    styled = ranks.gather(_read(stored) if stored and stored.is_file() else {}, Texts)[0]
    if not styled:
        log.info("the transcripts have no %s, so the model first hears them all, to keep its own", run.lacks)
        shares = ranks.gather(dict(_heard(run, corpora, ranks, watch)), Texts)
        heard = {key: words for share in shares for key, words in share.items()}
        assert run.lacks is not None
        stylist = Stylist(run.lacks, (heard[key] for key in sorted(heard)))
        styled = {key: stylist.styled(run.sources.words(key), heard[key]) for key in sorted(heard)}
    plain = dict(run.sources.spellings)
    run.sources.spellings |= styled
    for corpus in corpora:
        for key, frames in corpus.lengths.items():
            original = corpus.reader.original(key)
            if isinstance(run.objective.prepare(original, frames), Skip):  # CTC may have no frames for the marks
                run.sources.spellings[original] = plain.get(original) or run.sources.words(original)
        corpus.examples.forget_supervisions()
    return styled


def write_styled(path: Path, styled: Texts) -> None:
    write_text(path, "".join(f"{' '.join([key, *words])}\n" for key, words in styled.items()), WORKING)


def _read(path: Path) -> Texts:
    return {key: words for key, *words in (line.split(" ") for line in split_lines(read_text(path)) if line)}


def _heard(run: Prepared, corpora: list[Corpus], ranks: Ranks, watch: Watcher) -> Iterator[tuple[str, list[str]]]:
    """Recognise this rank's share of the utterances, each at one speed."""
    model = run.model
    search = open_search(model, SearchOptions())
    copies = {corpus.reader.original(key): (corpus, key) for corpus in corpora for key in sorted(corpus.lengths)}
    own = ranks.share(sorted(copies, key=lambda original: copies[original][0].lengths[copies[original][1]]))
    for first in range(0, len(own), _AT_ONCE):
        originals = own[first : first + _AT_ONCE]
        features = (corpus.example(key).features for corpus, key in map(copies.__getitem__, originals))
        utterances = [Utterance("", model.front_end.inputs(each)) for each in features]
        for original, outputs in zip(originals, score_utterances(model.scorer, utterances), strict=True):
            found = search.best(model.outputs.log_likelihoods(outputs))
            yield original, [] if isinstance(found, Skip) else found.words
        watch((first + len(originals)) / len(own), f"hearing {first + len(originals)}/{len(own)} utterances")
