"""How phones become frames: HMM and CTC topologies, as a Kaldi transition model and as a transducer.

Every emitting state has two transition-ids. Its first frame takes the forward one, and later frames the self-loop,
which is Kaldi's usual order. All transitions are equally likely, so they cost nothing in a graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import Literal

import numpy as np

from seqtrain.fsa.graph import Graph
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
        if self.num_phones**2 * self._contexts > MAX_ARCS:
            raise InputError(f"{self.num_phones} phones are too many: their topology would pass {MAX_ARCS:,} arcs")

    @property
    def _states(self) -> int:
        return 3 if self.name == "hmm" else 1

    @property
    def _contexts(self) -> int:
        return self.num_phones + 1 if self.context == "biphone" else 1

    @property
    def blank(self) -> int | None:
        return self.num_phones + 1 if self.name == "ctc" else None

    def _emitters(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield phone, state, forward pdf and self-loop pdf, in Kaldi's order. The nth has ids 2n + 1 and 2n + 2."""
        phones = range(1, (self.blank or self.num_phones) + 1)
        for n, (phone, state, _) in enumerate(product(phones, range(self._states), range(self._contexts))):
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
        phone, state, left = np.indices((len(renamed) - 1, self._states, self._contexts)).reshape(3, -1)
        emitter = ((renamed[phone + 1] - 1) * other._states + state) * other._contexts + renamed[left]
        return np.r_[0, np.column_stack([2 * emitter + 1, 2 * emitter + 2]).ravel()]

    def transition_model(self) -> str:
        """Write it in Kaldi's text form."""
        emitters = list(self._emitters())
        is_chain = self.name == "chain"
        tag = "Tuples" if is_chain else "Triples"
        lines = ["<TransitionModel>", "<Topology>", "<TopologyEntry>", "<ForPhones>"]
        lines += [" ".join(map(str, range(1, emitters[-1][0] + 1))), "</ForPhones>"]
        for s in range(self._states):
            classes = "<ForwardPdfClass> 0 <SelfLoopPdfClass> 1" if is_chain else f"<PdfClass> {s}"
            lines.append(f"<State> {s} {classes} <Transition> {s} 0.5 <Transition> {s + 1} 0.5 </State>")
        lines += [f"<State> {self._states} </State>", "</TopologyEntry>", "</Topology>", f"<{tag}> {len(emitters)}"]
        lines += [" ".join(map(str, emitter[: 3 + is_chain])) for emitter in emitters]
        lines += [f"</{tag}>", "<LogProbs>", f" [ 0{' -0.6931472' * 2 * len(emitters)} ]", "</LogProbs>"]
        return "\n".join([*lines, "</TransitionModel>\n"])

    def transducer(self) -> Graph:
        """Build a transducer from transition-ids to phones. State 0 is the start, and n + 1 is inside emitter n."""
        phone, state = np.array([emitter[:2] for emitter in self._emitters()]).T
        inside = np.arange(1, len(phone) + 1)
        is_last = state == self._states - 1

        ends, entered = np.meshgrid(np.r_[0, inside[is_last]], np.arange(1, phone[-1] + 1))
        left = np.r_[0, phone][ends]
        allowed = (left != entered) | (self.name != "ctc")  # a repeat needs a blank between
        first = (entered - 1) * self._states * self._contexts + left % self._contexts + 1

        source = np.r_[ends[allowed], inside[~is_last]]
        target = np.r_[first[allowed], inside[~is_last] + self._contexts]
        output = np.r_[np.where(entered == self.blank, 0, entered)[allowed], 0 * inside[~is_last], 0 * inside]
        labels = np.r_[2 * target, 2 * inside - 1]
        final = np.where(np.r_[True, is_last], 0, -np.inf)
        return Graph.of(0, np.r_[source, inside], np.r_[target, inside], labels, output, 0 * labels, final)
