"""Transition models: what each transition-id stands for. A GMM or network that follows in the file is not read."""

from dataclasses import dataclass

import numpy as np

from seqtrain.kaldi.filenames import open_input
from seqtrain.kaldi.source import Source
from seqtrain.kaldi.tokens import TokenReader
from seqtrain.kernels.jit import kernel
from seqtrain.util.arrays import Flags, Ints
from seqtrain.util.errors import InputError, located

MAX_PDFS = 1 << 20
_MAX_IDS = 1 << 24

_Topology = dict[int, list[list[int]]]  # by phone and HMM state: the states that its transitions lead to


@dataclass(frozen=True, eq=False)
class TransitionModel:
    """Each array is indexed by transition-id. Ids start at 1, so entry 0 means nothing."""

    pdf: Ints
    phone: Ints
    state: Ints  # Kaldi's transition-state: one HMM state of one phone, with its pdfs
    is_self_loop: Flags

    checksummed_fields = ("pdf", "phone", "state", "is_self_loop")

    @property
    def num_ids(self) -> int:
        return len(self.pdf) - 1

    @property
    def num_pdfs(self) -> int:
        return int(self.pdf.max()) + 1

    def count_impossible_stays(self, alignment: Ints) -> tuple[int, int]:
        """Count how many of the stays in a state never leave it, and how many stays there are.

        A true alignment has none, whichever side its self-loops are on. The ends do not count, as they may be cut.
        """
        return _count_stays(alignment, self.state, self.is_self_loop)


@kernel
def _count_stays(alignment: Ints, state: Ints, is_self_loop: Flags) -> tuple[int, int]:
    stuck = 0
    changes = 0
    has_left = True
    for t in range(1, len(alignment)):
        if state[alignment[t]] != state[alignment[t - 1]]:
            stuck += not has_left
            changes += 1
            has_left = False
        has_left |= not is_self_loop[alignment[t]]
    return stuck, max(changes - 1, 0)


def read_transition_model(name: str) -> TransitionModel:
    with located(name), open_input(name) as source:
        return parse_transition_model(source)


def parse_transition_model(source: Source) -> TransitionModel:
    tokens = TokenReader(source)
    tokens.expect("<TransitionModel>")
    tokens.expect("<Topology>")
    topology = _binary_topology(tokens) if tokens.binary else _text_topology(tokens)
    opening = tokens.expect("<Triples>", "<Tuples>")
    rows = [(0, 0, 0, 0)]
    for state in range(1, tokens.count() + 1):
        phone = tokens.integer()
        hmm_state = tokens.integer()
        forward_pdf = tokens.integer()
        loop_pdf = tokens.integer() if opening == "<Tuples>" else forward_pdf
        if not 0 <= hmm_state < len(topology.get(phone, ())) or len(rows) > _MAX_IDS:
            raise InputError(f"damaged: the topology has no state {hmm_state} for phone {phone}")
        for target in topology[phone][hmm_state]:
            rows.append((loop_pdf if target == hmm_state else forward_pdf, phone, state, target == hmm_state))
    tokens.expect(opening.replace("<", "</"))
    tokens.expect("<LogProbs>")
    stored = len(tokens.array(1))
    tokens.expect("</LogProbs>")
    tokens.expect("</TransitionModel>")
    pdf, phones, states, loops = np.array(rows, np.int32).T.copy()
    if stored != len(rows) or len(rows) == 1 or not 0 <= pdf.min() <= pdf.max() < MAX_PDFS:
        raise InputError("damaged: its transitions, pdfs and probabilities do not agree")
    return TransitionModel(pdf, phones, states, loops.astype(bool))


def _binary_topology(tokens: TokenReader) -> _Topology:
    tokens.integers()  # the phones, which the next vector gives too
    entry_of_phone = tokens.integers().tolist()
    count = tokens.integer()
    two_classes = count == -1
    entries = []
    for _ in range(tokens.count() if two_classes else count):
        states = []
        for _ in range(tokens.count()):
            for _ in range(1 + two_classes):
                tokens.integer()
            states.append([(tokens.integer(), tokens.real())[0] for _ in range(tokens.count())])
        entries.append(states)
    tokens.expect("</Topology>")
    return {phone: entries[entry] for phone, entry in enumerate(entry_of_phone) if 0 <= entry < len(entries)}


def _text_topology(tokens: TokenReader) -> _Topology:
    topology: _Topology = {}
    while tokens.expect("<TopologyEntry>", "</Topology>") == "<TopologyEntry>":
        states: list[list[int]] = []
        tokens.expect("<ForPhones>")
        while not tokens.at_token():
            topology[tokens.integer()] = states
        tokens.expect("</ForPhones>")
        while tokens.expect("<State>", "</TopologyEntry>") == "<State>":
            tokens.integer()
            states.append([])
            tags = "<PdfClass>", "<ForwardPdfClass>", "<SelfLoopPdfClass>", "<Transition>", "</State>"
            while (tag := tokens.expect(*tags)) != "</State>":
                number = tokens.integer()
                if tag == "<Transition>":
                    states[-1].append(number)
                    tokens.real()
    return topology
