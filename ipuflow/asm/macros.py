"""From lines to plain statements: `.macro`, `.rept`, `.irp` and `.if` are carried out here."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

from ipuflow.asm.conditionals import Conditionals
from ipuflow.asm.expressions import NAME
from ipuflow.asm.source import NESTING, Line, SourceMistakeError

MAX_DEPTH = 64
MAX_STATEMENTS = 500_000
MAX_LINE_LENGTH = 20_000
_REMEMBERED = 4096  # lines, since macros give the same ones again and again

LABEL = re.compile(rf"({NAME}|\d+)\s*:")
_PIECE = re.compile(r'#.*|[{}]|(?:"[^"]*"|[^;{}#])+')
_WORD = re.compile(rf"({NAME})?\s*(.*)", re.DOTALL)
_PARAMETER = re.compile(r'(\w+)(?::(\w+))?(?:\s*=\s*("[^"]*"|[^\s,]*))?')
_ESCAPE = re.compile(r"\\(\(\)|@|\w+)")
_ARGUMENT_TOKEN = re.compile(r'"[^"]*"|\s*(?:<<|>>|==|!=|<=|>=|[-+*/%|&^<>=])\s+|\s*,\s*|\s+|.')
_CLOSERS = {".macro": ".endm", ".rept": ".endr", ".irp": ".endr"}
_SIGN_TESTS = {
    ".if": operator.ne,
    ".ifne": operator.ne,
    ".ifeq": operator.eq,
    ".ifgt": operator.gt,
    ".ifge": operator.ge,
    ".iflt": operator.lt,
    ".ifle": operator.le,
}


class _Macro(NamedTuple):
    defaults: dict[str, str]  # by parameter, in order
    takes_rest: bool
    body: list[Line]


@lru_cache(_REMEMBERED)
def split_word(text: str) -> tuple[str, str]:
    """A statement's mnemonic or directive, and the rest."""
    found = _WORD.fullmatch(text)
    assert found
    return found[1] or "", found[2]


def statements(lines: Iterable[Line]) -> Iterator[Line]:
    """Split lines so that each label, brace and instruction stands alone."""
    for line in lines:
        if len(line.text) > MAX_LINE_LENGTH:
            raise line.error(f"a line may have at most {MAX_LINE_LENGTH:,} characters, after expansion")
        for text in _split_line(line.text):
            yield line.with_text(text)


@lru_cache(_REMEMBERED)
def _split_line(line: str) -> tuple[str, ...]:
    texts = []
    for piece in _PIECE.findall(line):
        text = piece.strip()
        while label := LABEL.match(text):
            texts.append(label[0])
            text = text[label.end() :].lstrip()
        if text and not text.startswith("#"):
            texts.append(text)
    return tuple(texts)


@lru_cache(_REMEMBERED)
def _split_arguments(text: str, most: int = 0) -> tuple[str, ...]:
    """Split at commas and spaces, except in quotes, in parentheses and around a spaced operator.

    Argument number `most` takes all the rest, as it is written.
    """
    arguments = [""]
    depth = 0
    for token in _ARGUMENT_TOKEN.findall(text):
        depth += NESTING.get(token, 0)
        if depth or len(arguments) == most:
            arguments[-1] += token
        elif token.strip() in ("", ","):
            arguments.append("")
        else:
            arguments[-1] += token.strip()
    return tuple(arguments) if text else ()


def _unquote(text: str) -> str:
    return text.strip().replace('"', "")


