"""Constant expressions. What cannot be folded at once stays a tree until its labels are known."""

import operator
import re
import struct
from collections.abc import Callable
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from ipuflow.asm.source import SourceMistakeError

MAX_OPERATORS = 200

Expression: TypeAlias = "int | str | BinaryOperation"


class BinaryOperation(NamedTuple):
    symbol: str
    left: Expression
    right: Expression


class Address(NamedTuple):
    """A constant past an anchor: a section's number, an undefined symbol's name, or None for zero."""

    anchor: int | str | None
    offset: int


class Dialect(NamedTuple):
    levels: tuple[tuple[str, ...], ...]  # binary operators, loosest first
    true: int  # the value of a comparison that holds


_ORDER = ("<", "<=", ">", ">=")
GNU = Dialect((("||",), ("&&",), ("==", "!=", *_ORDER), ("+", "-"), ("|", "&", "^"), ("*", "/", "%", "<<", ">>")), -1)
C = Dialect(
    (("||",), ("&&",), ("|",), ("^",), ("&",), ("==", "!="), _ORDER, ("<<", ">>"), ("+", "-"), ("*", "/", "%")), 1
)

NAME = r"[A-Za-z_.$][\w.$]*"
_TOKEN = re.compile(
    r"\s*(?:(?P<half>(?:\d+\.\d*(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+|inf|nan)h\b)"
    r"|(?P<real>\d+\.\d*)"
    r"|(?P<integer>0[xX][0-9a-fA-F]+|0[bB][01]+|\d+)[uUlL]*(?!\w)"
    rf"|(?P<name>{NAME}|\d+[bf]\b)"
    r"|(?P<operator><<|>>|<=|>=|==|!=|&&|\|\||[-+*/%|&^~!<>()])"
    r"|(?P<other>\S+))",
    re.ASCII,
)


def _divide(a: int, b: int) -> int:
    if b == 0:
        raise SourceMistakeError("division by zero")
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": _divide,
    "%": lambda a, b: a - _divide(a, b) * b,
    "<<": lambda a, b: a << (b & 63),
    ">>": lambda a, b: a >> (b & 63),
    "|": operator.or_,
    "&": operator.and_,
    "^": operator.xor,
    "&&": lambda a, b: int(bool(a and b)),
    "||": lambda a, b: int(bool(a or b)),
}
_COMPARISONS: dict[str, Callable[[int, int], bool]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


def _apply(symbol: str, left: Expression, right: Expression, true: int = GNU.true) -> Expression:
    if not (isinstance(left, int) and isinstance(right, int)):
        return BinaryOperation(symbol, left, right)
    if symbol in _COMPARISONS:
        return true * _COMPARISONS[symbol](left, right)
    return _wrap(_ARITHMETIC[symbol](left, right))


@lru_cache(4096)
def _tokens_backwards(text: str) -> tuple[tuple[str | None, str], ...]:
    tokens = tuple((found.lastgroup, found[found.lastgroup or 0]) for found in _TOKEN.finditer(text))
    if sum(kind == "operator" for kind, _ in tokens) > MAX_OPERATORS:
        raise SourceMistakeError(f"an expression may hold at most {MAX_OPERATORS} operators; name its parts with .set")
    return tokens[::-1]


@cache
def _bindings(dialect: Dialect) -> dict[str, int]:
    return {symbol: level for level, symbols in enumerate(dialect.levels) for symbol in symbols}


def parse(text: str, look_up: Callable[[str], Expression], dialect: Dialect = GNU) -> Expression:
    """Parse and fold `text`. `look_up` says what each name stands for."""
    parser = _Parser(text, look_up, dialect)
    result = parser.binary(0)
    if parser.tokens:
        _, token = parser.tokens[-1]
        raise SourceMistakeError(f'unexpected "{token}"; is a comma missing?', token)
    return result


class _Parser:
    def __init__(self, text: str, look_up: Callable[[str], Expression], dialect: Dialect) -> None:
        self.text = text
        self.look_up = look_up
        self.dialect = dialect
        self.binding = _bindings(dialect)
        self.tokens = list(_tokens_backwards(text))

    # binary = unary (operator binary)*
    def binary(self, loosest: int) -> Expression:
        tokens = self.tokens
        left = self.unary()
        while tokens and self.binding.get(tokens[-1][1], -1) >= loosest:
            symbol = tokens.pop()[1]
            left = _apply(symbol, left, self.binary(self.binding[symbol] + 1), self.dialect.true)
        return left

    # unary = ("+" | "-" | "~" | "!") unary | "(" binary ")" | number | name
    def unary(self) -> Expression:
        tokens = self.tokens
        if not tokens:
            raise SourceMistakeError("a value is missing", self.text.strip())
        match tokens.pop():
            case _, "-" if tokens and tokens[-1][0] == "half":
                return _half_bits(tokens.pop()[1]) | 0x8000
            case _, "+" | "-" as sign:
                return _apply(sign, 0, self.unary())
            case _, "~":
                return _apply("^", self.unary(), -1)
            case _, "!":
                return _apply("^", _apply("||", self.unary(), 0), 1)
            case _, "(":
                inner = self.binary(0)
                if not tokens or tokens.pop()[1] != ")":
                    raise SourceMistakeError('a "(" is never closed', "(")
                return inner
            case "half", token:
                return _half_bits(token)
            case "integer", token:
                return _integer(token)
            case "name", token:
                return self.look_up(token)
            case "real", token:
                raise SourceMistakeError(f"a real number needs the suffix h, for half precision: {token}h", token)
            case _, token:
                raise SourceMistakeError(f'expected a value, not "{token}"', token)
        raise AssertionError


def _integer(token: str) -> int:
    try:
        value = int(token, 8 if re.fullmatch(r"0\d+", token) else 0)
    except ValueError:
        raise SourceMistakeError(f"{token[:30]} is not a valid number (a leading 0 means octal)", token) from None
    if value >> 64:
        raise SourceMistakeError("a number may have at most 64 bits", token)
    return _wrap(value)


def _half_bits(token: str) -> int:
    try:
        return int.from_bytes(struct.pack("<e", float(token[:-1])), "little")
    except OverflowError:
        raise SourceMistakeError(f"{token} is too large for half precision, which ends at 65504", token) from None


def evaluate(expression: Expression, locate: Callable[[str], Address]) -> Address | None:
    """Reduce an expression to one anchor plus a constant, or give None if that is not possible (yet)."""
    if isinstance(expression, int):
        return Address(None, expression)
    if isinstance(expression, str):
        return locate(expression)
    symbol = expression.symbol
    left, right = evaluate(expression.left, locate), evaluate(expression.right, locate)
    if left is None or right is None:
        return None
    if symbol == "-" and left.anchor == right.anchor:
        anchor = None
    elif symbol in ("+", "-") and right.anchor is None:
        anchor = left.anchor
    elif left.anchor is None and (symbol == "+" or right.anchor is None):
        anchor = right.anchor
    else:
        return None
    offset = _apply(symbol, left.offset, right.offset)
    assert isinstance(offset, int)
    return Address(anchor, offset)
