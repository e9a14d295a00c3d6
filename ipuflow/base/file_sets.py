"""Replacing several files of a folder in one step, and leaving the rest of it alone.

A file system can swap only one name at once. So the old files are hard-linked into `old/` of a work folder, the new
ones are written to `new/`, and a symbolic link `current` points at `old/`. Each name in the folder then becomes a
symbolic link to its file under `current`, which changes nothing that a reader sees. Pointing `current` at `new/`
changes them all together. Last, the links are replaced by the files themselves.

A process that dies at any point leaves all the old files or all the new ones, and the next writer tidies up.
"""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

_WORK = ".ipuflow-work"


@contextlib.contextmanager
def sole_writer(folder: Path) -> Iterator[Path]:
    """Wait for any other writer of `folder`, and yield an empty folder in which to draft the new files."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with contextlib.suppress(OSError):  # some network file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        _tidy(folder)
        try:
            draft = folder / _WORK / "new"
            draft.mkdir(parents=True)
            yield draft
        finally:
            _tidy(folder)
    finally:
        os.close(descriptor)


def files_under(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def replace_files(folder: Path, old_names: Collection[str]) -> None:
    """Inside `sole_writer`: remove the files `old_names`, and put those of the draft in place."""
    work = folder / _WORK
    new_names = files_under(work / "new")
    for name in new_names:
        with (work / "new" / name).open("rb") as stream:
            os.fsync(stream.fileno())
        (folder / name).parent.mkdir(exist_ok=True)
    try:
        for name in old_names:
            (work / "old" / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / name, work / "old" / name)
        _point(work / "current", work / "old", work)
    except OSError:
        # This file system has no links. The folder is incomplete for a moment, but never mixes old with new.
        for name in sorted(old_names, reverse=True):
            (folder / name).unlink()
        for name in new_names:
            os.replace(work / "new" / name, folder / name)
        return
    for name in sorted({*old_names, *new_names}):
        _point(folder / name, work / "current" / name, work)
    _point(work / "current", work / "new", work)


def _point(link: Path, target: Path, work: Path) -> None:
    """Make `link` a relative symbolic link to `target`, in one step."""
    (work / "link").symlink_to(os.path.relpath(target, link.parent))
    os.replace(work / "link", link)


def _tidy(folder: Path) -> None:
    """Put the files that `current` stands for in the place of their links, and remove the work folder."""
    work = folder / _WORK
    if not work.is_dir():
        return
    for name in {*files_under(work / "old"), *files_under(work / "new")}:
        link = folder / name
        source = work / "current" / name
        if link.is_symlink() and os.readlink(link) == os.path.relpath(source, link.parent):
            if source.exists():
                os.replace(source, link)
            else:
                link.unlink()
        if link.parent != folder:
            with contextlib.suppress(OSError):
                link.parent.rmdir()  # only if the change left it empty
    shutil.rmtree(work)
