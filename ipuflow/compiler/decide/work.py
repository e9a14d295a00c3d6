"""The kinds of work that a group may be. Each record holds all that its rule in `lower` needs but the operands.

`Rearrangement` is in layouts/decisions.py, and the schedules of products are in `products`.
"""

from dataclasses import dataclass

from ipuflow.base.arrays import Ints
from ipuflow.compiler.kernelgen.fragments import Fragment
from ipuflow.compiler.plan.steps import HostCopyKind
from ipuflow.ir.primitives.tiles import Map
from ipuflow.ir.types import Shape
from ipuflow.target.layout import Cuts, Layout


@dataclass(frozen=True)
class Elementwise:
    """One kernel over every shard of the result. The operands are the fragment's, each as those shards need it."""

    fragment: Fragment
    layout: Layout
    has_target: bool = False  # whether one more operand comes first, which takes the result. It may be read as well

    def __str__(self) -> str:
        return f"elementwise {self.fragment}{', into the first' if self.has_target else ''}"


@dataclass(frozen=True)
class ShardReduction:
    """Each tile computes a fragment over its shard of `layout`, and reduces it to one line along `axes`."""

    op: str  # the name of a reduction's primitive
    axes: tuple[int, ...]
    fragment: Fragment
    layout: Layout
    result: Layout
    is_packed: bool = False  # whether each result takes only a word, for `CombinePartials` to read
    epilogue: Fragment | None = None  # elementwise work on each result

    @property
    def lines_of_results(self) -> Layout:
        """How the results would lie if they were not packed."""
        if not self.is_packed:
            return self.result
        shape = self.layout.shape
        return self.layout.broadcast_source(tuple(1 if axis in self.axes else size for axis, size in enumerate(shape)))

    def __str__(self) -> str:
        fused = f" after {self.fragment}" if self.fragment.members else ""
        return f"{self.op} along {list(self.axes)}{fused}{_then(self.epilogue)}"


@dataclass(frozen=True)
class CombinePartials:
    """The rest of a reduction whose partial results are packed. Every tile that had some terms gets the result."""

    op: str
    result: Layout
    epilogue: Fragment | None

    def __str__(self) -> str:
        return f"{self.op} of partial results{_then(self.epilogue)}"


def _then(epilogue: Fragment | None) -> str:
    return f", then {epilogue}" if epilogue else ""


@dataclass(frozen=True)
class RunningSum:
    """Along an axis that is not cut."""

    axis: int

    def __str__(self) -> str:
        return f"running sum along {self.axis}"


@dataclass(frozen=True)
class Gather:
    """The value of a fragment of views, straight from wherever its operands lie."""

    fragment: Fragment
    layout: Layout

    def __str__(self) -> str:
        return f"gather {self.fragment}"


@dataclass(frozen=True)
class Copy:
    """From the second operand into the first, which has the same layout."""

    def __str__(self) -> str:
        return "copy"


@dataclass(frozen=True)
class Duplicate:
    """A copy that later groups may change. It is dropped from the plan if nothing else needs the original."""

    role: str

    def __str__(self) -> str:
        return "duplicate"


@dataclass(frozen=True)
class FixedAddress:
    """The operand itself, or a copy of it if it advances with a loop."""

    def __str__(self) -> str:
        return "at a fixed address"


@dataclass(frozen=True)
class RowsEndToEnd:
    """A copy of a tensor in which each row's shard is in one piece. The result is the first row."""

    count: int
    row: Layout

    def __str__(self) -> str:
        return "rows end to end"


@dataclass(frozen=True)
class StoreRow:
    """From the second operand into this pass's row of the first."""

    count: int
    depth: int  # of the loop

    def __str__(self) -> str:
        return f"store row i{self.depth}"


@dataclass(frozen=True)
class KernelCalls:
    """A user's kernel, once for each row. It reads the group's operands, and writes its results."""

    kernel: Map
    tiles: Ints
    rows: Cuts  # which each tile has
    layouts: tuple[Layout, ...]  # of all its arrays

    def __str__(self) -> str:
        return f"calls of {' and '.join(self.kernel.kernels)}"


@dataclass(frozen=True)
class HostTransfer:
    """The first operand crosses to or from the host. A second says at which row of a host buffer, after `first`."""

    kind: HostCopyKind
    name: str
    shape: Shape  # on the host
    first: int = 0

    def __str__(self) -> str:
        return f'{self.kind} "{self.name}"'


@dataclass(frozen=True)
class StartClock:
    """The tiles meet, and each notes the time."""

    layout: Layout

    def __str__(self) -> str:
        return "start clock"


@dataclass(frozen=True)
class StopClock:
    """Each tile works out the cycles since the time in the operand."""

    def __str__(self) -> str:
        return "stop clock"


@dataclass(frozen=True)
class Take:
    """Each tile reads the entries that it has of a table, at the positions in the second operand, and zeros elsewhere.

    Each copy of the table serves one interval of the positions.
    """

    axis: int
    is_window: bool  # whether the operand has only a start, and the positions follow it
    clips: bool  # whether a position may be out of range
    strips: Cuts  # of the positions, by copy
    result: Layout  # with a copy for each part of the table along `axis`. Their sum is the value

    def __str__(self) -> str:
        return f"take along {self.axis}"


@dataclass(frozen=True)
class Scatter:
    """Each tile changes the entries that it has of the first operand. The others are the updates and the positions."""

    axis: int
    op: str  # dynamic_update, which overwrites the entries after a start, or a primitive that scatters
    clips: bool  # whether a position may be out of range
    total: int  # updates, of which this group may have only some
    updates: Cuts  # which those are, by copy of the first operand

    def __str__(self) -> str:
        return f"{self.op} along {self.axis}"


@dataclass(frozen=True)
class Zeros:
    layout: Layout
    dtype: str

    def __str__(self) -> str:
        return "zeros"
