"""Each kernel that a plan generated, or the user wrote, to its object."""

from collections.abc import Iterable, Sequence

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.memory.runtime import includes
from ipuflow.compiler.plan.plan import Plan
from ipuflow.elf.objects import ObjectFile
from ipuflow.kernels.compile import compile_kernel
from ipuflow.kernels.source import KernelSource


def _each_kernel(
    plan: Plan | None, own: Sequence[KernelSource], files: dict[str, str]
) -> Iterable[tuple[KernelSource, dict[str, str]]]:
    """Only assembly can include the files of device/, so an edit to them compiles no Python again."""
    return (
        (each, includes(files) if each.language == "assembly" else {})
        for each in (*(plan.kernels if plan else ()), *own)
    )


@building_stage(items=_each_kernel)
def kernels(source: KernelSource, files: dict[str, str]) -> ObjectFile:
    return compile_kernel(source, files)
