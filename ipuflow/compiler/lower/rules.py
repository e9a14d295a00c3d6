"""The rule for each kind of node."""

from collections.abc import Callable

from ipuflow.compiler.lower import host, mapping, placing, timing
from ipuflow.compiler.plan.plan import Sharded
from ipuflow.compiler.values import Values
from ipuflow.graph.nodes import Node

TILED_RULES: dict[str, Callable[[Values, Node], Sharded | None]] = {
    "place": placing.lower_place,
    "prefer": placing.lower_prefer,
    "joined": placing.lower_joined,
    "map": mapping.lower_map,
    "result": mapping.lower_result,
    "start_clock": timing.lower_start_clock,
    "stop_clock": timing.lower_stop_clock,
    **dict.fromkeys(host.INWARD, host.lower_inward),
    **dict.fromkeys(host.OUTWARD, host.lower_outward),
}
