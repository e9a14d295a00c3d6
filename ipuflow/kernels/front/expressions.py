"""Evaluating expressions."""

import ast
import inspect
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import arithmetic, builtins, operators, speculation, values
from ipuflow.kernels.front.builtins import BUILTINS, HARMLESS, PRIMITIVES, Builtin
from ipuflow.kernels.front.context import Choices, Mode, RestartError, TraceContext, known, number, whole_constant
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.printing import FormattedText
from ipuflow.kernels.front.values import LaneValue
from ipuflow.kernels.front.variables import Names, Undefined, describe, resolved
from ipuflow.kernels.hints import hint_for
from ipuflow.kernels.ir import SsaNode
from ipuflow.kernels.types import ALIASES, TRUTHS, TYPES, Type

LANGUAGE: Names = {**TYPES, **ALIASES, **BUILTINS, "inf": math.inf, "nan": math.nan, "pi": math.pi}
_ABSENT = object()
_ARRAY_HINT = "an array has only .view, so pass its length as an int32"
_UNSUPPORTED = {
    ast.List: "lists; use a tuple, or lang.local for an array",
    ast.ListComp: "comprehensions; use a for loop",
    ast.GeneratorExp: "generators; use a for loop",
    ast.Lambda: "lambdas; define a helper function outside the kernel",
    ast.FunctionDef: "nested functions; define the helper outside the kernel",
    ast.Assert: "assert; store a flag, and test it in the graph with g.assert_true",
    ast.Import: "imports; import outside the kernel",
    ast.ImportFrom: "imports; import outside the kernel",
    ast.NamedExpr: ":= operator; assign on a line of its own",
    ast.Starred: "* unpacking",
}


@dataclass(frozen=True, eq=False)
class Function:
    definition: ast.FunctionDef
    module: Names
    is_library: bool = False


def _is_negative(index: ast.expr, position: object) -> bool:
    if isinstance(position, LaneValue):  # such as the variable of a short loop, which the compiler chose to unroll
        return isinstance(index, ast.UnaryOp) and (known(position) or 0) < 0
    return isinstance(position, int) and position < 0


def unsupported(node: ast.AST) -> MistakeError:
    kind = "statements" if isinstance(node, ast.stmt) else "expressions"
    return MistakeError(f"kernels have no {_UNSUPPORTED.get(type(node), f'{type(node).__name__.lower()} {kind}')}")


@cache
def _signature(function: Callable[..., object]) -> inspect.Signature:
    return inspect.signature(function)


