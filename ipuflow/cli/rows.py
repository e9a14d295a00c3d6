"""Printing rows, with what happens at each event."""

import re
from collections.abc import Iterator, Sequence

from ipuflow import exchange
from ipuflow.asm.disassembler import text_or_data
from ipuflow.base.text import counted
from ipuflow.cli.arguments import UsageError, number
from ipuflow.cli.display import show
from ipuflow.exchange.timeline import RowInstruction, Write, timeline
from ipuflow.target import chip, fabric

_WAYS = {fabric.EAST: "east", fabric.WEST: "west", fabric.BOTH_WAYS: "both ways"}


def tiles_in(text: str) -> list[int]:
    tiles: list[int] = []
    for part in text.split(","):
        found = re.fullmatch(r"\s*([0-9]{1,4})(?:-([0-9]{1,4}))?\s*", part)
        if not found or int(found[2] or found[1]) < int(found[1]):
            raise UsageError(f'the receivers are tiles or rising ranges, such as 0,2,100-131, and not "{part}"')
        tiles += range(int(found[1]), int(found[2] or found[1]) + 1)
        if len(set(tiles)) < len(tiles):
            raise UsageError(f'"{part}" repeats a receiver; name each once')
    return tiles


def show_plan(
    sender: int,
    receivers: Sequence[int],
    count: int,
    method: str | None,
    paired: bool,
    source: str | None,
    destination: str | None,
) -> None:
    """A plain transfer to one tile gets its canonical rows, which take their addresses from the base registers."""
    if len(receivers) == 1 and count <= fabric.MAX_ITEMS and not (method or paired or source or destination):
        rows = exchange.point_to_point(sender, receivers[0], count)
        form = "addresses count from the base registers"
    else:
        addresses = dict.fromkeys(receivers, number(destination or "0x80000", "--destination"))
        first = number(source or "0x50000", "--source")
        transfers = exchange.fan_out(sender, first, addresses, count, method or "multicast")
        rows = exchange.schedule(transfers, paired).rows
        form = "addresses are absolute, so the base registers must be 0"
    steps = {tile: list(timeline(rows[tile])) for tile in sorted(rows, key=lambda tile: (tile != sender, tile))}
    show(f"{len(rows):,} rows, of up to {max(row[-1].first - 1 for row in steps.values()):,} events; {form}")
    for tile, row in steps.items():
        physical = int(chip.physical_tiles()[tile])
        latency = fabric.select_to_store(physical)
        show(f"\ntile {tile} (physical {physical}), which stores a word {latency} events after selecting it")
        for step in row:
            events = f"{step.first}..{step.first + step.events - 1}" if step.events else ""
            words = " ".join(f"{word:08x}" for word in step.words)
            text = text_or_data(step.words, "supervisor")
            show(f"  {events:>14}  {words:<17}  {text:<34}  {'; '.join(_effects(step, physical))}".rstrip())


def _effects(step: RowInstruction, physical: int) -> Iterator[str]:
    if step.sctl & fabric.BOTH_WAYS:
        items = counted(step.events, "64-bit item" if step.item_bytes == 8 else "word")
        yield f"sends {items} from {step.address:#x}, {_WAYS[step.sctl & fabric.BOTH_WAYS]}"
    for write in step.writes:
        yield f"at {write.event}, {_effect(write, physical)}"


def _effect(write: Write, physical: int) -> str:
    if write.register == "pointer":
        return f"stores from {write.value:#x} on"
    if write.register == "format":
        return f"takes 64-bit items that go {_WAYS[write.value]}" if write.value else "takes words again"
    suffix = ""
    source = write.value
    if write.register == "pair mux":
        suffix = " for the pair"
        source ^= physical & fabric.PAIR_BIT
    if write.value == fabric.NEUTRAL:
        return f"deselects{suffix}"
    return f"selects tile {chip.logical_tiles()[source]}{suffix}"
