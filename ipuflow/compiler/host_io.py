"""How tensors cross between the host and the tiles. Both the tiles' code and the package's calls follow from this."""

from collections.abc import Sequence
from typing import NamedTuple

from ipuflow.compiler.plan import HostTensor
from ipuflow.exchange import host
from ipuflow.target import packets

# The host attaches a page for commands, and then one with a slot for each tile. Every batch reuses the slots.
COMMAND_PAGE, DATA_PAGE = 0, 1
SLOT = host.LANDING_SIZE


class Burst(NamedTuple):
    """`batches` batches, each of which moves the next `size` bytes of every shard, from `offset` on."""

    offset: int
    size: int
    batches: int


def bursts(tensor: HostTensor) -> Sequence[Burst]:
    full, rest = divmod(tensor.value.shard_bytes, SLOT)
    return [burst for burst in (Burst(0, SLOT, full), Burst(full * SLOT, rest, 1)) if burst.size * burst.batches]


def host_offset(tile: int) -> int:
    return DATA_PAGE * packets.PAGE + SLOT * tile
