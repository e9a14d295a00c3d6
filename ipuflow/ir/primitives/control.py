"""Regions, and the nodes that carry values into, round and out of them.

A node may read any earlier node of its own region, or of one around it. A value leaves a loop or a branch only through
a `variable`: `assign` takes effect when its region's nodes have all run, and `read` gives the value by then.
"""

from dataclasses import dataclass

from ipuflow.ir.primitive import NoOptions, Primitive, Trait, require
from ipuflow.ir.types import NOTHING, Shape, TensorType, Type


@dataclass(frozen=True)
class Named:
    name: str


ENTRY = Primitive("entry", lambda options: NOTHING, Named, Trait.REGION)


@dataclass(frozen=True)
class CountedLoop:
    count: int
    # If it was rolled up from layers: for each operation of its body, the one that this stands for in each pass.
    layers: tuple[tuple[str, ...], ...] = ()


REPEAT = Primitive("repeat", lambda options: NOTHING, CountedLoop, Trait.REGION | Trait.LOOP)


def _infer_from_predicate(options: object, predicate: TensorType) -> Type:
    require(predicate.size == 1 and predicate.dtype == "bool", "a predicate is one bool")
    return NOTHING


# `while` runs its nodes again and again, and leaves at its `test` when that is false.
WHILE = Primitive("while", lambda options: NOTHING, traits=Trait.REGION | Trait.LOOP)
TEST = Primitive("test", _infer_from_predicate, traits=Trait.TERMINATOR | Trait.CARRIER)


@dataclass(frozen=True)
class If:
    when: bool  # its nodes run if the predicate equals this


IF = Primitive("if", _infer_from_predicate, If, Trait.REGION)


@dataclass(frozen=True)
class Call:
    """Its nodes run once. It gives the inputs of its `return`, which have the types `results`."""

    name: str
    results: tuple[TensorType, ...]


CALL = Primitive("call", lambda options: options.results, Call, Trait.REGION)
RETURN = Primitive("return", lambda options, *results: NOTHING, traits=Trait.TERMINATOR | Trait.CARRIER)


@dataclass(frozen=True)
class ResultOf:
    position: int


RESULT = Primitive("result", lambda options, results: results[options.position], ResultOf)


@dataclass(frozen=True)
class Variable:
    """Its input, if it has one, is its first value."""

    shape: Shape
    dtype: str


@dataclass(frozen=True)
class State:
    """A variable that lasts from call to call. With no input, it starts as zeros."""

    name: str
    shape: Shape
    dtype: str


def _infer_storage(options: Variable | State, initial: TensorType | None = None) -> TensorType:
    declared = TensorType(options.shape, options.dtype)
    require(initial in (None, declared), "its first value has another type")
    return declared


VARIABLE = Primitive("variable", _infer_storage, Variable, Trait.STORAGE | Trait.CARRIER | Trait.SHAPELESS)
STATE = Primitive("state", _infer_storage, State, Trait.STORAGE | Trait.RESIDENT | Trait.SHAPELESS)
READ = Primitive("read", lambda options, variable: variable, traits=Trait.CARRIER | Trait.SHAPELESS)


def _infer_assignment(options: NoOptions, storage: TensorType, value: TensorType) -> Type:
    require(storage == value, f"a {value} cannot be stored in a {storage}")
    return NOTHING


ASSIGN = Primitive("assign", _infer_assignment, traits=Trait.ASSIGNMENT | Trait.CARRIER)
UPDATE = Primitive("update", _infer_assignment, traits=Trait.ASSIGNMENT | Trait.EFFECT)  # of a state


def _infer_iterated(options: NoOptions, *entries: TensorType) -> TensorType:
    require(len(set(entries)) == 1, "its inputs differ in type")
    return entries[0]


def _infer_row(options: object, rows: TensorType) -> TensorType:
    require(rows.shape, "a tensor with no axes has no rows")
    return TensorType(rows.shape[1:], rows.dtype)


def _infer_assign_row(options: NoOptions, variable: TensorType, value: TensorType) -> Type:
    return _infer_assignment(options, _infer_row(options, variable), value)


# In pass i of a `repeat`, `iterated` is its i-th input, `row` is row i of its input, and `assign_row` stores row i.
ITERATED = Primitive("iterated", _infer_iterated, traits=Trait.CARRIER | Trait.SHAPELESS)
ROW = Primitive("row", _infer_row, traits=Trait.CARRIER)
ASSIGN_ROW = Primitive("assign_row", _infer_assign_row, traits=Trait.ASSIGNMENT | Trait.CARRIER)

# One row of a variable that `assign_row` has filled, after the loop. If only these read it, its rows lie end to end.
PASS_RESULT = Primitive(
    "pass_result", _infer_row, ResultOf, Trait.COPIES, reference=lambda options, rows: rows[options.position]
)

# The clocks read what goes into the timed work and what comes out, so that none of it is moved past them.
START_CLOCK = Primitive("start_clock", lambda options, *needed: NOTHING)
STOP_CLOCK = Primitive("stop_clock", lambda options, start, *results: TensorType((), "int32"))
