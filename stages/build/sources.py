"""A package to one that also has the user's source lines, for the errors of a session that has nothing else."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.base.pieces import Pieces


@stage
def sources(package: Pieces, lines: dict[str, str]) -> bytes:
    from ipuflow.formats.package_file import with_sources

    return with_sources(package.whole, lines)
