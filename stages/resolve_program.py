"""A user's tile program to the programs of all tiles."""

from ipuflow.cache.artifacts import stage
from ipuflow.compiler.explicit import resolve_program
from ipuflow.compiler.frame import Resolved
from ipuflow.compiler.stamps import Profiling
from ipuflow.program.program import Program


@stage
def resolve(program: Program, profiling: Profiling) -> Resolved:
    return resolve_program(program, profiling)
