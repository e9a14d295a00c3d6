"""The C preprocessor, as kernels use it: `$` ends a name, and an expansion gains no spaces."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ipuflow.asm import expressions
from ipuflow.asm.conditionals import Conditionals
from ipuflow.asm.includes import Finder
from ipuflow.asm.source import NESTING, Line, SourceMistakeError

MAX_INCLUDE_DEPTH = 32
MAX_DEFINE_DEPTH = 64
MAX_LINES = 1_000_000
MAX_TOKENS = 5_000_000

_STRING = r'"(?:[^"\\\n]|\\.)*"'
_TOKEN = re.compile(rf"{_STRING}|[A-Za-z_]\w*|\d\w*|\s+|##|.", re.ASCII)
_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_DIRECTIVE = re.compile(r"\s*#\s*(\w*)\s*(.*)")
_DEFINITION = re.compile(r"([A-Za-z_]\w*)(?:\(([^)]*)\))?\s*(.*)")
_DEFINED = re.compile(r"\bdefined\s*(?:\(\s*(\w+)\s*\)|(\w+))")
_CONTINUED = "\0"


class _Define(NamedTuple):
    parameters: list[str] | None
    body: list[str]


def preprocess(text: str, name: str, finders: Sequence[Finder], defines: Mapping[str, str]) -> list[Line]:
    """The lines of `text` after preprocessing. The finders are asked in turn for each include."""
    return list(_Preprocessor(finders, defines).file(text, name, 0))


def _logical_lines(text: str, name: str) -> Iterator[Line]:
    """Lines without comments, with continuations joined."""

    def blank(found: re.Match[str]) -> str:
        if found[0].startswith('"'):
            return found[0]
        if found[0].startswith("/*") and not found[0][2:].endswith("*/"):
            number = 1 + sum(text.count(end, 0, found.start()) for end in ("\n", _CONTINUED))
            raise Line("/*", name, number).error("this comment is never closed")
        return " " + _CONTINUED * (found[0].count("\n") + found[0].count(_CONTINUED))

    if "\0" in text:
        raise Line("", name, 1).error("this is not a text file; save it as UTF-8")
    # A marker stands for each line break that is removed, so that the numbers stay right.
    text = re.sub(r"\\[ \t]*\n", _CONTINUED, re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")))
    number = 1
    for piece in _COMMENT.sub(blank, text).split("\n"):
        yield Line(piece.replace(_CONTINUED, ""), name, number)
        number += 1 + piece.count(_CONTINUED)


class _Preprocessor:
    def __init__(self, finders: Sequence[Finder], defines: Mapping[str, str]) -> None:
        self.finders = finders
        self.defines = {name: _Define(None, _TOKEN.findall(body)) for name, body in defines.items()}
        self.included_once: set[str] = set()
        self.lines_left = MAX_LINES
        self.tokens_left = MAX_TOKENS

    def file(self, text: str, name: str, depth: int) -> Iterator[Line]:
        conditionals = Conditionals("#endif")
        for line in _logical_lines(text, name):
            try:
                self.lines_left -= 1
                if self.lines_left < 0:
                    raise SourceMistakeError(f"the source and its includes pass the limit of {MAX_LINES:,} lines")
                if directive := _DIRECTIVE.match(line.text):
                    word = directive[1]
                    rest = directive[2].strip()
                    if not self._condition(conditionals, word, rest, line) and conditionals.active:
                        yield from self._directive(word, rest, line, depth)
                elif conditionals.active and line.text.strip():
                    yield line.with_text(self._expanded(line.text))
            except SourceMistakeError as mistake:
                raise line.error(mistake.message, mistake.culprit) from None
        conditionals.finish()

    def _condition(self, conditionals: Conditionals, word: str, rest: str, line: Line) -> bool:
        match word:
            case "if":
                conditionals.open(line, lambda: self._holds(rest))
            case "ifdef" | "ifndef":
                conditionals.open(line, lambda: (rest in self.defines) == (word == "ifdef"))
            case "elif":
                conditionals.switch(lambda: self._holds(rest))
            case "else":
                conditionals.switch(None)
            case "endif":
                conditionals.close()
            case _:
                return False
        return True

    def _holds(self, text: str) -> bool:
        text = _DEFINED.sub(lambda found: str(int((found[1] or found[2]) in self.defines)), text)
        return expressions.parse(self._expanded(text), lambda name: int(name == "true"), expressions.C) != 0

    def _directive(self, word: str, rest: str, line: Line, depth: int) -> Iterator[Line]:
        """Any other line that starts with `#` is a comment."""
        match word:
            case "define":
                if not (found := _DEFINITION.fullmatch(rest)):
                    raise SourceMistakeError("#define needs a name")
                parameters = None if found[2] is None else re.findall(r"\w+|\.\.\.", found[2])
                self.defines[found[1]] = _Define(parameters, _TOKEN.findall(re.sub(r"\s*##\s*", "##", found[3])))
            case "undef":
                self.defines.pop(rest, None)
            case "error":
                raise SourceMistakeError(rest)
            case "pragma" if rest == "once":
                self.included_once.add(line.file)
            case "include":
                if depth >= MAX_INCLUDE_DEPTH:
                    raise SourceMistakeError(f"includes nest more than {MAX_INCLUDE_DEPTH} deep; is a guard missing?")
                path, text = self._find(self._expanded(rest) if rest[:1] not in '"<' else rest, line.file)
                if path not in self.included_once:
                    yield from self.file(text, path, depth + 1)

    def _find(self, spelled: str, includer: str) -> tuple[str, str]:
        if not (found := re.fullmatch(r'"(.+)"|<(.+)>', spelled)):
            raise SourceMistakeError('#include needs a "file" or a <file>')
        wanted = found[1] or found[2]
        for find in self.finders:
            if file := find(wanted, includer):
                return file
        raise SourceMistakeError(f'cannot find "{wanted}" to include; is a -I folder missing?', spelled)

    def _expanded(self, text: str) -> str:
        if self.defines.keys().isdisjoint(_NAME.findall(text)):
            return text
        return "".join(self._expand(_TOKEN.findall(text), frozenset(), 0))

    def _expand(self, tokens: list[str], hidden: frozenset[str], depth: int) -> list[str]:
        """Replace the defined names in `tokens`, except those that are being expanded already."""
        self.tokens_left -= len(tokens)
        if self.tokens_left < 0 or depth > MAX_DEFINE_DEPTH:
            raise SourceMistakeError(f"defines nest over {MAX_DEFINE_DEPTH} deep, or make over {MAX_TOKENS:,} tokens")
        result = []
        pending = tokens[::-1]
        while pending:
            name = pending.pop()
            define = None if name in hidden else self.defines.get(name)
            if define is None or (define.parameters is not None and not _opens_call(pending)):
                result.append(name)
                continue
            body = define.body
            if define.parameters is not None:
                body = self._substitute(name, define.parameters, body, _take_arguments(pending), hidden, depth)
            if "##" in body:
                body = _TOKEN.findall("".join(token for token in body if token != "##"))
            result += self._expand(body, hidden | {name}, depth + 1)
        return result

    def _substitute(
        self, name: str, parameters: list[str], body: list[str], given: list[str], hidden: frozenset[str], depth: int
    ) -> list[str]:
        if parameters[-1:] == ["..."]:
            fixed = len(parameters) - 1
            parameters = [*parameters[:fixed], "__VA_ARGS__"]
            given = [*given[:fixed], ", ".join(given[fixed:])]
        if len(given) != len(parameters) and (parameters or given != [""]):
            raise SourceMistakeError(f"{name} takes {len(parameters)} arguments, not {len(given)}", name)
        arguments = dict(zip(parameters, given, strict=False))
        result: list[str] = []
        for index, token in enumerate(body):
            if token not in arguments:
                result.append(token)
            elif result[-1:] == ["#"]:
                result[-1] = f'"{arguments[token]}"'
            elif "##" in body[max(0, index - 1) : index + 2]:
                result += _TOKEN.findall(arguments[token])
            else:
                result += self._expand(_TOKEN.findall(arguments[token]), hidden, depth + 1)
        return result


def _opens_call(pending: list[str]) -> bool:
    return next((token for token in reversed(pending) if not token.isspace()), "") == "("


def _take_arguments(pending: list[str]) -> list[str]:
    while pending.pop() != "(":
        pass
    arguments: list[list[str]] = [[]]
    depth = 0
    while pending:
        token = pending.pop()
        depth += NESTING.get(token, 0)
        if depth < 0:
            return ["".join(argument).strip() for argument in arguments]
        if token == "," and depth == 0:
            arguments.append([])
        else:
            arguments[-1].append(token)
    raise SourceMistakeError("the arguments of a define must close on the same line", "(")
