"""Each buffer's address and lifetime."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.memory import runtime
from ipuflow.target import memory


@dataclass(frozen=True)
class Placement:
    """By buffer: the plan's, and last of all one for the cycle stamps."""

    addresses: Ints
    sizes: Ints
    first_step: Ints  # -1 is start-up
    last_step: Ints
    present: NDArray[np.bool_]  # and then by tile
    is_low: NDArray[np.bool_]  # a constant table that lies below the code, to keep the images short
    roles: tuple[str, ...]
    nodes: tuple[int | None, ...]

    def __repr__(self) -> str:
        ends = self.addresses + self.sizes
        return "\n".join(
            f"{self.addresses[index]:#x}..{ends[index]:#x}  b{index}, {self.roles[index]}, "
            f"steps {self.first_step[index]} to {self.last_step[index]}, on {self.present[index].sum()} tiles"
            for index in np.argsort(self.addresses, kind="stable")
            if self.sizes[index] and self.present[index].any()
        )

    @cached_property
    def floors(self) -> Ints:
        """By tile, the lowest address of a tensor."""
        return self._first_present(np.argsort(self.addresses), ~self.is_low, self.addresses, memory.END)

    @cached_property
    def constant_ends(self) -> Ints:
        """By tile, where the tables below the code end."""
        ends = self.addresses + self.sizes
        return self._first_present(np.argsort(-ends), self.is_low, ends, runtime.DATA.start)

    @cached_property
    def code_room(self) -> Ints:
        """By tile, in bytes."""
        return ints([sum(map(len, regions)) for regions in self.code_regions()])

    def code_regions(self) -> list[tuple[range, ...]]:
        """By tile."""
        return list(map(cache(runtime.code_regions), self.floors.tolist(), self.constant_ends.tolist()))

    def _first_present(self, order: Ints, counted: NDArray[np.bool_], values: Ints, default: int) -> Ints:
        order = order[counted[order]]
        present = np.vstack([self.present[order], np.ones(self.present.shape[1], bool)])
        chosen: Ints = np.append(values[order], default)[present.argmax(axis=0)]
        return chosen
