"""The pass over every utterance that finds all faults before training starts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import astuple
from typing import NamedTuple

import numpy as np

from seqtrain.criteria.objective import Objective
from seqtrain.inputs.protocol import Inputs
from seqtrain.runtime.ranks import Ranks
from seqtrain.streams.subsampling import Subsampling
from seqtrain.supervision.checks import SetUp, check_set_up, tables_have_the_keys
from seqtrain.supervision.sources import Evidence, Sources
from seqtrain.training.corpus import Corpus, Examples
from seqtrain.training.kept_survey import Findings, KeptSurvey
from seqtrain.util.checksums import checksum_text
from seqtrain.util.errors import Skip
from seqtrain.util.tally import Tally


class Survey(NamedTuple):
    corpus: Corpus
    description: dict[str, str]  # its size, and a checksum of each part, for the run's record


def survey(
    reader: Inputs,
    subsampling: Subsampling,
    sources: Sources,
    objective: Objective,
    ranks: Ranks,
    kept: KeptSurvey | None,
) -> Survey:
    """Read every utterance, unless what that finds was `kept`, and run the set-up checks."""
    tables_have_the_keys(SetUp(sources, objective, _originals(reader, reader.keys), reader.name))
    examples = Examples(reader, objective, subsampling)
    reader.find_dim()
    # It tries a few utterances on examples of its own, since one that is held in memory adds to no checksum.
    findings = kept.load(Examples(reader, objective, subsampling)) if kept else None
    if findings is None:
        findings = _read_all(examples, sources, ranks)
        if kept and not examples.fit_in_memory:  # if they do, the first epoch would have to read them instead
            kept.save(findings)

    corpus = Corpus(examples, {}, Tally(sources.settings.max_skipped))
    for key in reader.missing:
        corpus.tally.miss(key, Skip("no audio" if reader.settings.takes_waveform else "no features"))
    for key in reader.keys:
        if isinstance(length := findings.lengths[key], Skip):
            corpus.tally.skip(key, length)
        else:
            corpus.tally.count(key)
            corpus.lengths[key] = length
    corpus.tally.check(reader.data)

    sources.evidence = findings.evidence
    check_set_up(SetUp(sources, objective, _originals(reader, corpus.lengths), reader.name))
    checksums = {name: checksum_text(total) for name, total in findings.checksums.items()}
    return Survey(corpus, {"data": str(corpus)} | checksums)


def _read_all(examples: Examples, sources: Sources, ranks: Ranks) -> Findings:
    """Each rank reads its share, and all learn the result."""
    sources.evidence = Evidence()
    sources.checksums = own_checksums = Counter[str]()
    own_lengths = {key: examples.length(key, own_checksums) for key in ranks.share(examples.reader.keys)}
    sources.checksums = None

    lengths = {key: each for share in ranks.gather(own_lengths, dict[str, int | Skip]) for key, each in share.items()}
    checksums = sum(map(Counter, ranks.gather(dict(own_checksums), dict[str, int])), Counter[str]())
    evidence = np.array(astuple(sources.evidence), np.int64)
    ranks.sum(evidence)
    return Findings(lengths, dict(checksums), Evidence(*evidence.tolist()))


def _originals(reader: Inputs, keys: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(map(reader.original, keys)))
