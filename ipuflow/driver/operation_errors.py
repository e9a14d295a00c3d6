"""Errors that the tiles' own code raises: an overflow, an index out of range, a singular matrix and the like."""

from functools import partial
from typing import NamedTuple

import numpy as np

from ipuflow.base.errors import Error
from ipuflow.driver.card import Card, CardError
from ipuflow.driver.debug import Debugger
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.driver.naming import layer_of
from ipuflow.formats.error_codes import KERNEL_OVERFLOW_EXPLANATION, PLACE_SHIFT, ROUTINE, ErrorCode
from ipuflow.formats.package import Package, kernel_name

_MOST_TILES_READ = 32

_EXPLANATIONS = {
    ErrorCode.FLOAT16_OVERFLOW: (
        "a result is beyond float16, whose largest value is 65,504; "
        'compute it in float32, or scale its operands down, or give Pipeline overflow="saturate" to clamp it'
    ),
    ErrorCode.PARTIAL_SUM_OVERFLOW: (
        "a float16 partial sum has gone beyond 65,504, or has met an infinity or a NaN; "
        'use partials="float32", or give Pipeline overflow="saturate" to clamp it'
    ),
    ErrorCode.INTEGER_OVERFLOW: (
        "a result does not fit in the chip's integers, which have 32 bits; "
        'compute it in float32, or give Pipeline overflow="saturate" to keep what int32 gives'
    ),
    ErrorCode.INDEX_OUT_OF_RANGE: (
        'index {value:,} is out of range for an axis of size {limit:,}; keep it in range, or use mode="clip"'
    ),
    ErrorCode.START_OUT_OF_RANGE: (
        "start {value:,} is out of range, since the entries fit only if it is from 0 to {limit:,}; "
        'keep it in range, or use mode="clip"'
    ),
    ErrorCode.SINGULAR: (
        "the matrix is singular, or so nearly that float32 cannot tell; "
        "remove the equations that repeat others, or add a small multiple of the identity"
    ),
    ErrorCode.NOT_POSITIVE_DEFINITE: (
        "the matrix is not positive definite, from its leading minor of order {value:,} on; "
        "add a multiple of the identity, or use ipu.ops.linalg.solve"
    ),
    ErrorCode.NOT_CONVERGED: (
        "the eigenvalues have not converged, as happens if the matrix holds a NaN or an infinity; "
        "replace those, with ipu.ops.nan_to_num"
    ),
    ErrorCode.KERNEL_OVERFLOW: KERNEL_OVERFLOW_EXPLANATION,
}


class OperationError(Error):
    """An operation has no right result for the values that it was given."""

    def __init__(self, source: str, operation: str, explanation: str) -> None:
        super().__init__(source, operation, explanation)
        self.source = source  # as file:line, if the package has its source lines
        self.operation = operation
        self.explanation = explanation

    def __str__(self) -> str:
        return str(Error(": ".join(part for part in (self.source, self.operation, self.explanation) if part)))


class _Report(NamedTuple):
    node: int
    layer: int
    explanation: str


def operation_error(error: ChipError, package: Package, card: Card) -> OperationError | None:
    """Find out whether the tiles have stopped because their code raised an error, and read it from their registers.

    Tiles may have stopped at different operations, since they wait for each other only at barriers. The first counts.
    """
    stopped = [stop for stop in error.stops if stop.is_cause][:_MOST_TILES_READ]
    reports = [report for stop in stopped if (report := _read_report(stop, package, card))]
    if not reports:
        return None
    names = package.ipuflow

    def turn(report: _Report) -> tuple[int, int, int]:
        loop = names.rolled_around(report.node)
        return loop.first if loop else report.node, report.layer, report.node

    node, layer, explanation = min(reports, key=turn)
    return OperationError(names.source_of(node, layer), names.operation_of(node, layer), explanation)


def kernel_error(error: ChipError, package: Package) -> Error | None:
    """The error for the first tile on which the simulator has seen a user's kernel leave its arguments, or race."""
    numbers = {physical: tile for tile, physical in enumerate(package.ipuflow.tiles)}
    stops = [stop for stop in error.stops if stop.kernel_lines]
    if not stops:
        return None
    stop = min(stops, key=lambda stop: numbers.get(stop.physical_tile, 0))
    symbol = (package.name_of(stop.physical_tile, stop.pc or 0) or "").partition("+")[0]
    subject = f"{kernel_name(symbol)} on tile {numbers.get(stop.physical_tile, stop.physical_tile)}"
    return Error(stop.in_kernel(subject, partial(package.ipuflow.source_in_kernel, symbol)))


def _read_report(stop: Stop, package: Package, card: Card) -> _Report | None:
    if stop.pc is None or (package.name_of(stop.physical_tile, stop.pc) or "").partition("+")[0] != ROUTINE:
        return None
    try:
        tile = Debugger(card, stop.physical_tile)
        word, value, limit, caller = (tile._get(stop.context, register) for register in range(4))
        node = package.node_at(stop.physical_tile, caller)
        layer = layer_of(node, package, tile)
    except CardError:
        return None
    place, code = divmod(word, 1 << PLACE_SHIFT)
    if node is None or code not in _EXPLANATIONS:
        return None
    members = next((fused.members for fused in package.ipuflow.fused if fused.node == node), ())
    if 0 < place <= len(members):
        node = members[place - 1]
    index = int(np.uint32(value).view(np.int32))
    return _Report(node, layer, _EXPLANATIONS[ErrorCode(code)].format(value=index, limit=limit))
