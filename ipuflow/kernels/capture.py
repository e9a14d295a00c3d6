"""From a user's function to source text that stands alone.

Whatever the function takes from around it is written into the text: constants by value, and helpers as functions.
Comments, docstrings, line numbers and the names of modules are not, so changing those changes no key.
"""

import ast
import builtins
import inspect
import linecache
import math
import types
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ipuflow.base.callers import shown_path
from ipuflow.base.syntax import parse_expression, parse_module
from ipuflow.kernels.errors import KernelError, quoting
from ipuflow.kernels.front.builtins import BUILTINS
from ipuflow.kernels.hints import hint_for
from ipuflow.kernels.types import TYPES, ArrayKind, ArrayType, Intrinsic, Type

_MOST_ITEMS = 1024
_DEEPEST = 4
_MOST_HELPERS = 256
_MISSING = object()
_BUILTINS = (
    *("abs", "all", "any", "bool", "breakpoint", "divmod", "float", "int", "len", "max", "min", "pow", "print"),
    *("range", "sum"),
)
_MATH = ("ceil", "copysign", "cos", "exp", "exp2", "floor", "isnan", "log", "log2", "sin", "sqrt", "tanh", "trunc")
# Functions of other modules that the language has too, by identity.
_EQUIVALENTS: dict[int, str] = {
    **{id(getattr(builtins, name)): name for name in _BUILTINS},
    **{id(getattr(math, name)): name for name in (*_MATH, "erf", "erfc")},
    **{id(getattr(np, name)): name for name in (*_MATH, "abs", "maximum", "minimum", "rint", "where", "pow")},
    **{id(getattr(np, name)): name for name in ("float32", "float16", "int32", "uint32")},
    id(math.pow): "_math_pow",
    id(math.fabs): "abs",
    id(np.fabs): "abs",
    id(np.fmax): "max",
    id(np.fmin): "min",
}


class UndefinedError(KernelError):
    """A name has no value, though it may get one later."""


@dataclass
class Captured:
    name: str
    text: str
    places: list[tuple[str, int]] = field(repr=False)  # the file and line of each statement, in order

    @cached_property
    def origins(self) -> dict[int, tuple[str, int]]:
        """The file and line that each statement came from, by its line in the text."""
        numbers = (statement.lineno for statement in _statements(parse_module(self.text)))
        return dict(zip(numbers, self.places, strict=True))

    def locate(self, line: int) -> str:
        """Where a line of the text came from."""
        before = [place for number, place in self.origins.items() if number <= line]
        return _quoted(*(before or self.places)[-1])


def _statements(node: ast.AST) -> Iterator[ast.stmt]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.stmt):
            yield child
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _quoted(file: str, line: int) -> str:
    return f"{shown_path(file)}:{line}\n{linecache.getline(file, line)}"


def _error(file: str, line: int, message: str, kind: type[KernelError] = KernelError) -> KernelError:
    return kind(quoting(_quoted(file, line), message))


def capture(function: types.FunctionType) -> Captured:
    module = _Module()
    name = module.name_of(function, set())
    definitions = list[ast.FunctionDef]()
    places = list[tuple[str, int]]()
    try:
        while len(definitions) < len(module.names):
            helper, given = list(module.names)[len(definitions)]
            definitions.append(_Rewriter(helper, module).definition(given))
            lines = (statement.lineno for statement in (definitions[-1], *_statements(definitions[-1])))
            places += ((helper.__code__.co_filename, line) for line in lines)
        return Captured(name, "\n".join(map(ast.unparse, definitions)) + "\n", places)
    except RecursionError:
        message = "the kernel is nested too deeply; split its longest expression"
        raise _error(function.__code__.co_filename, function.__code__.co_firstlineno, message) from None


class _Module:
    def __init__(self) -> None:
        self.names: dict[tuple[types.FunctionType, str], None] = {}

    def name_of(self, function: types.FunctionType, hidden: set[str]) -> str:
        """A name for a function that no other has, and that none of the caller's variables hides."""
        owners = {name: owner for owner, name in self.names}
        stem = function.__code__.co_name
        choices = (stem if number == 1 else f"{stem}_{number}" for number in range(1, 1 << 30))
        name = next(choice for choice in choices if choice not in hidden and owners.get(choice, function) is function)
        self.names[function, name] = None
        if len(self.names) > _MOST_HELPERS:
            message = f"a kernel uses at most {_MOST_HELPERS} helper functions"
            raise _error(function.__code__.co_filename, function.__code__.co_firstlineno, message)
        return name


