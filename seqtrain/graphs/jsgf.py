"""A grammar of commands, in JSGF or in its plain form, which has a phrase or a rule on each line."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from seqtrain.util.errors import InputError
from seqtrain.util.files import with_plain_line_ends
from seqtrain.util.text import words_of

_TOKEN = re.compile(
    r"""(?P<nothing>[^\S\n]+ | //[^\n]* | /\*.*?\*/ | \#[^\n]* | \{(?:\\.|[^}\\])*\})
      | (?P<rule><[^<>\s]+>)
      | (?P<weight>/[0-9.eEfF+-]+/)
      | (?P<quoted>"(?:\\.|[^"\\\n])*")
      | (?P<mark>[()\[\]|*+=;\n])
      | (?P<word>[^\s()\[\]|*+=;<>{}"/]+)
      | (?P<stray>.)""",
    re.VERBOSE | re.DOTALL,
)
_CLOSING = {"(": ")", "[": "]"}
_DEEPEST = 50


class Node(NamedTuple):
    kind: str  # word, rule, sequence, choice, optional or repeat
    line: int
    text: str = ""
    parts: tuple["Node", ...] = ()


class Rules(NamedTuple):
    sentences: list[Node]
    named: dict[str, Node]


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def parse_grammar(text: str) -> Rules:
    """Statements end in semicolons if there are any, and else with their lines. Tags and weights are passed over."""
    text = with_plain_line_ends(text)
    tokens = list(_tokens(text))
    ending = ";" if text.lstrip().startswith("#JSGF") or any(each[:2] == ("mark", ";") for each in tokens) else "\n"
    rules = Rules([], {})
    statement: list[_Token] = []
    for token in *tokens, _Token("mark", ending, 0):
        if token[:2] == ("mark", ending):
            _add_statement(statement, rules, is_jsgf=ending == ";")
            statement = []
        elif token.text != "\n":
            statement.append(token)
    if not rules.sentences:
        raise InputError("it has no sentence; write a phrase on a line, or put `public` before a rule")
    return rules


def _tokens(text: str) -> Iterator[_Token]:
    line = 1
    for match in _TOKEN.finditer(text):
        if match.lastgroup == "stray":
            raise InputError(f"line {line}: `{match[0]}` is out of place, or is not closed")
        if match.lastgroup != "nothing":
            yield _Token(str(match.lastgroup), match[0], line)
        line += match[0].count("\n")


def _add_statement(tokens: list[_Token], rules: Rules, is_jsgf: bool) -> None:
    if not tokens or (is_jsgf and tokens[0].text == "grammar" and len(tokens) == 2):
        return
    line = tokens[0].line
    if is_jsgf and tokens[0].text == "import":
        raise InputError(f"line {line}: imports are not read; copy the rules into this file")
    is_public = tokens[0].text == "public" and [each.text for each in tokens[2:3]] == ["="]
    name, *rest = tokens[is_public:]
    if not (name.kind == "rule" and rest and rest[0].text == "="):
        if is_jsgf:
            raise InputError(f"line {line}: expected `<name> =`. In a file with semicolons, every statement is a rule")
        rules.sentences.append(_Parser(tokens, line).whole())
        return
    if name.text in rules.named:
        raise InputError(f"line {line}: {name.text} is defined twice")
    rules.named[name.text] = _Parser(rest[1:], line).whole()
    if is_public:
        rules.sentences.append(Node("rule", line, name.text))


class _Parser:
    def __init__(self, tokens: list[_Token], line: int) -> None:
        self._waiting = [_Token("mark", "", tokens[-1].line if tokens else line), *reversed(tokens)]

    def whole(self) -> Node:
        return self._choice("", 0)

    def _choice(self, closing: str, depth: int) -> Node:
        line = self._waiting[-1].line
        if depth > _DEEPEST:
            raise InputError(f"line {line}: brackets are nested over {_DEEPEST} deep")
        parts = [self._sequence(depth)]
        while (token := self._waiting.pop()).text == "|":
            parts.append(self._sequence(depth))
        if token.text != closing:
            found = f"`{token.text}` is out of place" + "; is a `;` missing?" * (token.text == "=")
            raise InputError(f"line {token.line}: {found if token.text else f'`{closing}` is missing'}")
        return Node("choice", line, parts=tuple(parts))

    def _sequence(self, depth: int) -> Node:
        line = self._waiting[-1].line
        if self._waiting[-1].kind == "weight":
            self._waiting.pop()
        parts = []
        while self._waiting[-1].kind in ("word", "quoted", "rule") or self._waiting[-1].text in _CLOSING:
            node = self._item(depth)
            if self._waiting[-1][:2] in (("mark", "+"), ("mark", "*")):
                node = Node("repeat", line, parts=(node,))
                node = Node("optional", line, parts=(node,)) if self._waiting.pop().text == "*" else node
            parts.append(node)
        if not parts:
            raise InputError(f"line {line}: expected a word or a rule before `{self._waiting[-1].text or 'the end'}`")
        return Node("sequence", line, parts=tuple(parts))

    def _item(self, depth: int) -> Node:
        kind, text, line = self._waiting.pop()
        if kind == "rule":
            return Node("rule", line, text)
        if kind == "mark":
            inner = self._choice(_CLOSING[text], depth + 1)
            return inner if text == "(" else Node("optional", line, parts=(inner,))
        words = words_of(re.sub(r"\\(.)", r"\1", text[1:-1]) if kind == "quoted" else text)
        return Node("sequence", line, parts=tuple(Node("word", line, word) for word in words))
