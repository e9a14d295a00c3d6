"""The linked code of all tiles, and the host's calls, to an .ipuexe file, as pieces."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import building_stage
from ipuflow.passes.names import with_names

if TYPE_CHECKING:
    from ipuflow.base.pieces import Pieces
    from ipuflow.compiler.backend.codegen import ChipObjects
    from ipuflow.compiler.backend.frame import Resolved
    from ipuflow.compiler.backend.linking import LinkedChip


@building_stage()
def package(
    programs: Resolved,
    objects: ChipObjects,
    linked: LinkedChip,
    amp_flags: tuple[int, ...],
    names: tuple[str, ...],
) -> Pieces:
    from ipuflow.compiler.backend.packaging import build_package
    from ipuflow.formats.package_file import package_pieces

    named = replace(programs, package=with_names(programs.package, names))
    return package_pieces(build_package(named, objects, linked, amp_flags))
