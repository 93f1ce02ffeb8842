"""How phones become frames: HMM and CTC topologies, and their Kaldi transition model.

Every emitting state has two transition-ids. Its first frame takes the forward one, and later frames the self-loop,
which is Kaldi's usual order. All transitions are equally likely, so they cost nothing in a graph.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Annotated, Literal, NamedTuple

import numpy as np
from msgspec import Meta

from seqtrain.util.arrays import Ints, offsets_of
from seqtrain.util.errors import InputError

TopologyName = Literal["chain", "hmm", "ctc"]
Context = Literal["monophone", "biphone"]
Tree = tuple[tuple[Annotated[int, Meta(ge=0, le=1 << 16)], ...], ...]  # each phone's leaf after each left phone

MAX_ARCS = 5_000_000


class _Emitter(NamedTuple):
    phone: int
    state: int
    forward_pdf: int
    loop_pdf: int


@dataclass(frozen=True)
class Topology:
    """chain: one state a phone, with one pdf for its first frame and one for the rest.
    hmm: three states a phone, with a pdf each.
    ctc: phone p is pdf p, and blank is one more phone, with pdf 0.

    A biphone has pdfs of its own after each phone, and at the start (phone 0), unless a tree ties some into one leaf.
    """

    name: TopologyName
    context: Context
    num_phones: int
    tree: Tree | None = None

    def __post_init__(self) -> None:
        if self.name == "ctc" and self.context != "monophone":
            raise InputError("the ctc topology has no biphones")
        if self.tree is not None and not self._is_whole(self.tree):
            raise InputError("damaged: its tree does not fit its phones")
        if self.name != "ctc":
            self.check_pairs_fit()

    def _is_whole(self, tree: Tree) -> bool:
        rows_are_whole = all(len(row) == self.num_phones + 1 and len(set(row)) == max(row) + 1 for row in tree)
        return self.context == "biphone" and len(tree) == self.num_phones and rows_are_whole

    def check_pairs_fit(self) -> None:
        """Refuse so many phones that a graph could not have an arc from each to each."""
        leaves = sum(max(row) + 1 for row in self.tree) if self.tree else self.num_phones * self.contexts
        if leaves * self.num_phones > MAX_ARCS:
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

    @cached_property
    def _leaves(self) -> Ints:
        """[phones, contexts]: the leaf of phone p is in row p - 1."""
        if self.tree:
            return np.array(self.tree)
        return np.tile(np.arange(self.contexts), (self.blank or self.num_phones, 1))

    @cached_property
    def leaf_counts(self) -> Ints:
        """By phone, from phone 1 on."""
        return self._leaves.max(1) + 1

    @cached_property
    def emitter_of(self) -> Ints:
        """[phones, states, contexts]: the number of each emitting state. Emitter n has the ids 2n + 1 and 2n + 2."""
        first = offsets_of(self.states * self.leaf_counts)[:-1]
        first_of_state = first[:, None] + np.outer(self.leaf_counts, range(self.states))
        return first_of_state[:, :, None] + self._leaves[:, None, :]

    def _emitters(self) -> Iterator[_Emitter]:
        """Yield them in Kaldi's order."""
        counts = self.leaf_counts.tolist()
        places = (
            (phone, state)
            for phone, leaves in enumerate(counts, 1)
            for state, _ in product(range(self.states), range(leaves))
        )
        for n, (phone, state) in enumerate(places):
            pdfs = {"chain": (2 * n, 2 * n + 1), "hmm": (n, n), "ctc": (phone % len(counts),) * 2}[self.name]
            yield _Emitter(phone, state, *pdfs)

    @cached_property
    def pdf_of_id(self) -> Ints:
        return np.array([0, *(pdf for each in self._emitters() for pdf in (each.loop_pdf, each.forward_pdf))], np.int32)

    @cached_property
    def phone_of_id(self) -> Ints:
        return np.array([0, *(each.phone for each in self._emitters() for _ in range(2))], np.int32)

    @cached_property
    def state_of_id(self) -> Ints:
        return np.array([0, *(each.state for each in self._emitters() for _ in range(2))], np.int32)

    def ids_in(self, other: "Topology", phones: Ints) -> Ints:
        """Translate each transition-id into a topology of the same kind, in which phone p is `phones[p - 1]`."""
        renamed = np.r_[0, phones, [other.blank] if other.blank else []].astype(int)
        theirs = other.emitter_of[renamed[1:] - 1][:, :, renamed[: self.contexts]]
        emitter = np.empty(self.emitter_of.max() + 1, int)
        emitter[self.emitter_of] = theirs
        if not np.array_equal(emitter[self.emitter_of], theirs):
            raise InputError("it has another tree")
        return np.r_[0, np.column_stack([2 * emitter + 1, 2 * emitter + 2]).ravel()]

    def transition_model(self) -> str:
        """Write it in Kaldi's text form."""
        emitters = list(self._emitters())
        is_chain = self.name == "chain"
        tag = "Tuples" if is_chain else "Triples"
        lines = ["<TransitionModel>", "<Topology>", "<TopologyEntry>", "<ForPhones>"]
        lines += [" ".join(map(str, range(1, emitters[-1].phone + 1))), "</ForPhones>"]
        for s in range(self.states):
            classes = "<ForwardPdfClass> 0 <SelfLoopPdfClass> 1" if is_chain else f"<PdfClass> {s}"
            lines.append(f"<State> {s} {classes} <Transition> {s} 0.5 <Transition> {s + 1} 0.5 </State>")
        lines += [f"<State> {self.states} </State>", "</TopologyEntry>", "</Topology>", f"<{tag}> {len(emitters)}"]
        lines += [" ".join(map(str, emitter[: 3 + is_chain])) for emitter in emitters]
        lines += [f"</{tag}>", "<LogProbs>", f" [ 0{' -0.6931472' * 2 * len(emitters)} ]", "</LogProbs>"]
        return "\n".join([*lines, "</TransitionModel>\n"])
