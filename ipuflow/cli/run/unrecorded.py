"""Recognising a result that release 0.1.0 left in a folder of `--out`. That release kept no record of its files."""

from collections.abc import Collection
from pathlib import Path, PurePosixPath

from ipuflow.base.errors import Error
from ipuflow.cli.run.file_names import OUTPUTS, PACKAGE, PARAMETERS, PROFILE, REPORT, SWEEP_TABLES

_SAME_RUN_SECONDS = 1  # a copy of a folder gives its files new times, close together but in any order
_TABLE_HEADINGS = (b"fits,cycles,tiles_used,host_bytes,", b"operation,source,cycles,share,")


def unrecorded_result(folder: Path, wanted: Collection[str]) -> list[str]:
    """The files of such a result, in those parts of `folder` where one of the `wanted` names would go."""
    places = sorted({PurePosixPath(name).parent for name in wanted})
    found = [str(place / name) for place in places for name in _files_of_run(folder / place)]
    if any("/" in name for name in found):
        found += [name for name in SWEEP_TABLES.values() if _is_sweep_table(folder / name)]
    return found


def _files_of_run(folder: Path) -> list[str]:
    """A run wrote its profile after its arrays and its package, so one that is newer has been changed by the user."""
    if not _is_profile_of_command(folder / PROFILE):
        return []
    finished = (folder / PROFILE).stat().st_mtime + _SAME_RUN_SECONDS
    earlier = [OUTPUTS, PACKAGE, PARAMETERS] if (folder / PACKAGE).is_file() else [OUTPUTS]
    unchanged = [name for name in earlier if (folder / name).is_file() and (folder / name).stat().st_mtime <= finished]
    return [*unchanged, PROFILE, REPORT]


def _is_profile_of_command(path: Path) -> bool:
    """`Profile.write` includes the table of the build's stages, and `--out` does not."""
    if not path.is_file():
        return False
    from ipuflow.profile.record.details import Stages
    from ipuflow.profile.recording import Recording

    try:
        recording = Recording.read(path)
        return recording.file.extension is not None and not len(recording.details[Stages].ran)
    except Error:
        return False


def _is_sweep_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        first_line = stream.readline(1 << 16)
    return any(headings in first_line for headings in _TABLE_HEADINGS)
