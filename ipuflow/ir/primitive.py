"""`Primitive`: the one record that says what a kind of node is."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Flag, auto
from typing import Any

from ipuflow.ir.accuracy import Accuracy
from ipuflow.ir.errors import graph_error
from ipuflow.ir.types import Type
from ipuflow.target.dtypes import DTYPES


class Trait(Flag):
    """What passes and the compiler ask about a node, so that they also work on primitives that are added later."""

    NONE = 0
    ELEMENTWISE = auto()  # each element is its formula of the inputs' elements at that position, after broadcasting
    GENERATED = auto()  # it has no inputs, and any kernel can compute its elements as it goes
    RANDOM = auto()  # it is different each time, so it must be computed only once
    VIEW = auto()  # each element is an element of an input, from a position that is known when compiling
    COPIES = auto()  # it only chooses among its inputs' elements, and so rounds nothing
    NARROW = auto()  # though it takes several instructions, it never widens its operands
    AVERAGES = auto()  # each element is a mean of its input's, worked out in FP32
    HAS_STATISTICS = auto()  # its inputs after the first are statistics, which FP16 may not hold
    BOUNDED = auto()  # its result is never much more than 1 in magnitude
    PERIODIC = auto()  # so what counts is the absolute error of its operand, and not the relative one
    WIDE_RANGE = auto()  # its result can be many orders of magnitude from its operands
    NEVER_OVERFLOWS = auto()  # so an infinite result is a pole, as in log1p(-1), or comes from an infinite operand
    WRAPS = auto()  # as an int32, its result may not be the true one, for want of bits
    ASSERTS = auto()  # it gives its first input, and may raise an error at run time
    REDUCTION = auto()  # it combines the elements along `options.axes`
    ALONG_AXES = auto()  # it works along `options.axis` or `options.axes`, and treats all other axes alike
    INDEXED = auto()  # it reads or writes at positions that another tensor holds
    PRODUCT = auto()  # it runs on the matrix unit, and keeps its sums in `options.partials`
    COMPOSITE = auto()  # it stays whole until the pass `decompose`, so the compiler never sees it
    PINNED = auto()  # the user has said which tiles it lies or runs on
    SHAPELESS = auto()  # it means the same if its operands and its result are all reshaped alike
    FROM_HOST = auto()  # the host sends it before a call begins
    RESIDENT = auto()  # it stays on the chip between calls
    EFFECT = auto()  # it must run even if nothing reads it
    REGION = auto()  # it runs the nodes that name it as their region
    LOOP = auto()  # a region that may run many times
    TERMINATOR = auto()  # its region needs it, though no node reads it
    STORAGE = auto()  # a place that can be assigned to
    ASSIGNMENT = auto()  # it stores its second input in its first
    CARRIER = auto()  # it only takes a value into, round or out of a region


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class Formula:
    """An elementwise function in the kernel language, so that any chain of them can be one kernel.

    `code` is the body of a function of a, b and c, or one body for each dtype. Its last line is the result.
    """

    code: str | Mapping[str, str]
    arity: int = 1
    cycles: int = 1  # for two elements. Those that take one cycle also work on four halves at once
    without_nan: str = ""  # quicker code, which is right unless it raises the flag for an invalid operand

    def body(self, dtype: str, assumes_no_nan: bool = False) -> list[str]:
        code = self.code if isinstance(self.code, str) else self.code[dtype]
        if assumes_no_nan and self.without_nan:
            code = self.without_nan
        *statements, result = inspect.cleandoc(code).splitlines()
        return [*statements, f"return {result}"]


@dataclass(frozen=True, eq=False, repr=False)
class Primitive:
    name: str
    # `infer(options, *input_types)` gives the node's type, or raises a GraphError that a user can act on.
    infer: Callable[..., Type]
    options: type[Any] = NoOptions  # a frozen dataclass
    traits: Trait = Trait.NONE
    # `reference(options, *arrays)` is its meaning in NumPy. It shares no code with the kernel that computes it.
    reference: Callable[..., Any] | None = None
    accuracy: Accuracy | None = None  # how far its kernel may stray from that. With none, it is rounded correctly
    formula: Formula | None = None
    dtypes: tuple[str, ...] = tuple(DTYPES)  # that its operands may have
    summary: str = ""  # for the manual. An elementwise primitive that has one is an operator of `ipu.ops`
    # The name of its rule in `autodiff.rules`. Only a name is kept here, so that no stage's key covers a rule's code.
    gradient: str = ""

    def __repr__(self) -> str:
        return self.name


def require(condition: object, problem: str) -> None:
    """For type rules."""
    if not condition:
        raise graph_error(problem)
