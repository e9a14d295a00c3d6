"""From a plan and its tiles' images to a package."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from ipuflow.arrays import Ints, bounds, ints
from ipuflow.compiler import host_io
from ipuflow.compiler.place import Placement
from ipuflow.compiler.plan import Compute, HostTensor
from ipuflow.compiler.steps import StepTable
from ipuflow.compiler.straight import Straight
from ipuflow.elf.link import Image
from ipuflow.formats import package as formats
from ipuflow.formats.package_file import EXTENSION_VERSION, producer
from ipuflow.target import chip, packets
from ipuflow.tensors import SHORT_NAMES

_READ_AND_EXECUTE = 5
_ANY_NUMBER_OF_TIMES = 0xFFFFFFFF


def build_package(
    plan: Straight, placement: Placement, steps: StepTable, images: Sequence[Image], spare: Image
) -> formats.Package:
    """`spare` is the image for the tiles that fill up the last row of the card."""
    physical = chip.physical_tiles(plan.tiles)
    by_physical = dict.fromkeys(range(chip.card_size(plan.tiles)), spare) | dict(
        zip(physical.tolist(), images, strict=True)
    )
    calls = (
        _call(formats.INITIALIZE, 0, plan.parameters, (), 1),
        _call(formats.RUN, 1, plan.inputs, plan.outputs, _ANY_NUMBER_OF_TIMES),
    )
    pages = (
        formats.HostPage(host_io.COMMAND_PAGE, packets.PAGE),
        formats.HostPage(host_io.DATA_PAGE, plan.tiles * host_io.SLOT),
    )
    estimate = int(steps.events.sum()) + sum(step.cycles for step in plan.steps if isinstance(step, Compute))

    def bindings(tensors: Sequence[HostTensor]) -> tuple[formats.Binding, ...]:
        return tuple(_binding(tensor, int(placement.addresses[tensor.value.buffer]), physical) for tensor in tensors)

    symbols, regions = _debug_names(by_physical)
    return formats.Package(
        compiler_version=producer(),
        tiles=tuple(_tile_image(tile, image) for tile, image in by_physical.items()),
        inputs=bindings(plan.inputs),
        outputs=bindings(plan.outputs),
        weights=bindings(plan.parameters),
        host_exchange=formats.HostExchange(
            len(by_physical) // chip.ROW, host_io.COMMAND_PAGE, 0, pages, tuple(page.index for page in pages), calls
        ),
        entry_points=tuple(formats.EntryPoint(call.name, call.command, call.phases) for call in calls),
        profile_tiles=tuple(map(formats.ProfilePlan, physical.tolist(), steps.by_tile())),
        debug_symbols=symbols,
        debug_regions=regions,
        ipuflow=formats.Extension(
            EXTENSION_VERSION,
            tuple(physical.tolist()),
            estimate,
            tuple(map(_layout, (*plan.inputs, *plan.outputs, *plan.parameters))),
        ),
    )


def _tile_image(tile: int, image: Image) -> formats.TileImage:
    segments = (formats.Segment(each.address, len(each.data), each.data, _READ_AND_EXECUTE) for each in image.segments)
    return formats.TileImage(tile, image.entry, tuple(segments))


def _shards(tensor: HostTensor) -> tuple[Ints, Ints]:
    """Each tile that holds a shard, and where that shard is in the binding's bytes."""
    tiles = tensor.value.layout.holders.tiles
    return tiles.ravel(), np.repeat(np.arange(len(tiles)) * tensor.value.shard_bytes, tiles.shape[1])


def _table(*columns: Ints | int) -> Ints:
    return ints(np.stack(np.broadcast_arrays(*columns), axis=1))


def _binding(tensor: HostTensor, address: int, physical: Ints) -> formats.Binding:
    tiles, offsets = _shards(tensor)
    slices = _table(physical[tiles], address, offsets, tensor.value.shard_bytes)
    return formats.Binding(tensor.name, SHORT_NAMES[tensor.value.dtype], tensor.shape, slices)


def _layout(tensor: HostTensor) -> formats.BindingLayout:
    layout = tensor.value.layout
    return formats.BindingLayout(
        tensor.name, layout.minor, tuple(formats.Axis(c.starts, c.stops, c.block) for c in layout.cuts)
    )


def _batches(tensors: Sequence[HostTensor]) -> tuple[Ints, tuple[int, ...]]:
    """The slices that move the tensors' bytes, which lie end to end, and where each batch of slices ends."""
    batches, start = [], 0
    for tensor in tensors:
        tiles, offsets = _shards(tensor)
        batches += [
            _table(
                host_io.DATA_PAGE,
                host_io.SLOT * tiles,
                start + offsets + burst.offset + number * burst.size,
                burst.size,
            )
            for burst in host_io.bursts(tensor)
            for number in range(burst.batches)
        ]
        start += int(offsets[-1]) + tensor.value.shard_bytes
    ends = bounds(ints([len(batch) for batch in batches]))[1:]
    return np.concatenate([np.zeros((0, 4), np.int64), *batches]), tuple(ends.tolist())


def _call(
    name: str, command: int, sent: Sequence[HostTensor], fetched: Sequence[HostTensor], times: int
) -> formats.HostCall:
    (inputs, input_ends), (outputs, output_ends) = _batches(sent), _batches(fetched)
    phases = 2 * (len(input_ends) + len(output_ends))
    return formats.HostCall(name, command, phases, inputs, outputs, times, input_ends, output_ends)


def _debug_names(images: dict[int, Image]) -> tuple[tuple[formats.DebugSymbol, ...], tuple[formats.DebugRegion, ...]]:
    """A routine that most tiles have in one place is listed once, after the tiles' own, which take precedence."""
    routines = {
        tile: [(name, *span) for name, span in image.symbols.items() if span[1]] for tile, image in images.items()
    }
    counts = Counter(routine for each in routines.values() for routine in each)
    common = [routine for routine, count in counts.items() if 2 * count > len(images)]
    own = [(tile, routine) for tile, each in routines.items() for routine in each if 2 * counts[routine] <= len(images)]
    regions = [
        formats.DebugRegion(tile, address, size, name)
        for tile, (name, address, size) in (*own, *((formats.EVERY_TILE, routine) for routine in common))
    ]
    return tuple(formats.DebugSymbol(name, address) for name, address, _ in common), tuple(regions)