class Evaluator(TraceContext):
    def __init__(self, choices: Choices) -> None:
        super().__init__(choices)
        self.module: Names = {}

    @abstractmethod
    def inline(self, function: Function, arguments: Sequence[object], keywords: Names) -> object: ...

    def evaluate(self, node: ast.expr) -> object:
        try:
            if type(node) is ast.Name:
                return self.read(node.id)
            return self._evaluate(node)
        except MistakeError as mistake:
            if mistake.line is None and not self.in_library:
                mistake.line = node.lineno
            raise

    def _evaluate(self, node: ast.expr) -> object:
        match node:
            case ast.BinOp(left, op, right):
                return speculation.binary(self, op, self.evaluate(left), self.evaluate(right))
            case ast.Constant(int() | float() | str() | None as value):
                return value
            case ast.Call(function, arguments, keywords) if all(keyword.arg for keyword in keywords):
                callee = self.evaluate(function)
                given = [self.evaluate(argument) for argument in arguments]
                named = {str(keyword.arg): self.evaluate(keyword.value) for keyword in keywords}
                return speculation.call(
                    self, lambda *operands: self.call(callee, operands, named), given, isinstance(callee, Type)
                )
            case ast.Subscript(base, ast.Slice(first, last, None)):
                whole, start = self.subscripted(base, first) if first else (self.evaluate(base), None)
                return self._slice(whole, start, last and self.evaluate(last))
            case ast.Subscript(base, index) if not isinstance(index, ast.Slice):
                return self.item(*self.subscripted(base, index))
            case ast.UnaryOp(op, operand):
                return operators.unary(self, op, self.evaluate(operand))
            case ast.Compare(left, ops, rest):
                return self._compare(self.evaluate(left), ops, rest)
            case ast.Attribute(ast.Name("lang"), name) if "lang" not in self.names:
                return self._look_up(name, {})
            case ast.Attribute(base, name):
                if name != "view" or not isinstance(array := self.evaluate(base), ArrayValue):
                    owner = self.evaluate(base)
                    hint = _ARRAY_HINT if isinstance(owner, ArrayValue) else "use a function, such as lang.float16(v)"
                    raise MistakeError(f'{describe(owner)} has no "{name}" in a kernel; {hint}')
                return Builtin("view", partial(builtins.view, array))
            case ast.Tuple(items):
                return tuple(self.evaluate(item) for item in items)
            case ast.BoolOp(op, [first, *others]):
                return self._short_circuit(isinstance(op, ast.And), self.evaluate(first), others, [first])
            case ast.IfExp(test, yes, no):
                arms = partial(self.evaluate, yes), partial(self.evaluate, no)
                return self.either(self.evaluate(test), *arms, may_blend=self.are_harmless([yes, no], [test]))
            case ast.JoinedStr(parts):
                return FormattedText(tuple(map(self._formatted, parts)))
            case ast.Constant(value):
                raise MistakeError(f"kernels have no {type(value).__name__} values")
            case ast.Subscript():
                raise MistakeError("a slice cannot have a step; multiply the index instead")
        raise unsupported(node)

    def _formatted(self, part: ast.expr) -> tuple[object, str]:
        match part:
            case ast.FormattedValue(value, _, None | ast.JoinedStr([])):
                return self.evaluate(value), ""
            case ast.FormattedValue(value, _, ast.JoinedStr([ast.Constant(str(form))])):
                return self.evaluate(value), form
            case ast.FormattedValue():
                raise MistakeError("the format in an f-string must be written out, as in {x:.3f}")
        return self.evaluate(part), ""

    def read(self, name: str) -> object:
        thing = self.names.get(name, _ABSENT)
        return self._look_up(name, self.module) if thing is _ABSENT else self.defined(resolved(thing))

    def defined(self, thing: object) -> object:
        if not isinstance(thing, Undefined):
            return thing
        if thing.lost_in is None:
            raise MistakeError(thing.reason)
        self.choices.plain_loops.add(thing.lost_in)
        if self.choices.mode is Mode.HOPEFUL:
            raise self.restart_serially("a variable that a loop sets is used after it")
        raise RestartError

    def _look_up(self, name: str, module: Names) -> object:
        for scope in (module, LANGUAGE, PRIMITIVES if self.in_library else {}):
            if name in scope:
                return scope[name]
        raise MistakeError(f'"{name}" is not defined in a kernel; {hint_for(name, [*self.names, *module, *LANGUAGE])}')

    def call(self, callee: object, arguments: Sequence[object], keywords: Names) -> object:
        if isinstance(callee, Function):
            return self.inline(callee, arguments, keywords)
        if isinstance(callee, Type) and arguments and not keywords:
            return builtins.construct(self, callee, *arguments)
        if not isinstance(callee, Builtin):
            raise MistakeError(f"{describe(callee)} cannot be called like this")
        if not self.in_library:
            try:
                (inspect.signature if callee.name == "view" else _signature)(callee.function).bind(
                    self, *arguments, **keywords
                )
            except TypeError as error:
                raise MistakeError(f"{callee.name}: {error}") from None
        return callee.function(self, *arguments, **keywords)

    def subscripted(self, base: ast.expr, index: ast.expr) -> tuple[object, object]:
        """An index that is written as a negative constant is refused, since in Python it would count from the end."""
        whole = self.evaluate(base)
        position = self.evaluate(index)
        is_sum = isinstance(index, ast.BinOp) and any(isinstance(node, ast.Name) for node in ast.walk(index))
        if isinstance(whole, ArrayValue) and not whole.is_offset and not is_sum and _is_negative(index, position):
            raise MistakeError("an array has no length, so an index cannot count from its end; write x[n - 1]")
        return whole, position

    def item(self, base: object, index: object) -> object:
        if isinstance(base, ArrayValue):
            return self.memory.load(base, self.index_into(base, index))
        if isinstance(base, LaneValue) and base.type.lanes > 1:
            return values.some_lanes(self.b, base, _position(index, base.type.lanes, "a lane's number"), 1)
        if isinstance(base, tuple):
            if known(index) is None:
                raise MistakeError("the index of a tuple must be a constant; pass a table as an In array")
            return base[_position(index, len(base), "the index of a tuple")]
        raise MistakeError(f"{describe(base)} cannot be indexed")

    def index_into(self, array: ArrayValue, index: object) -> LaneValue:
        if isinstance(index, tuple):
            raise MistakeError("an array has one index; write x[row * width + column]")
        if array.element.lanes > 1:
            self.note_obstacle()
        return operators.integer(self, index, "an index")

    def _slice(self, base: object, first: object, last: object) -> object:
        if isinstance(base, ArrayValue):
            return self.memory.offset(base, operators.word(self, first or 0, "the start of a slice"))
        bounds = slice(
            *(None if bound is None else whole_constant(bound, "a slice's bound") for bound in (first, last))
        )
        if isinstance(base, tuple):
            return base[bounds]
        if not isinstance(base, LaneValue) or base.type.lanes == 1:
            raise MistakeError(f"{describe(base)} cannot be sliced")
        if len(lanes := range(base.type.lanes)[bounds]) not in (1, 2, 4):
            raise MistakeError(f"a slice of a vector has 1, 2 or 4 lanes, not {len(lanes)}")
        return values.some_lanes(self.b, base, lanes.start, len(lanes))

    def _compare(self, left: object, ops: Sequence[ast.cmpop], rest: Sequence[ast.expr]) -> object:
        right = self.evaluate(rest[0])
        holds = operators.compare(self, ops[0], left, right)
        if len(ops) == 1:
            return holds
        return self._both(
            True, holds, partial(self._compare, right, ops[1:], rest[1:]), self.are_harmless(rest[1:], [])
        )

    def _short_circuit(self, is_and: bool, left: object, rest: Sequence[ast.expr], done: list[ast.expr]) -> object:
        if not rest:
            return left

        def others() -> object:
            return self._short_circuit(is_and, self.evaluate(rest[0]), rest[1:], [*done, rest[0]])

        return self._both(is_and, left, others, self.are_harmless(rest, done))

    def _both(self, is_and: bool, left: object, others: Callable[[], object], may_blend: bool) -> object:
        if may_blend and known(left) is None and isinstance(left, LaneValue) and left.type.kind in TRUTHS:
            nodes_made = self.b.nodes_made
            right = others()
            if self.is_harmless_since(nodes_made) and isinstance(right, LaneValue) and right.type.kind in TRUTHS:
                return arithmetic.binary(self.b, "and" if is_and else "or", left, right)
        arms = others, lambda: left
        return self.either(left, *(arms if is_and else arms[::-1]), may_blend=may_blend)

    def either(self, test: object, yes: Callable[[], object], no: Callable[[], object], may_blend: bool) -> object:
        if (decided := self.decided(test)) is not None:
            return yes() if decided else no()
        if may_blend and isinstance(test, LaneValue):
            nodes_made = self.b.nodes_made
            results = speculation.arm(self, test, True, yes), speculation.arm(self, test, False, no)
            if self.is_harmless_since(nodes_made) and operators.can_blend(*results):
                return arithmetic.where(self.b, test, *map(number, results))
        return self.defined(self.branch(self.test_of(test), yes, no))

    def decided(self, test: object) -> bool | None:
        if test is None or isinstance(test, str | tuple):
            return bool(test)
        value = known(number(test))
        return None if value is None else bool(value)

    def test_of(self, test: object) -> SsaNode:
        if (value := values.typed(self.b, number(test))).type.lanes > 1:
            raise MistakeError(f"a branch needs one truth value, not {describe(test)}; use where, any or all")
        return arithmetic.test_word(self.b, value)

    def are_harmless(self, nodes: Sequence[ast.expr], done: Sequence[ast.expr]) -> bool:
        """Whether expressions can be computed needlessly, given those that have been computed already."""
        loaded = {
            ast.dump(part) for node in done for part in _always_evaluated(node) if isinstance(part, ast.Subscript)
        }
        for part in (part for node in nodes for part in ast.walk(node)):
            if isinstance(part, ast.Subscript) and ast.dump(part) not in loaded:
                if not isinstance(part.value, ast.Name) or not isinstance(
                    self.names.get(part.value.id), LaneValue | tuple
                ):
                    return False
            elif isinstance(part, ast.Call) and not self._is_harmless_function(part.func):
                return False
        return True

    def _is_harmless_function(self, node: ast.expr) -> bool:
        match node:
            case ast.Name(name) if name in self.names or name in self.module:
                return False
            case ast.Name(name) | ast.Attribute(ast.Name("lang"), name):
                return name in HARMLESS or name in TYPES or name in ALIASES
        return False


def _always_evaluated(node: ast.AST) -> list[ast.AST]:
    match node:
        case ast.BoolOp(_, [first, *_]) | ast.IfExp(first):
            children: list[ast.AST] = [first]
        case ast.Compare(left, _, [right, *_]):
            children = [left, right]
        case _:
            children = list(ast.iter_child_nodes(node))
    return [node, *(part for child in children for part in _always_evaluated(child))]


def _position(index: object, length: int, what: str) -> int:
    if not -length <= (position := whole_constant(index, what)) < length:
        raise MistakeError(f"{what} must be below {length}, not {position}")
    return position % length
