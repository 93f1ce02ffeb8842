"""A grammar's sentences as an acceptor of words, with no epsilons."""

import math
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from seqtrain.fsa.graph import Graph
from seqtrain.graphs.jsgf import Node, Rules, parse_grammar
from seqtrain.util.errors import InputError, located
from seqtrain.util.files import read_text

_MOST_ARCS = 500_000
_MOST_CHARACTERS = 1 << 22
_START, _END = range(2)


class Commands(NamedTuple):
    graph: Graph  # word i is the ith of `lines`, from 1
    lines: dict[str, int]  # where each word first stands

    @classmethod
    def read(cls, path: Path) -> "Commands":
        text = read_text(path)
        with located(path):
            if len(text) > _MOST_CHARACTERS:
                raise InputError(f"it has over {_MOST_CHARACTERS:,} characters")
            try:
                return _Builder(parse_grammar(text)).commands()
            except RecursionError:
                raise InputError("its rules are nested too deeply") from None


class _Builder:
    def __init__(self, rules: Rules) -> None:
        self._rules = rules
        self._states = 2
        self._size = 0
        self._epsilons: dict[int, list[int]] = defaultdict(list)
        self._words: dict[int, list[tuple[int, str]]] = defaultdict(list)
        self._lines: dict[str, int] = {}
        self._open: dict[str, tuple[int, int]] = {}  # the states of the rules that are being laid out

    def commands(self) -> Commands:
        for sentence in self._rules.sentences:
            end = self._new_state()
            self._add(sentence, start := self._new_state(), end)
            if end in self._closure(start):
                raise InputError(f"line {sentence.line}: a sentence needs a word that is not optional")
            self._epsilons[_START].append(start)
            self._epsilons[end].append(_END)
        return Commands(self._without_epsilons(), self._lines)

    def _new_state(self) -> int:
        self._states += 1
        return self._states - 1

    def _grow(self, by: int, line: int | None = None) -> None:
        self._size += by
        if self._size > 4 * _MOST_ARCS:
            raise InputError(f"{f'line {line}: ' if line else ''}written out, the grammar is too large")

    def _add(self, node: Node, source: int, target: int) -> None:
        self._grow(1, node.line)
        if node.kind == "word" and any(map(str.isalnum, node.text)):
            self._lines.setdefault(node.text, node.line)
            self._words[source].append((target, node.text))
        elif node.kind == "rule":
            self._add_rule(node, source, target)
        elif node.kind == "sequence" and node.parts:
            for part in node.parts[:-1]:
                self._add(part, source, source := self._new_state())
            self._add(node.parts[-1], source, target)
        elif node.kind == "repeat":
            first, last = self._new_state(), self._new_state()
            self._epsilons[source].append(first)
            self._add(node.parts[0], first, last)
            self._epsilons[last] += first, target
        else:
            for part in node.parts:
                self._add(part, source, target)
            if node.kind != "choice":  # an optional part, or punctuation alone
                self._epsilons[source].append(target)

    def _add_rule(self, node: Node, source: int, target: int) -> None:
        name = node.text
        if name == "<VOID>":
            return
        if name == "<NULL>":
            self._epsilons[source].append(target)
        elif name in self._open:
            start, end = self._open[name]
            if end != target:
                raise InputError(f"line {node.line}: {name} may refer to itself only at its end")
            self._epsilons[source].append(start)
        elif name in self._rules.named:
            self._open[name] = (start := self._new_state()), target
            self._epsilons[source].append(start)
            self._add(self._rules.named[name], start, target)
            del self._open[name]
        else:
            raise InputError(f"line {node.line}: {name} is not defined")

    def _closure(self, state: int) -> list[int]:
        reached = [state]
        seen = {state}
        for each in reached:  # grows as it is read
            reached += (new := [later for later in dict.fromkeys(self._epsilons.get(each, ())) if later not in seen])
            seen.update(new)
        self._grow(len(reached))
        return reached

    def _without_epsilons(self) -> Graph:
        ids = {word: number for number, word in enumerate(self._lines, 1)}
        numbers = {_START: 0}
        states = [_START]
        arcs = []
        final = []
        for source, state in enumerate(states):  # grows as it is read
            closure = self._closure(state)
            final.append(0.0 if _END in closure else -math.inf)
            for target, word in dict.fromkeys(arc for each in closure for arc in self._words.get(each, ())):
                if numbers.setdefault(target, len(states)) == len(states):
                    states.append(target)
                arcs.append((source, numbers[target], ids[word]))
            if len(arcs) > _MOST_ARCS:
                raise InputError("written out, the grammar is too large")
        if max(final) < 0:
            raise InputError("none of its sentences has an end")
        sources, targets, words = zip(*arcs, strict=True)
        return Graph.of(0, sources, targets, words, words, [0.0] * len(arcs), final)
