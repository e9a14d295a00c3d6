"""The rule for each kind of node."""

from collections.abc import Callable

from ipuflow.compiler.lower import host, mapping, placing, timing
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.values import Values
from ipuflow.ir.nodes import Node
from ipuflow.ir.primitive import Primitive
from ipuflow.ir.primitives.control import RESULT, START_CLOCK, STOP_CLOCK
from ipuflow.ir.primitives.tiles import JOINED, MAP, PLACE, PREFER

TILED_RULES: dict[Primitive, Callable[[Values, Node], Sharded | None]] = {
    PLACE: placing.lower_place,
    PREFER: placing.lower_prefer,
    JOINED: placing.lower_joined,
    MAP: mapping.lower_map,
    RESULT: mapping.lower_result,
    START_CLOCK: timing.lower_start_clock,
    STOP_CLOCK: timing.lower_stop_clock,
    **dict.fromkeys(host.INWARD, host.lower_inward),
    **dict.fromkeys(host.OUTWARD, host.lower_outward),
}
