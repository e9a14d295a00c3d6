"""One candidate's decisions to its plan."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.out_of_memory import OutOfMemory

if TYPE_CHECKING:
    from ipuflow.compiler.layouts.decisions import Decisions
    from ipuflow.compiler.plan import Plan


@building_stage(rejection=OutOfMemory)
def lower(decisions: Decisions, saturates: bool) -> Plan | OutOfMemory:
    from ipuflow.compiler.lower import joining  # slow to import, and a cached run needs none of it

    return joining.lower(decisions, saturates)
