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
            known = (view.operation_at(physical, address) for address in (stop.pc, stop.link) if address is not None)
            stop = replace(stop, tile=numbers.get(physical), symbol=symbol, operation=next(filter(None, known), None))
            if view.ipuflow.operation_spans and not stop.operation and refusals < _MOST_REFUSALS:
                try:
                    stop = _from_its_note(stop, view, card)
                except CardError:
                    refusals += 1
        elif not stop.is_cause:
            continue  # it only fills up the card
        stops.append(stop)
    return ChipError(error.summary, tuple(stops))


def _from_its_note(stop: Stop, view: Package, card: Card) -> Stop:
    """A tile that is not waiting has gone on since it left the note."""
    note = Debugger(card, stop.physical_tile)._word(view.tiles[0].diagnostic_address + _NOTE)
    operation = view.operation_at(stop.physical_tile, note)
    return replace(stop, operation=operation, may_be_later=not stop.reason.startswith("waits"))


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
