"""How much memory a build takes, worked out without listing every block of every tile."""

from collections import defaultdict

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.compiler.backend.linking import LinkedChip
from ipuflow.compiler.memory.placement import Placement
from ipuflow.profile.record.times import covered
from ipuflow.target import memory

# On every tile: address, bytes, kind and name.
RUNTIME_BLOCKS = (
    (memory.BASE, memory.LOAD_BASE + 8 - memory.BASE, "runtime", "entry"),
    (memory.HOST_WINDOW.start, len(memory.HOST_WINDOW), "runtime", "host transfers and stacks"),
)
RUNTIME_BYTES = sum(size for _, size, _, _ in RUNTIME_BLOCKS)


def tile_count(linked: LinkedChip) -> int:
    """The last program is that of the spare tiles."""
    return len(linked.library_of) - 1


def code_bytes(linked: LinkedChip) -> tuple[Ints, Ints]:
    """By tile: its code, and its exchange rows. Routines may overlap each other, and the runtime's own memory."""
    runtime = ints([block[:2] for block in RUNTIME_BLOCKS])
    spans = [np.vstack([runtime, library.spans]) for library in linked.libraries]
    address, size = np.vstack(spans).T
    library = np.repeat(np.arange(len(spans)), list(map(len, spans)))
    routines = covered(library, address, address + size, len(spans)) - RUNTIME_BYTES
    sections = linked.sizes[:-1]
    return routines[linked.library_of[:-1]] + sections[:, 0], sections[:, 1:].sum(axis=1)


def tensor_bytes(placement: Placement) -> Ints:
    """By tile, the most that its tensors take at one time."""
    changes: dict[int, Ints] = defaultdict(lambda: np.zeros(placement.present.shape[1], np.int64))
    for buffer in np.flatnonzero(placement.first_step <= placement.last_step).tolist():
        sizes = placement.sizes[buffer] * placement.present[buffer]
        changes[int(placement.first_step[buffer])] += sizes
        changes[int(placement.last_step[buffer]) + 1] -= sizes
    levels = np.cumsum([changes[step] for step in sorted(changes)] or [changes[0]], axis=0)
    return ints(levels.max(axis=0))


def bytes_by_owner(placement: Placement, owners: list[str]) -> dict[str, int]:
    """The most that the buffers of each owner take on one tile, all added together."""
    totals: dict[str, Ints] = defaultdict(lambda: np.zeros(placement.present.shape[1], np.int64))
    for buffer in np.flatnonzero(placement.first_step <= placement.last_step).tolist():
        totals[owners[buffer]] += placement.sizes[buffer] * placement.present[buffer]
    return {owner: int(sizes.max()) for owner, sizes in totals.items() if sizes.any()}
