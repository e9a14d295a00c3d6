"""Putting a package's names on a report: tiles by their numbers in the build, places by symbol and graph operation."""

from dataclasses import replace

import numpy as np

from ipuflow.driver.card import Card, CardError
from ipuflow.driver.debug import Debugger
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.formats.package import Package

_NOTE = 4  # after the completion word: where the supervisor last went to wait for a barrier
_MOST_REFUSALS = 8  # each may have cost a timeout


def with_names(error: ChipError, package: Package, card: Card) -> ChipError:
    numbers = {physical: tile for tile, physical in enumerate(package.ipuflow.tiles)}
    views = _by_tile(package)
    stops = []
    refusals = 0
    for stop in error.stops:
        physical = stop.physical_tile
        if physical in (numbers or views):
            view = views[physical]
            symbol = None if stop.pc is None else view.name_of(physical, stop.pc)
            known = (view.operation_at(physical, address) for address in _places(stop))
            stop = replace(stop, tile=numbers.get(physical), symbol=symbol, operation=next(filter(None, known), None))
            if view.ipuflow.operation_spans and refusals < _MOST_REFUSALS:
                try:
                    stop = _from_its_memory(stop, view, card)
                except CardError:
                    refusals += 1
        elif not stop.is_cause:
            continue  # it only fills up the card
        stops.append(stop)
    return ChipError(error.summary, tuple(stops))


def layer_of(node: int | None, package: Package, tile: Debugger) -> int:
    """Which pass a tile has reached of the rolled loop around a node. It is 0 if there is none."""
    loop = None if node is None else package.ipuflow.rolled_around(node)
    return tile._word(loop.counter) if loop else 0


def _places(stop: Stop) -> list[int]:
    return [address for address in (stop.pc, stop.link) if address is not None]


def _from_its_memory(stop: Stop, view: Package, card: Card) -> Stop:
    """Name the operation in the right layer; and by the tile's note, if its registers do not tell."""
    physical = stop.physical_tile
    tile = Debugger(card, physical)
    address = next((place for place in _places(stop) if view.node_at(physical, place) is not None), None)
    if address is None:
        address = tile._word(view.tiles[0].diagnostic_address + _NOTE)
        stop = replace(stop, may_be_later=not stop.reason.startswith("waits"))  # then it has gone on since the note
    layer = layer_of(view.node_at(physical, address), view, tile)
    return replace(stop, operation=view.operation_at(physical, address, layer))


def _by_tile(package: Package) -> dict[int, Package]:
    """The package as each tile sees it. Searching all of it for every tile would take seconds."""
    table = package.ipuflow.operation_spans
    spans = np.frombuffer(table, "<u4", len(table) // 16 * 4).reshape(-1, 4)
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    starts = np.searchsorted(spans[:, 0], np.arange(len(package.tiles) + 1))
    return {
        (tile := image.physical_tile): replace(
            package,
            tiles=(image,),
            ipuflow=replace(package.ipuflow, operation_spans=spans[starts[tile] : starts[tile + 1]].tobytes()),
        )
        for image in package.tiles
    }