class Expander:
    """Expands lazily, so that a condition can depend on what has been assembled so far."""

    def __init__(self, constant: Callable[[str], int], is_defined: Callable[[str], bool]) -> None:
        self.constant = constant
        self.is_defined = is_defined
        self.macros: dict[str, _Macro] = {}
        self.expansions = 0
        self.statements_left = MAX_STATEMENTS

    def expand(self, lines: Iterable[Line], depth: int = 0) -> Iterator[Line]:
        conditionals = Conditionals(".endif")
        stream = statements(lines)
        for line in stream:
            word, rest = ("", "") if LABEL.fullmatch(line.text) else split_word(line.text)
            try:
                self._spend(1, depth)
                if self._condition(conditionals, word, rest, line) or not conditionals.active:
                    continue
                if word == ".exitm":
                    return
                if word in _CLOSERS:
                    yield from self._block(word, rest, self._body(line, word, stream), depth)
                elif word in _CLOSERS.values():
                    raise SourceMistakeError(f"this {word} closes nothing")
                elif word in self.macros:
                    yield from self.expand(self._call(word, rest, line), depth + 1)
                else:
                    yield line
            except SourceMistakeError as mistake:
                raise line.error(mistake.message, mistake.culprit) from None
        conditionals.finish()

    def _spend(self, count: int, depth: int = 0) -> None:
        self.statements_left -= count
        if depth > MAX_DEPTH:
            raise SourceMistakeError(f"macros nest more than {MAX_DEPTH} deep; does one call itself without end?")
        if self.statements_left < 0:
            raise SourceMistakeError(f"the source expands to more than the limit of {MAX_STATEMENTS:,} statements")

    def _condition(self, conditionals: Conditionals, word: str, rest: str, line: Line) -> bool:
        if word.startswith(".if"):
            conditionals.open(line, lambda: self._holds(word, rest))
        elif word == ".elseif":
            conditionals.switch(lambda: self._holds(".if", rest))
        elif word == ".else":
            conditionals.switch(None)
        elif word == ".endif":
            conditionals.close()
        else:
            return False
        return True

    def _holds(self, word: str, rest: str) -> bool:
        match word:
            case ".ifc" | ".ifnc":
                left, _, right = rest.partition(",")
                return (_unquote(left) == _unquote(right)) == (word == ".ifc")
            case ".ifb" | ".ifnb":
                return (not rest) == (word == ".ifb")
            case ".ifdef" | ".ifndef":
                return self.is_defined(rest) == (word == ".ifdef")
            case _ if word in _SIGN_TESTS:
                return bool(_SIGN_TESTS[word](self.constant(rest), 0))
        raise SourceMistakeError(f"there is no directive {word}", word)

    def _body(self, opener: Line, word: str, stream: Iterator[Line]) -> list[Line]:
        body: list[Line] = []
        depth = 1
        closer = _CLOSERS[word]
        for line in stream:
            inner = split_word(line.text)[0]
            if inner == closer:
                depth -= 1
            elif _CLOSERS.get(inner) == closer:
                depth += 1
            if depth == 0:
                self._spend(len(body))
                return body
            body.append(line)
        raise opener.error(f"this {word} has no {closer}")

    def _block(self, word: str, rest: str, body: list[Line], depth: int) -> Iterator[Line]:
        if word == ".rept":
            count = max(0, self.constant(rest))
            self._spend(count)
            yield from self.expand((line for _ in range(count) for line in body), depth + 1)
            return
        name, rest = split_word(rest)
        if not name:
            raise SourceMistakeError(f"{word} needs a name")
        if word == ".irp":
            for value in _split_arguments(rest.lstrip(", ")):
                yield from self.expand(self._substitute(body, {name: _unquote(value)}, None), depth + 1)
            return
        parameters = _PARAMETER.findall(rest)
        defaults = {parameter: _unquote(default) for parameter, _, default in parameters}
        self.macros[name] = _Macro(defaults, bool(parameters) and parameters[-1][1] == "vararg", body)

    def _call(self, name: str, rest: str, line: Line) -> list[Line]:
        macro = self.macros[name]
        values = dict(macro.defaults)
        parameters = list(macro.defaults)
        given = _split_arguments(rest, len(parameters) if macro.takes_rest else 0)
        for position, argument in enumerate(given):
            keyword, equals, value = argument.partition("=")
            if equals and keyword in values:
                values[keyword] = _unquote(value)
            elif argument and position >= len(parameters):
                raise SourceMistakeError(f"macro {name} takes {len(parameters)} arguments, not {len(given)}", argument)
            elif argument:
                values[parameters[position]] = _unquote(argument)
        values["@"] = str(self.expansions)
        self.expansions += 1
        return self._substitute(macro.body, values, line)

    @staticmethod
    def _substitute(body: list[Line], values: dict[str, str], caller: Line | None) -> list[Line]:
        def fill(found: re.Match[str]) -> str:
            return "" if found[1] == "()" else values.get(found[1], found[0])

        return [Line(_ESCAPE.sub(fill, line.text), line.file, line.number, caller or line.caller) for line in body]
