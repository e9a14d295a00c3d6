"""A user's tile program to the programs of all tiles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.formats.stamps import Profiling
    from ipuflow.program.program import ExplicitProgram


@stage
def resolve(program: ExplicitProgram, profiling: Profiling) -> Resolved:
    from ipuflow.compiler.backend.explicit import resolve_program

    return resolve_program(program, profiling)
