"""All the tiles' images to the bytes of an .ipuexe file."""

from itertools import chain

from ipuflow.cache.artifacts import building_stage
from ipuflow.compiler.codegen import generate
from ipuflow.compiler.linking import link_tile
from ipuflow.compiler.misfit import Misfit
from ipuflow.compiler.packaging import build_package
from ipuflow.compiler.place import Placement
from ipuflow.compiler.plan import Plan
from ipuflow.compiler.resolve import resolve
from ipuflow.compiler.runtime import code_limit
from ipuflow.compiler.steps import step_table
from ipuflow.compiler.straight import straight
from ipuflow.elf.link import Image
from ipuflow.elf.objects import ObjectFile
from ipuflow.exchange.rows import Rows
from ipuflow.formats.package_file import write_package
from ipuflow.graph.nodes import Computation


@building_stage(rejection=Misfit)
def package(
    graph: Computation,
    plan: Plan,
    placement: Placement,
    rows: dict[int, Rows],
    kernels: tuple[ObjectFile, ...],
    images: list[tuple[Image, ...]],
) -> bytes | Misfit:
    (no_work,) = resolve(straight(plan), placement, rows, [plan.tiles])
    spare = link_tile(generate(no_work), kernels, code_limit(placement.floor))
    if isinstance(spare, Misfit):
        return spare
    return write_package(
        build_package(straight(plan), placement, step_table(graph, straight(plan), rows), list(chain(*images)), spare)
    )
