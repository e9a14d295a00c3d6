"""Why a plan does not fit. This is a value rather than an exception, so that a rejection is cached too."""

from collections.abc import Sequence
from dataclasses import dataclass

from ipuflow.errors import Error
from ipuflow.graph.nodes import Computation
from ipuflow.target import chip


class DoesNotFitError(Error):
    """A graph needs more memory than its tiles have."""


@dataclass(frozen=True)
class Consumer:
    size: int
    role: str
    node: int | None = None


@dataclass(frozen=True)
class Misfit:
    place: str  # as in "it needs so many bytes ..."
    needed: int
    available: int
    consumers: tuple[Consumer, ...]

    def error(self, computation: Computation, sources: Sequence[str], tiles: int) -> DoesNotFitError:
        largest = sorted(self.consumers, key=lambda consumer: -consumer.size)
        blamed = next((each.node for each in largest if each.node is not None), len(sources) - 1)
        lines = [
            f"{sources[blamed]}: the graph does not fit: it needs {self.needed:,} bytes {self.place}, "
            f"and {self.available:,} are available ({self.needed - self.available:,} over)"
        ]
        for each in largest[:6]:
            owner = "" if each.node is None else f" of {computation.nodes[each.node]} ({sources[each.node]})"
            lines.append(f"  {each.size:>15,}  {each.role}{owner}")
        fixes = ["make the tensors smaller or the graph shorter"]
        if any(node.dtype == "float32" for node in computation.nodes):
            fixes.append("use float16")
        if tiles < chip.TILES:
            fixes.insert(0, f"use more than tiles={tiles} (up to {chip.TILES})")
        return DoesNotFitError("\n".join([*lines, f"  fix: {', or '.join(fixes)}"]))


class RejectedError(Exception):
    """Carries a `Misfit` out of the depths of a pass."""

    def __init__(self, misfit: Misfit) -> None:
        self.misfit = misfit
