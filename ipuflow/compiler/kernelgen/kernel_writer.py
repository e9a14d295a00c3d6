"""Writing a kernel in the kernel language for one step, with the sizes of its shards built in."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ipuflow.base.arrays import Ints, ints, round_up
from ipuflow.compiler.emit.builder import CALL_CYCLES, Builder
from ipuflow.compiler.plan.plan import MAX_ARGUMENTS, Sharded
from ipuflow.target import chip
from ipuflow.target.dtypes import SHORT_NAMES, stored
from ipuflow.target.layout import Layout

# For moving eight bytes of anything. Loads and stores keep every bit.
WORDS = "f32v2"
WORDS_BYTES = 8


def scalar_type(dtype: str) -> str:
    return stored(dtype).name


def vector_type(dtype: str, lanes: int) -> str:
    return f"{SHORT_NAMES[scalar_type(dtype)]}v{lanes}"


class Level(NamedTuple):
    """One loop of a nest, and how far each pass moves each index."""

    passes: int  # the most, on any tile
    strides: Mapping[str, int]
    bounds: str = ""  # the arguments of its range, if they are not just `passes`

    @property
    def utilisation(self) -> float:
        """If the workers share it."""
        return self.passes / round_up(self.passes, chip.WORKERS)


def merged(levels: Sequence[Level]) -> list[Level]:
    """Drop the loops of one pass, and join each pair that walks every index in one unbroken run."""
    kept: list[Level] = []
    for level in reversed(levels):
        inner = kept[-1] if kept and not level.bounds and not kept[-1].bounds else None
        names = {*level.strides, *(inner.strides if inner else ())}
        if inner and all(level.strides.get(each, 0) == inner.passes * inner.strides.get(each, 0) for each in names):
            kept[-1] = inner._replace(passes=inner.passes * level.passes)
        elif level.passes > 1 or level.bounds:
            kept.append(level)
    return kept[::-1]


class KernelWriter:
    """The kernel is called once on each tile that holds a shard of `where`, or once on each of some tiles."""

    def __init__(self, builder: Builder, where: Layout | Ints) -> None:
        self.builder, self.tiles = builder, where.holders.tiles.ravel() if isinstance(where, Layout) else where
        self.helpers: list[str] = []
        self._arrays: dict[str, Sharded] = {}
        self._scalars: dict[str, Ints] = {}
        self._lines: list[str] = []
        self._depth = 1

    def array(self, name: str, value: Sharded, element: str, access: str = "In") -> None:
        self._arrays[f"{name}: {access}[{element}]"] = value

    def scalar(self, values: ArrayLike) -> str:
        """An integer for each tile. It is an argument only if they differ."""
        column = ints(np.broadcast_to(values, len(self.tiles)))
        if (column == column[0]).all():
            return str(column[0])
        name = next((name for name, each in self._scalars.items() if (each == column).all()), f"n{len(self._scalars)}")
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
                variable, over = f"i{self._depth}", "parallel" if level is chosen else "range"
                stack.enter_context(self.suite(f"for {variable} in {over}({level.bounds or level.passes})"))
                for name, stride in level.strides.items():
                    if stride:
                        indices[name] = f"{indices[name]} + {stride} * {variable}".removeprefix("0 + ")
            yield indices

    def call(self, name: str, cycles: int, flops: int = 0) -> None:
        scalars, preamble = self._scalars, []
        if len(self._arrays) + len(scalars) > MAX_ARGUMENTS:
            self.array("numbers", self.builder.table(self.tiles, np.stack(list(scalars.values()), 1)), "int32")
            scalars, preamble = {}, [f"    {each} = numbers[{place}]" for place, each in enumerate(scalars)]
        heading = f"def kernel({', '.join([*self._arrays, *(f'{each}: int32' for each in scalars)])}):"
        text = "\n".join([*dict.fromkeys(self.helpers), heading, *preamble, *self._lines, ""])
        operands = [(value, 0) for value in self._arrays.values()]
        symbol = self.builder.generated(name, text)
        self.builder.call(symbol, self.tiles, operands, *scalars.values(), cycles=CALL_CYCLES + cycles, flops=flops)
