"""A user's tile program to the programs of all tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.backend.explicit import resolve_program
from ipuflow.compiler.backend.frame import Resolved
from ipuflow.compiler.plan.stamps import Profiling
from ipuflow.program.program import ExplicitProgram


@stage
def resolve(program: ExplicitProgram, profiling: Profiling) -> Resolved:
    return resolve_program(program, profiling)
