"""How phones become frames: HMM and CTC topologies, and their Kaldi transition model.

Every emitting state has two transition-ids. Its first frame takes the forward one, and later frames the self-loop,
which is Kaldi's usual order. All transitions are equally likely, so they cost nothing in a graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from seqtrain.util.arrays import Ints
from seqtrain.util.errors import InputError

TopologyName = Literal["chain", "hmm", "ctc"]
Context = Literal["monophone", "biphone"]

MAX_ARCS = 5_000_000


@dataclass(frozen=True)
class Topology:
    """chain: one state a phone, with one pdf for its first frame and one for the rest.
    hmm: three states a phone, with a pdf each.
    ctc: phone p is pdf p, and blank is one more phone, with pdf 0.

    A biphone has pdfs of its own after each phone, and at the start (phone 0). No tree ties them.
    """

    name: TopologyName
    context: Context
    num_phones: int

    def __post_init__(self) -> None:
        if self.name == "ctc" and self.context != "monophone":
            raise InputError("the ctc topology has no biphones")
        if self.name != "ctc":
            self.check_pairs_fit()

    def check_pairs_fit(self) -> None:
        """Refuse so many phones that a graph could not have an arc from each to each."""
        if self.num_phones**2 * self.contexts > MAX_ARCS:
            raise InputError(f"{self.num_phones} phones are too many: their topology would pass {MAX_ARCS:,} arcs")

    @property
    def states(self) -> int:
        return 3 if self.name == "hmm" else 1

    @property
    def contexts(self) -> int:
        return self.num_phones + 1 if self.context == "biphone" else 1

    @property
    def blank(self) -> int | None:
        return self.num_phones + 1 if self.name == "ctc" else None

    def _emitters(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield phone, state, forward pdf and self-loop pdf, in Kaldi's order. The nth has ids 2n + 1 and 2n + 2."""
        phones = range(1, (self.blank or self.num_phones) + 1)
        for n, (phone, state, _) in enumerate(product(phones, range(self.states), range(self.contexts))):
            pdfs = {"chain": (2 * n, 2 * n + 1), "hmm": (n, n), "ctc": (phone % len(phones),) * 2}[self.name]
            yield phone, state, pdfs[0], pdfs[1]

    @property
    def pdf_of_id(self) -> Ints:
        return np.array([0, *(pdf for _, _, forward, loop in self._emitters() for pdf in (loop, forward))], np.int32)

    @property
    def phone_of_id(self) -> Ints:
        return np.array([0, *(phone for phone, *_ in self._emitters() for _ in range(2))], np.int32)

    def ids_in(self, other: "Topology", phones: Ints) -> Ints:
        """Translate each transition-id into a topology of the same kind, in which phone p is `phones[p - 1]`."""
        renamed = np.r_[0, phones, [other.blank] if other.blank else []].astype(int)
        phone, state, left = np.indices((len(renamed) - 1, self.states, self.contexts)).reshape(3, -1)
        emitter = ((renamed[phone + 1] - 1) * other.states + state) * other.contexts + renamed[left]
        return np.r_[0, np.column_stack([2 * emitter + 1, 2 * emitter + 2]).ravel()]

    def transition_model(self) -> str:
        """Write it in Kaldi's text form."""
        emitters = list(self._emitters())
        is_chain = self.name == "chain"
        tag = "Tuples" if is_chain else "Triples"
        lines = ["<TransitionModel>", "<Topology>", "<TopologyEntry>", "<ForPhones>"]
        lines += [" ".join(map(str, range(1, emitters[-1][0] + 1))), "</ForPhones>"]
        for s in range(self.states):
            classes = "<ForwardPdfClass> 0 <SelfLoopPdfClass> 1" if is_chain else f"<PdfClass> {s}"
            lines.append(f"<State> {s} {classes} <Transition> {s} 0.5 <Transition> {s + 1} 0.5 </State>")
        lines += [f"<State> {self.states} </State>", "</TopologyEntry>", "</Topology>", f"<{tag}> {len(emitters)}"]
        lines += [" ".join(map(str, emitter[: 3 + is_chain])) for emitter in emitters]
        lines += [f"</{tag}>", "<LogProbs>", f" [ 0{' -0.6931472' * 2 * len(emitters)} ]", "</LogProbs>"]
        return "\n".join([*lines, "</TransitionModel>\n"])
