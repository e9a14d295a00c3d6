"""`@native`: tracing a function by walking its syntax, so that its `if`, `while` and `for` become branches."""

import ast
import builtins
import ctypes
import functools
import inspect
import operator
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ParamSpec, TypeVar, get_type_hints

from ipuflow.base.syntax import parse_module
from ipuflow.jit.builder import Module, allocate, current, defining, do, emit, is_tracing, leave, new_block
from ipuflow.jit.control import finish
from ipuflow.jit.integers import Int, larger, operand, smaller, traced, truth
from ipuflow.jit.records import Record, Reference, ctype_of

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.USub: operator.neg,
    ast.Invert: operator.invert,
    ast.Not: lambda value: value == 0,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_BUILTINS = vars(builtins) | {
    "min": lambda *values: functools.reduce(smaller, values),
    "max": lambda *values: functools.reduce(larger, values),
}


def native(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Mark a function of integers, records and arrays, which returns an integer or nothing."""

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        if not is_tracing():
            return function(*arguments, **keywords)
        name = define(function, current().module)
        return _call(f"@{name}", inspect.signature(function).bind(*arguments, **keywords).args)

    return run


def _call(callee: str, arguments: Iterable[Any]) -> int:
    passed = (
        f"ptr {argument._pointer}" if isinstance(argument, Reference) else f"i64 {operand(argument)}"
        for argument in arguments
    )
    return traced(f"call i64 {callee}({', '.join(passed)})")


def call_at(address: int, *arguments: Any) -> int:
    """Call the machine code that `jit.compile_now` made. Only for traced code."""
    return _call(emit(f"inttoptr i64 {operand(address)} to ptr"), arguments)


def parameter_types(function: Callable[..., Any]) -> dict[str, Any]:
    """Each parameter's C type. Records are passed by reference."""
    hints = get_type_hints(function, include_extras=True)
    types = {name: ctype_of(hints[name]) for name in inspect.signature(function).parameters}
    return {name: ctypes.POINTER(ctype) if issubclass(ctype, Record) else ctype for name, ctype in types.items()}


def symbol_of(function: Callable[..., Any]) -> str:
    return f"{function.__module__}.{function.__name__}"


def define(function: Callable[..., Any], module: Module, exported: bool = False) -> str:
    """Trace a function into a module, unless it is there already. Returns its name there."""
    name = symbol_of(function)
    if name not in module.definitions:
        with tracing(function, module, "" if exported else "internal") as arguments:
            walker = _Walker(function)
            for key, value in arguments.items():
                walker.bind(key, value)
            walker.block(walker.tree.body)
    return name


@contextmanager
def tracing(
    function: Callable[..., Any], module: Module, linkage: str = "", pointer: str = "ptr"
) -> Iterator[dict[str, Any]]:
    """Trace a body that has the name and the parameters of `function`. Gives those parameters."""
    name = symbol_of(function)
    types = parameter_types(function)
    pointers = {key: ctype._type_ for key, ctype in types.items() if issubclass(ctype, ctypes._Pointer)}
    parameters = ", ".join(f"{pointer if key in pointers else 'i64'} %in.{key}" for key in types)
    with defining(module, name, f"define {linkage} i64 @{name}({parameters}) nounwind"):
        yield {
            key: Reference(f"%in.{key}", pointers[key], True) if key in pointers else Int(f"%in.{key}") for key in types
        }


class _Variable:
    """A local that may change at run time: an integer, or a reference of one type."""

    def __init__(self, example: Any) -> None:
        self.slot = allocate(8)
        self.shape = (example._ctype, example._is_array) if isinstance(example, Reference) else None

    def get(self) -> Any:
        if self.shape:
            return Reference(emit(f"load ptr, ptr {self.slot}"), *self.shape)
        return Int(emit(f"load i64, ptr {self.slot}"))

    def set(self, value: Any) -> None:
        do(f"store {f'ptr {value._pointer}' if self.shape else f'i64 {operand(value)}'}, ptr {self.slot}")


class _Walker:
    def __init__(self, function: Callable[..., Any]) -> None:
        tree = parse_module(textwrap.dedent(inspect.getsource(function))).body[0]
        assert isinstance(tree, ast.FunctionDef)
        self.tree = tree
        self.function = function
        self.locals: dict[str, Any] = {}
        self.loops: list[tuple[str, str]] = []  # where `continue` and `break` go

    def bind(self, name: str, value: Any) -> None:
        """Integers and references live at run time. Any other object exists only while tracing."""
        if not isinstance(value, int | Int | Reference):
            self.locals[name] = value
            return
        if name not in self.locals:
            self.locals[name] = _Variable(value)
        self.locals[name].set(value)

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            try:
                self._statement(statement)
            except Exception as error:
                error.add_note(f"while tracing {self.function.__name__}: {ast.unparse(statement).splitlines()[0]}")
                raise

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(value):
                self._value(value)
            case ast.Assign(targets, value):
                result = self._value(value)
                for target in targets:
                    self._assign(target, result)
            case ast.AnnAssign(target, _, value) if value:
                self._assign(target, self._value(value))
            case ast.AugAssign(target, op, value):
                self._assign(target, _OPERATORS[type(op)](self._value(target), self._value(value)))
            case ast.If(test, body, orelse):
                self._branch(self._value(test), lambda: self.block(body), lambda: self.block(orelse))
            case ast.While(test, body, []):
                self._loop(lambda: self._value(test), body)
            case ast.For(ast.Name(name), ast.Call(ast.Name("range"), arguments), body, []):
                self._count(name, [self._value(argument) for argument in arguments], body)
            case ast.Continue() | ast.Break():
                next_pass, after_loop = self.loops[-1]
                leave(f"br label {after_loop if isinstance(node, ast.Break) else next_pass}")
            case ast.Return(value):
                finish(self._value(value) if value else 0)
            case _:
                raise SyntaxError("this statement cannot be traced")

    def _assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(name):
                self.bind(name, value)
            case ast.Attribute(owner, name):
                setattr(self._value(owner), name, value)
            case ast.Subscript(owner, index):
                self._value(owner)[self._value(index)] = value
            case ast.Tuple(parts):
                for part, item in zip(parts, value, strict=True):
                    self._assign(part, item)
            case _:
                raise SyntaxError("this assignment cannot be traced")

    def _branch(self, test: Any, if_true: Callable[[], None], if_false: Callable[[], None]) -> None:
        then = new_block()
        otherwise = new_block()
        after = new_block()
        leave(f"br i1 {truth(test)}, label {then}, label {otherwise}", then)
        if_true()
        leave(f"br label {after}", otherwise)
        if_false()
        leave(f"br label {after}", after)

    def _loop(self, goes_on: Callable[[], Any], body: list[ast.stmt]) -> None:
        top = new_block()
        inside = new_block()
        after = new_block()
        leave(f"br label {top}", top)
        leave(f"br i1 {truth(goes_on())}, label {inside}, label {after}", inside)
        self.loops.append((top, after))
        self.block(body)
        self.loops.pop()
        leave(f"br label {top}", after)

    def _count(self, name: str, arguments: list[Any], body: list[ast.stmt]) -> None:
        start, stop, step = (0, arguments[0], 1) if len(arguments) == 1 else (*arguments, 1)[:3]
        counter = _Variable(start)
        counter.set(start)

        def advance() -> Any:
            index = counter.get()
            self.bind(name, index)
            counter.set(index + step)
            # A step that is only known at run time must be positive.
            return index > stop if isinstance(step, int) and step < 0 else index < stop

        self._loop(advance, body)

    def _either(self, test: Any, if_true: Callable[[], Any], if_false: Callable[[], Any]) -> Any:
        result = _Variable(0)
        self._branch(test, lambda: result.set(if_true()), lambda: result.set(if_false()))
        return result.get()

    def _value(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                found = next(scope for scope in (self.locals, self.function.__globals__, _BUILTINS) if name in scope)[
                    name
                ]
                return found.get() if isinstance(found, _Variable) else found
            case ast.Attribute(owner, name):
                return getattr(self._value(owner), name)
            case ast.Subscript(owner, index):
                return self._value(owner)[self._value(index)]
            case ast.Tuple(parts):
                return tuple(map(self._value, parts))
            case ast.Call(callee, arguments, keywords):
                named = {str(keyword.arg): self._value(keyword.value) for keyword in keywords}
                return self._value(callee)(*map(self._value, arguments), **named)
            case ast.UnaryOp(unary, value):
                return _OPERATORS[type(unary)](self._value(value))
            case ast.BinOp(left, binary, right):
                return _OPERATORS[type(binary)](self._value(left), self._value(right))
            case ast.Compare(left, relations, others):
                values = [self._value(operand) for operand in (left, *others)]
                links = (_OPERATORS[type(relation)](*values[i : i + 2]) for i, relation in enumerate(relations))
                return functools.reduce(operator.and_, links)
            case ast.IfExp(test, if_true, if_false):
                return self._either(self._value(test), lambda: self._value(if_true), lambda: self._value(if_false))
            case ast.BoolOp(_, [only]):
                return self._value(only)
            case ast.BoolOp(joiner, [head, *tail]):
                first = self._value(head)
                outcomes = [lambda: first, lambda: self._value(ast.BoolOp(joiner, tail))]
                return self._either(first, *(outcomes if isinstance(joiner, ast.Or) else outcomes[::-1]))
        raise SyntaxError(f"this expression cannot be traced: {ast.unparse(node)}")
