"""A package to one that also has the user's source lines, for the errors of a session that has nothing else."""

from ipuflow.base.arrays import Bytes
from ipuflow.cache.artifacts import stage


@stage
def sources(package: Bytes, lines: dict[str, str]) -> bytes:
    from ipuflow.formats.package_file import with_sources

    return with_sources(package.data, lines)
