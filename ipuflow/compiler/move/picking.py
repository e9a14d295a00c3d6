"""Picking the elements of a gather out of whole lines, once each tile has collected the lines that hold them."""

from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import AnyArray, Ints, ints
from ipuflow.compiler.emit.builder import CALL_CYCLES, PlanBuilder
from ipuflow.compiler.kernelgen.kernel_writer import WORDS, KernelWriter, moved_as, scalar_type, vector_type
from ipuflow.compiler.move.local_copies import BYTE_PRICE
from ipuflow.compiler.move.runs import FILL, FIRST_ADDRESS, is_aligned, table_rows
from ipuflow.compiler.plan.buffers import WORD, Sharded, element_bits
from ipuflow.target.layout import LINE

_BEYOND = 1 << 24  # any shard
_WORD_BITS = 8 * WORD
_LINE_CYCLES = 8
_LOAD_CYCLES = 4


def lines_needed(addresses: AnyArray) -> tuple[AnyArray, AnyArray]:
    """The lines that each box needs, and the address of each of its elements once those lines lie end to end.

    All three arrays have a row for each box. A line is given by its first address. If any element is fill, every
    box ends with a line of it. [[35, 34, 80, FILL]] gives [[32, 80, FILL]] and [[19, 18, 32, FILL]].
    """
    boxes = len(addresses)
    span = int(addresses.max()) // LINE + 1
    keys = (addresses // LINE + span * np.arange(boxes)[:, None]).ravel()
    changes = np.flatnonzero(np.diff(keys, prepend=-1))  # neighbours mostly share a line, so this sorts far fewer
    wanted = np.unique(keys[changes])
    wanted = wanted[wanted % span > 0]
    box, line = np.divmod(wanted, span)
    lines = table_rows(box, (line * LINE).astype(np.int32), boxes)
    if (addresses == FILL).any():
        lines = np.pad(lines, ((0, 0), (0, 1)), constant_values=FILL)

    place = np.arange(len(box)) - np.searchsorted(box, box)
    places = place[np.minimum(np.searchsorted(wanted, keys[changes]), len(wanted) - 1)]
    places = np.repeat(places, np.diff(changes, append=len(keys))).reshape(addresses.shape)
    return lines, np.where(addresses < FIRST_ADDRESS, addresses, FIRST_ADDRESS + places * LINE + addresses % LINE)


def elements_per_load(addresses: AnyArray, element_bits: int) -> int:
    """The most that every load can take: two words, one word or one element."""
    counts = (2 * _WORD_BITS // element_bits, _WORD_BITS // element_bits, 1)
    return next(count for count in counts if is_aligned(addresses, count))


def picking_cycles(lines: int, per_load: int) -> int:
    return lines * (_LOAD_CYCLES * LINE // per_load + _LINE_CYCLES)


class Picking(NamedTuple):
    """For each line of a box, the table has a base and a pattern of offsets from it. Regular views have few."""

    table: Ints  # a row for each box: a base and the place of a pattern for each line, and then the patterns
    lines: int
    per_load: int  # elements
    has_fill: bool

    @property
    def cost(self) -> float:
        return CALL_CYCLES + picking_cycles(self.lines, self.per_load) + BYTE_PRICE * WORD * len(self.table[0])


def plan_picking(addresses: AnyArray, per_load: int) -> Picking:
    """`addresses` has a row for each box, and counts through the one shard that the box picks from."""
    boxes = len(addresses)
    width = LINE // per_load
    addresses = ints(addresses[:, ::per_load]).reshape(boxes, -1, width)
    lines = addresses.shape[1]
    is_data = addresses >= FIRST_ADDRESS
    is_filled = addresses == FILL
    positions = (addresses - FIRST_ADDRESS) // per_load
    base = np.where(is_data, positions, _BEYOND).min(axis=-1, keepdims=True) % _BEYOND
    offsets = np.where(is_data, positions - base, np.where(is_filled, _BEYOND, 0))

    rows = np.column_stack([np.arange(boxes * lines) // lines, offsets.reshape(-1, width)]).astype(">i4")
    _, first, pattern = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), return_index=True, return_inverse=True)
    owner = first // lines
    pattern = 2 * lines + width * (pattern - np.searchsorted(owner, owner)[pattern]).reshape(base.shape)
    table = np.hstack([np.dstack([base, pattern]).reshape(boxes, -1), table_rows(owner, ints(rows[first, 1:]), boxes)])
    return Picking(table, lines, per_load, bool(is_filled.any()))


def pick(builder: PlanBuilder, picking: Picking, target: Sharded, source: Sharded) -> None:
    """If there is fill, the last line of `source` holds it."""
    position = "base + offsets[{}]"
    if picking.has_fill:
        position = f"min({position}, {(source.layout.lines - 1) * LINE // picking.per_load})"
    load_bits = picking.per_load * element_bits(target.dtype)
    if load_bits >= _WORD_BITS:
        loaded = stored = WORDS if load_bits > _WORD_BITS else "int32"
        per_store = 1
        value = f"x[{position.format('i')}]"
    else:  # the chip stores only whole words
        per_store = _WORD_BITS // load_bits
        loaded = scalar_type(moved_as(target.dtype))
        stored = vector_type(moved_as(target.dtype), per_store)
        loads = (f"x[{position.format(f'{per_store} * i + {lane}')}]" for lane in range(per_store))
        value = f"{stored}({', '.join(loads)})"

    kernel = KernelWriter(builder, target.layout)
    kernel.array("out", target, stored, "Out")
    kernel.array("x", source, loaded)
    kernel.array("table", builder.table(kernel.tiles, np.repeat(picking.table, target.layout.copies, axis=0)), "int32")
    stores = LINE // picking.per_load // per_store
    with kernel.suite(f"for line in parallel({picking.lines})"):
        kernel.write("base, offsets = table[2 * line], table + table[2 * line + 1]")
        with kernel.suite(f"for i in range({stores})"):
            kernel.write(f"out[line * {stores} + i] = {value}")
    kernel.call("pick", picking_cycles(picking.lines, picking.per_load))
