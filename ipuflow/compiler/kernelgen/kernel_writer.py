"""Writing a kernel in the kernel language for one step, with the sizes of its shards built in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.plan.buffers import Sharded
from ipuflow.compiler.plan.steps import MAX_ARGUMENTS
from ipuflow.target import chip
from ipuflow.target.dtypes import DTYPES, SHORT_NAMES
from ipuflow.target.layout import Layout

# For moving eight bytes of anything. Loads and stores keep every bit.
WORDS = "f32v2"
WORDS_BYTES = 8


def scalar_type(dtype: str) -> str:
    return DTYPES[dtype].stored_as


def moved_as(dtype: str) -> str:
    """The dtype of the same size whose loads and stores are quickest. They keep every bit."""
    return {8: "uint8", 16: "float16"}.get(DTYPES[dtype].bits, dtype)


def vector_type(dtype: str, lanes: int) -> str:
    return f"{SHORT_NAMES[scalar_type(dtype)]}v{lanes}"


class Level(NamedTuple):
    """One loop of a nest, and how far each pass moves each index."""

    passes: int  # the most, on any tile
    strides: Mapping[str, int]
    bounds: str = ""  # the arguments of its range, if they are not just `passes`

    @property
    def arguments(self) -> str:
        """Of its range. A limit that is written out lets the kernel compiler see that workers need no barriers."""
        if not self.bounds or "," in self.bounds:
            return self.bounds or str(self.passes)
        return f"min({self.bounds}, {self.passes})"

    @property
    def utilisation(self) -> float:
        """If the workers share it."""
        return self.passes / round_up(self.passes, chip.WORKERS)


def merged(levels: Sequence[Level]) -> list[Level]:
    """Drop the loops of one pass, and join each pair that walks every index in one unbroken run."""
    kept: list[Level] = []
    for level in reversed(levels):
        inner = kept[-1] if kept and "," not in level.bounds and not kept[-1].bounds else None
        names = {*level.strides, *(inner.strides if inner else ())}
        if inner and all(level.strides.get(name, 0) == inner.passes * inner.strides.get(name, 0) for name in names):
            bounds = f"{inner.passes} * {level.bounds}" if level.bounds else ""
            kept[-1] = Level(inner.passes * level.passes, inner.strides, bounds)
        elif level.passes > 1 or level.bounds:
            kept.append(level)
    return kept[::-1]


class _QuickVersion(NamedTuple):
    types: dict[str, str]
    lines: list[str]
    conditions: int


class KernelWriter:
    """The kernel is called once on each tile that holds a shard of `where`, or once on each of some tiles."""

    def __init__(self, builder: PlanBuilder, where: Layout | Ints) -> None:
        self.builder = builder
        self.tiles = where.holders.tiles.ravel() if isinstance(where, Layout) else where
        self.helpers: list[str] = []
        self._arrays: dict[str, Sharded] = {}
        self._types: dict[str, str] = {}  # of the arrays
        self._quick: _QuickVersion | None = None
        self._scalars: dict[str, Ints] = {}
        self._lines: list[str] = []
        self._depth = 1

    def array(self, name: str, value: Sharded, element: str, access: str = "In") -> None:
        self._arrays[name] = value
        self._types[name] = f"{access}[{element}]"

    def scalar(self, values: ArrayLike) -> str:
        """An integer for each tile. It is an argument only if they differ."""
        column = ints(np.broadcast_to(values, len(self.tiles)))
        if (column == column[0]).all():
            return str(column[0])
        alike = (name for name, known in self._scalars.items() if (known == column).all())
        name = next(alike, f"n{len(self._scalars)}")
        self._scalars[name] = column
        return name

    def write(self, line: str) -> None:
        self._lines.append("    " * self._depth + line)

    @contextmanager
    def suite(self, heading: str) -> Iterator[None]:
        self.write(f"{heading}:")
        self._depth += 1
        yield
        self._depth -= 1

    @contextmanager
    def loops(
        self, levels: Sequence[Level], start: Mapping[str, str] | None = None, shared: bool = True
    ) -> Iterator[dict[str, str]]:
        """Open a nest, in any order. It gives each index as an expression. The workers share one of the loops."""
        levels = sorted(merged(levels), key=lambda level: level.passes)
        chosen = max(levels[::-1], key=lambda level: level.utilisation) if shared and levels else None
        if chosen:  # each worker should find its longest run of passes innermost
            others = [level for level in levels if level is not chosen]
            is_longest = not others or chosen.passes >= chip.WORKERS * others[-1].passes
            levels = [*others, chosen] if is_longest else [chosen, *others]
        indices: dict[str, str] = defaultdict(lambda: "0", start or {})
        with ExitStack() as stack:
            for level in levels:
                variable = f"i{self._depth}"
                over = "parallel" if level is chosen else "range"
                stack.enter_context(self.suite(f"for {variable} in {over}({level.arguments})"))
                for name, stride in level.strides.items():
                    if stride:
                        indices[name] = f"{indices[name]} + {stride} * {variable}".removeprefix("0 + ")
            yield indices

    @contextmanager
    def shared_pair(self, outer: Level, inner: Level) -> Iterator[dict[str, str]]:
        """Two loops as one that the workers share. The inner one's passes must be a power of two."""
        variable = f"i{self._depth}"
        high, low = f"({variable} >> {inner.passes.bit_length() - 1})", f"({variable} & {inner.passes - 1})"
        with self.suite(f"for {variable} in parallel({inner.passes} * {outer.arguments})"):
            yield {name: f"{stride} * {high} + {inner.strides[name]} * {low}" for name, stride in outer.strides.items()}

    @contextmanager
    def unrolled(self, level: Level, start: Mapping[str, str]) -> Iterator[dict[str, str]]:
        """A short loop that is written out in full, so that the one around it is the innermost."""
        variable = f"i{self._depth}"
        with self.suite(f"for {variable} in unrolled({level.passes})"):
            yield {name: f"{start[name]} + {stride} * {variable}" for name, stride in level.strides.items()}

    def end_quick_version(self, conditions: int) -> None:
        """What has been written runs first. What follows runs only if that raises one of these floating-point flags.

        The arrays may now be declared again, with other elements.
        """
        self._quick = _QuickVersion(dict(self._types), self._lines, int(conditions))
        self._lines = []

    @property
    def has_quick_version(self) -> bool:
        return self._quick is not None

    def call(self, name: str, cycles: int, flops: int = 0) -> None:
        scalars = self._scalars
        preamble = []
        if len(self._arrays) + len(scalars) > MAX_ARGUMENTS:
            self.array("numbers", self.builder.table(self.tiles, np.stack(list(scalars.values()), 1)), "int32")
            preamble = [f"    {scalar} = numbers[{place}]" for place, scalar in enumerate(scalars)]
            scalars = {}

        def function(name: str, array_types: Mapping[str, str], body: list[str]) -> list[str]:
            types = {**self._types, **array_types, **dict.fromkeys(scalars, "int32")}
            parameters = ", ".join(f"{parameter}: {type_}" for parameter, type_ in types.items())
            return [f"def {name}({parameters}):", *preamble, *body]

        lines = list(dict.fromkeys(self.helpers))
        if quick := self._quick:
            lines += [*function("quick", quick.types, quick.lines), f"@_after(quick, {quick.conditions})"]
        symbol = self.builder.generated(name, "\n".join([*lines, *function("kernel", self._types, self._lines), ""]))
        operands = [(value, 0) for value in self._arrays.values()]
        self.builder.call(symbol, self.tiles, operands, *scalars.values(), cycles=CALL_CYCLES + cycles, flops=flops)
