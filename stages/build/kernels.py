"""Each kernel that a plan generated, or the user wrote, to its object."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ipuflow.base.items import cached_items
from ipuflow.cache.artifacts import building_stage
from ipuflow.kernels.source import KernelSource

if TYPE_CHECKING:
    from ipuflow.compiler.plan import Plan
    from ipuflow.elf.objects import ObjectFile


@cached_items("kernels")
def kernel_object(source: KernelSource, files: dict[str, str]) -> ObjectFile:
    from ipuflow.kernels.compile import compile_kernel  # slow to import, and needed only for a miss

    return compile_kernel(source, files)


@building_stage(counts=kernel_object.noun)
def kernels(plan: Plan | None, own: Sequence[KernelSource], files: dict[str, str]) -> tuple[ObjectFile, ...]:
    """Only assembly can include the files of device/, so an edit to them compiles no Python again."""
    from ipuflow.compiler.memory.runtime import includes

    sources = (*(plan.kernels if plan else ()), *own)
    included = includes(files)
    return tuple(kernel_object.map((source, included if source.language == "assembly" else {}) for source in sources))
