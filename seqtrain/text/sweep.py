"""What LDA's two samplers share. A sweep takes one shard of words through one worker's documents.

With the token itself left out of every count, its topic k has the probability

    p(k) ~ (in_document[k] + alpha) * (of_word[k] + beta) / (totals[k] + V * beta)

A worker's counts follow its own changes at once, and those of other workers when the shard is done.
"""

from typing import NamedTuple

from seqtrain.util.arrays import Ints


class Priors(NamedTuple):
    alpha: float
    beta: float
    all_beta: float  # V * beta
    learns: int  # 0 for new documents, whose tokens are in none of the model's counts


class Documents(NamedTuple):
    """Each has the tokens `[first[d], first[d + 1])`, sorted by word, and a cursor at the first that is yet to come."""

    first: Ints
    cursor: Ints
    word: Ints
    topic: Ints
