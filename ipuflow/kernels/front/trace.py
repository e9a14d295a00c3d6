"""From a kernel's syntax to its blocks."""

import ast
from functools import partial

from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front import narrow
from ipuflow.kernels.front.analysis import privacy, sharing
from ipuflow.kernels.front.context import Choices, Mode, RestartError
from ipuflow.kernels.front.expressions import Function
from ipuflow.kernels.front.loops.tracing import LoopTracer
from ipuflow.kernels.front.values import IN_M, LaneValue, half_of, scalar
from ipuflow.kernels.ir import SsaBuilder, trailing_zeros
from ipuflow.kernels.source import KernelParameter, function_named, parameters_of
from ipuflow.kernels.types import NARROW, TYPES, Type
from ipuflow.target.dtypes import FLOAT8S


def trace(tree: ast.Module, name: str, choices: Choices) -> SsaBuilder:
    definition = function_named(tree, name)
    while True:
        try:
            return _attempt(LoopTracer(choices), tree, definition)
        except RestartError:
            continue
        except RecursionError:
            raise MistakeError(
                "the kernel is nested too deeply; split its longest expression", definition.lineno
            ) from None
        except MistakeError as mistake:
            raise MistakeError(mistake.message, mistake.line or definition.lineno, mistake.related) from None


def _attempt(t: LoopTracer, tree: ast.Module, definition: ast.FunctionDef) -> SsaBuilder:
    parameters = parameters_of(definition)
    arguments = [_argument(t, parameter) for parameter in parameters]
    t.b.array_arguments = [position for position, parameter in enumerate(parameters) if parameter.is_array]
    t.load_module(tree)
    run = partial(t.inline, Function(definition, t.module), arguments, {})
    if t.choices.mode is Mode.SERIAL:
        result = t.branch(integers.is_zero(t.b, t.worker), run, lambda: None, chance=0.99)
    else:
        result = run()
        sharing.check(t)
        if t.choices.is_users and not t.choices.tactics.chosen:  # no tactic changes what a kernel means
            privacy.check(t)
        sharing.place_barriers(t)
    _check_rebinding(t, definition)
    if result is not None:
        raise MistakeError("a kernel returns nothing; store its result in an Out array")
    return t.b


def _check_rebinding(t: LoopTracer, definition: ast.FunctionDef) -> None:
    """`y += 1` and `y = x` only move an address. If `y` is then never written, they were meant as in NumPy."""
    written = {parameter.name for parameter in parameters_of(definition) if parameter.is_written}
    touches = [touch for touch in t.memory.touches if touch.place.arrays & ~t.memory.private]
    has_stores = any(touch.stored for touch in touches)
    for node in ast.walk(definition):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id in written:
            bit = 1 << t.memory.names.index(node.id)
            if not has_stores or not any(touch.place.arrays & bit for touch in touches):
                message = f'this changes what "{node.id}" names, and none of its elements; assign to {node.id}[i]'
                raise MistakeError(message, node.lineno)


def _narrow_argument(b: SsaBuilder, kind: str, offset: int) -> LaneValue:
    """It is passed in the low bytes of a word."""
    if kind not in FLOAT8S:
        return narrow.converted(b, scalar(b.pure("argument", (), "m", 1, (offset, 4))), kind)
    pair = narrow.from_bits(b, b.pure("argument", (), "a", 1, (offset, 4)), Type(kind, 2))
    return scalar(half_of(b, pair.parts[0], 0), pair.type.kind)


def _argument(t: LoopTracer, parameter: KernelParameter) -> object:
    type = TYPES[parameter.type]
    offset = t.b.reserve(4)
    if not parameter.is_array and type.kind in NARROW:
        return _narrow_argument(t.b, type.kind, offset)
    if not parameter.is_array:
        return LaneValue(type, (t.b.pure("argument", (), "m" if type.kind in IN_M else "a", 1, (offset, type.size)),))
    address = t.b.pure("argument", (), "m", 1, (offset, 4))
    address.zeros = trailing_zeros(parameter.alignment)
    array = t.memory.new_array(parameter.name, type, address)
    if not parameter.is_written:
        t.memory.read_only |= array.arrays
    return array
