"""A package to boot frames."""

from ipuflow.cache.artifacts import stage
from ipuflow.formats.frames import BootFrames, boot_frames
from ipuflow.formats.package_file import parse_package


@stage
def frames(package: bytes) -> BootFrames:
    return boot_frames(parse_package(package).tiles)
