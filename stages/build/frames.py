"""A package to boot frames."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ipuflow.cache.artifacts import stage

if TYPE_CHECKING:
    from ipuflow.base.pieces import Pieces
    from ipuflow.formats.frames import BootFrames


@stage
def frames(package: Pieces) -> BootFrames:
    from ipuflow.formats.frames import boot_frames
    from ipuflow.formats.package_file import parse_package

    return boot_frames(parse_package(package.whole).tiles)
