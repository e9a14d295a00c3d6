"""Each tile's program to its object."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage

if TYPE_CHECKING:
    from ipuflow.compiler.backend.codegen import ChipObjects
    from ipuflow.compiler.backend.frame import Resolved


@building_stage(counts="tile objects")
def codegen(programs: Resolved) -> ChipObjects:
    from ipuflow.compiler.backend.codegen import generate_all

    return generate_all(programs.code)
