"""`TileProgram`, and the checks that need all of its parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ipuflow.base.arrays import Ints, ints
from ipuflow.base.callers import user_line
from ipuflow.formats.frames import LOAD_LIMIT
from ipuflow.program.steps import (
    FREE,
    Binding,
    Checkpoint,
    Compute,
    Exchange,
    Pointer,
    Repeat,
    Segment,
    Stamp,
    Step,
    listed,
    mistake,
    number_in,
)
from ipuflow.target import chip, memory

if TYPE_CHECKING:
    from ipuflow.kernels.kernel import Kernel

_MOST_LOOPS = 16


@dataclass(frozen=True)
class ExplicitProgram:
    """What is compiled. The sources of its routines are not a part, so that an edit to one only links again."""

    tiles: int
    steps: dict[int, tuple[Step, ...]]
    data: tuple[Segment, ...]  # with the rows that have addresses
    parameters: tuple[Binding, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    code: range


class TileProgram:
    """The steps of each tile, by its number. A tile that is left out sits out every barrier.

    Each call sends the inputs, takes the steps and fetches the outputs. The routines are those of `assembly`, of
    `kernels` and of ipuflow's own device/ folder. Code has the memory below 0x50000, and the elements in `code`.
    """

    def __init__(
        self,
        steps: Mapping[int, Sequence[Step]],
        *,
        tiles: int = chip.TILES,
        assembly: str | Sequence[str] = (),
        kernels: Sequence["Kernel"] = (),
        data: Sequence[Segment] = (),
        parameters: Sequence[Binding] = (),
        inputs: Sequence[Binding] = (),
        outputs: Sequence[Binding] = (),
        code: range = range(0),
    ) -> None:
        tiles = number_in("tiles", tiles, range(1, chip.TILES + 1))
        if not isinstance(steps, Mapping):
            raise mistake("the steps must be a dict from a tile's number to a list")
        by_tile = {
            number_in("a tile's number", tile, range(tiles)): listed(f"the steps of tile {tile}", own_steps, Step)
            for tile, own_steps in steps.items()
        }
        for tile, own_steps in by_tile.items():
            _check_pointers(tile, own_steps, 0)
        _check_barriers(by_tile)
        _check_routes(by_tile, tiles)
        rows = {
            Segment(tile, step.address, step.row): None
            for tile, own_steps in by_tile.items()
            for step in flattened(own_steps)
            if isinstance(step, Exchange) and step.address is not None and step.row
        }
        self._program = ExplicitProgram(
            tiles,
            dict(sorted(by_tile.items())),
            (*listed("data", data, Segment), *rows),
            listed("parameters", parameters, Binding),
            listed("inputs", inputs, Binding),
            listed("outputs", outputs, Binding),
            _checked_code(code),
        )
        _check_memory(self._program)
        self._assembly = (
            (assembly,) if isinstance(assembly, str) else listed("assembly that is not one text", assembly, str)
        )
        from ipuflow.kernels.kernel import Kernel  # with the kernel compiler, which a cached graph does not need

        for kernel in (own := listed("kernels", kernels, Kernel)):
            kernel._check()
        self._kernels = tuple(dict.fromkeys(kernel._source for kernel in own))
        self._source = user_line()

    def __repr__(self) -> str:
        return f"<tile program: steps for {len(self._program.steps):,} of {self._program.tiles:,} tiles>"


def flattened(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield from flattened(step.body) if isinstance(step, Repeat) else [step]


def _check_pointers(tile: int, steps: Sequence[Step], depth: int) -> None:
    for step in steps:
        values: Sequence[object] = ()
        match step:
            case Repeat() if depth == _MOST_LOOPS:
                raise mistake(f"tile {tile} has more than {_MOST_LOOPS} repeats inside each other")
            case Repeat():
                _check_pointers(tile, step.body, depth + 1)
            case Compute():
                values = step.arguments
            case Stamp():
                values = [step.address]
            case Exchange():
                values = [step.incoming_base, step.outgoing_base, *(patch.value for patch in step.patches)]
        for value in values:
            if isinstance(value, Pointer) and len(value.strides) > depth:
                raise mistake(
                    f"tile {tile} has a pointer with {len(value.strides)} strides inside only {depth} repeats"
                )


def _counts(steps: Sequence[Step], kind: type) -> int:
    return sum(
        step.count * _counts(step.body, kind) if isinstance(step, Repeat) else isinstance(step, kind) for step in steps
    )


def _check_barriers(by_tile: Mapping[int, Sequence[Step]]) -> None:
    phases = {_counts(steps, Exchange): tile for tile, steps in by_tile.items()}
    if len(phases) > 1:
        (count, tile), (other_count, other), *_ = phases.items()
        fix = "a tile takes Exchange() for a phase that it sits out"
        raise mistake(f"tile {tile} takes {count:,} exchanges, and tile {other} takes {other_count:,}; {fix}")
    stops = {
        (_counts(steps, Checkpoint), *(step for step in flattened(steps) if isinstance(step, Checkpoint))): tile
        for tile, steps in by_tile.items()
    }
    if len(stops) > 1:
        tile, other, *_ = stops.values()
        raise mistake(f"tiles {tile} and {other} have different checkpoints; give every tile that has steps the same")


def _check_routes(by_tile: Mapping[int, Sequence[Step]], tiles: int) -> None:
    """A row is timed for the place of a logical tile, and a smaller build moves its tiles closer together."""
    for tile, steps in by_tile.items():
        has_moved = chip.physical_tiles(tiles)[tile] != chip.physical_tiles()[tile]
        if has_moved and any(isinstance(step, Exchange) and step.row for step in flattened(steps)):
            raise mistake(
                f"tile {tile} has a row, but with tiles={tiles} it is not logical tile {tile}; leave tiles out"
            )


def _checked_code(code: range) -> range:
    if not isinstance(code, range) or code.step != 1:
        raise mistake("code must be a range of addresses, such as range(0x70000, 0x80000)")
    for address in (code.start, code.stop) if code else ():
        number_in("an end of code", address, range(FREE.start, memory.INTERLEAVED + 1, memory.ELEMENT))
    return code


def _check_memory(program: ExplicitProgram) -> None:
    bindings = (*program.parameters, *program.inputs, *program.outputs)
    if len({binding.name for binding in bindings}) < len(bindings):
        raise mistake("two bindings have one name; give each its own")
    spans = {f'binding "{binding.name}"': binding.slices[:, [0, 1, 3]] for binding in bindings}
    segments = spans["a segment or row"] = ints(
        [(segment.tile, segment.address, len(segment.data)) for segment in program.data]
    ).reshape(-1, 3)
    for what, (tile, address, size) in ((what, table.T) for what, table in spans.items()):
        if (tile >= program.tiles).any():
            raise mistake(f"{what} is on tile {tile.max()}, and the program has tiles={program.tiles}")
        if (clash := (address < program.code.stop) & (address + size > program.code.start)).any():
            raise mistake(
                f"{what} at {address[clash][0]:#x} lies in the memory that was given to code; move one of them"
            )
    if (segments[:, 1:].sum(axis=1) > LOAD_LIMIT).any():
        raise mistake(f"a segment ends past {LOAD_LIMIT:#x}, which the loader cannot reach; make it a parameter")
    _require_apart("segments or rows", segments)
    for what, sent in (("parameters", program.parameters), ("inputs", program.inputs)):
        _require_apart(what, np.vstack([segments[:0], *(binding.slices[:, [0, 1, 3]] for binding in sent)]))


def _require_apart(what: str, spans: Ints) -> None:
    tile, address, size = spans[np.lexsort((spans[:, 1], spans[:, 0]))].T
    if (clash := (np.diff(tile) == 0) & (np.diff(address) < size[:-1])).any():
        raise mistake(
            f"two {what} overlap at {address[1:][clash][0]:#x} of tile {tile[1:][clash][0]}; move one of them"
        )