class _Rewriter(ast.NodeTransformer):
    def __init__(self, function: types.FunctionType, module: _Module) -> None:
        self.function = function
        self.module = module
        self.code = function.__code__
        self.variables = {*self.code.co_varnames, *self.code.co_cellvars}
        self.line = self.code.co_firstlineno

    def _error(self, message: str, kind: type[KernelError] = KernelError) -> KernelError:
        return _error(self.code.co_filename, self.line, message, kind)

    def definition(self, name: str) -> ast.FunctionDef:
        node = self._parsed()
        if "lang" in self.variables:
            raise self._error('a kernel cannot have a variable called "lang"; rename it')
        given = node.args
        function = self.function
        for argument in (*given.posonlyargs, *given.args, *given.kwonlyargs):
            self.line = argument.lineno
            argument.annotation = self._annotation(argument.annotation, function.__annotations__.get(argument.arg))
        given.defaults = [self._literal(default, "a default") for default in function.__defaults__ or ()]
        named = function.__kwdefaults__ or {}
        given.kw_defaults = [self._literal(named[a.arg], a.arg) if a.arg in named else None for a in given.kwonlyargs]
        body = node.body if ast.get_docstring(node) is None else node.body[1:]
        body = body or [ast.copy_location(ast.Pass(), node)]
        node.name = name
        node.decorator_list = []
        node.returns = None
        node.body = list(map(self.visit, body))
        return node

    def _parsed(self) -> ast.FunctionDef:
        if self.code.co_name == "<lambda>":
            raise self._error("a kernel and its helpers are written with def, not lambda")
        try:
            lines, first = inspect.getsourcelines(self.code)
            source = "".join(lines).removeprefix("\ufeff")
            if source[0].isspace():  # an indented def parses only inside a block
                (block,) = ast.increment_lineno(parse_module(f"if 1:\n{source}"), first - 2).body
                node = next(_statements(block))
            else:
                node = ast.increment_lineno(parse_module(source), first - 1).body[0]
        except (OSError, SyntaxError, ValueError, IndexError):
            fix = "define it in a file that is saved as UTF-8, or give ipu.kernel its text"
            raise self._error(f"the source of {self.code.co_name} cannot be read; {fix}") from None
        if not isinstance(node, ast.FunctionDef) or node.name != self.code.co_name:
            raise self._error(
                f"{self.code.co_name} must be a plain def, in a file that has not changed since it was run"
            )
        return node

    def _annotation(self, node: ast.expr | None, evaluated: object = "") -> ast.expr | None:
        """Only the language's own types mean anything, so other annotations are dropped."""
        try:
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                node = parse_expression(node.value)
            value = self._value(node) if node and isinstance(evaluated, str) else evaluated
        except (KernelError, SyntaxError):
            return None
        is_type = isinstance(value, Type | ArrayType) or _EQUIVALENTS.get(id(value)) in ("float", "int", *TYPES)
        return self._literal(value, "a type") if is_type else None

    def visit(self, node: ast.AST) -> Any:
        self.line = getattr(node, "lineno", self.line)
        if isinstance(node, ast.AnnAssign):
            annotation = self._annotation(node.annotation) or ast.Constant(None)
            node.target, node.value = self.visit(node.target), node.value and self.visit(node.value)
            node.annotation = annotation
            return node
        if isinstance(node, ast.Lambda | ast.FunctionDef | ast.ListComp | ast.GeneratorExp | ast.ClassDef | ast.Raise):
            return node  # the compiler has a better message for these than any of their names would get
        is_read = isinstance(node, ast.Name | ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Load)
        if is_read and isinstance(node, ast.expr) and (value := self._value(node)) is not _MISSING:
            return self._literal(value, ast.unparse(node))
        return self.generic_visit(node)

    def _value(self, node: ast.expr) -> object:
        """What an expression means, if it only reaches into what lies outside the function."""
        match node:
            case ast.Name(name) if name not in self.variables:
                return self._outer(name)
            case ast.Attribute(base, name) if (owner := self._value(base)) is not _MISSING:
                if name in _BUILTINS and getattr(owner, "__name__", "") == "ipuflow.lang":
                    return getattr(builtins, name)
                if not hasattr(owner, name):
                    raise self._error(f'{ast.unparse(base)} has no "{name}"; {hint_for(name, dir(owner))}')
                return getattr(owner, name)
            case ast.Subscript(base, index) if isinstance(owner := self._value(base), dict | ArrayKind):
                items = [self._key(part) for part in (index.elts if isinstance(index, ast.Tuple) else [index])]
                key: Any = tuple(items) if isinstance(index, ast.Tuple) else items[0]
                if isinstance(owner, dict) and (not all(map(_is_hashable, items)) or key not in owner):
                    raise self._error(f"{ast.unparse(base)} needs a constant key that it has")
                return owner[key]
        return _MISSING

    def _key(self, node: ast.expr) -> object:
        return node.value if isinstance(node, ast.Constant) else self._value(node)

    def _outer(self, name: str) -> object:
        cells = dict(zip(self.code.co_freevars, self.function.__closure__ or (), strict=True))
        try:
            if name in cells:
                return cells[name].cell_contents
            return self.function.__globals__[name] if name in self.function.__globals__ else vars(builtins)[name]
        except (KeyError, ValueError):
            is_of_lang = name in BUILTINS or name in TYPES
            fix = f"write lang.{name}" if is_of_lang else hint_for(name, [*self.variables, *cells])
            raise self._error(f'"{name}" is not defined; {fix}', UndefinedError) from None

    def _literal(self, value: object, what: str, depth: int = 0) -> ast.expr:
        if hasattr(type(value), "from_assembly"):  # another kernel, as a helper
            value = vars(value).get("_function", value)
        if name := _EQUIVALENTS.get(id(value)) or (isinstance(value, Type | Intrinsic) and repr(value)):
            return _of_language(name)
        if isinstance(value, ArrayType):
            return parse_expression(repr(value))
        if isinstance(value, np.generic | np.ndarray) and value.dtype.kind in "biuf" and value.size <= _MOST_ITEMS:
            if value.ndim:
                return self._literal(tuple(np.asarray(value)), what, depth)
            plain = self._literal(value.item(), what)
            return ast.Call(_of_language(value.dtype.name), [plain], []) if value.dtype.name in TYPES else plain
        if value is None or isinstance(value, bool | str):
            return ast.Constant(value)
        if isinstance(value, int | float):
            return _number(value)
        if isinstance(value, tuple | list | range) and len(value) <= _MOST_ITEMS and depth < _DEEPEST:
            return ast.Tuple([self._literal(item, what, depth + 1) for item in value], ast.Load())
        if isinstance(value, types.FunctionType) and value.__module__.partition(".")[0] not in ("numpy", "ipuflow"):
            return ast.Name(self.module.name_of(value, {*self.variables, "lang"}), ast.Load())
        if callable(value):
            raise self._error(
                f"a kernel cannot call {what}; it can call the names of lang, and helpers written with def, and can "
                f"use a constant that is computed outside it; {hint_for(what.rpartition('.')[2], ())}"
            )
        kind = f"a number, or a tuple of up to {_MOST_ITEMS:,}"
        raise self._error(f"{what} is a {type(value).__name__}, and a kernel can take in only {kind}; pass an array")


def _is_hashable(key: object) -> bool:
    return isinstance(key, str | int | float | Type)


def _of_language(name: str) -> ast.expr:
    return ast.Attribute(ast.Name("lang", ast.Load()), name, ast.Load())


def _number(value: float) -> ast.expr:
    if isinstance(value, float) and math.isnan(value):
        return _of_language("nan")
    if value < 0 or (value == 0 and math.copysign(1, value) < 0):
        return ast.UnaryOp(ast.USub(), _number(-value))
    return (
        _of_language("inf") if value == math.inf else ast.Constant((float if isinstance(value, float) else int)(value))
    )
