"""A set of files is replaced in one step, wherever the writer stops."""

import errno
import itertools
import os

import pytest

from ipuflow.base.file_sets import replace_files, sole_writer

OLD = {"a": "old a", "gone": "old", "entry/b": "old b", "dropped/c": "old c"}
NEW = {"a": "new a", "added": "new", "entry/b": "new b", "fresh/d": "new d"}
USERS = {"notes": "mine", "entry/notes": "mine too"}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def seen(folder):
    return {name: (folder / name).read_text() for name in OLD | NEW | USERS if (folder / name).exists()}


def replace(folder):
    with sole_writer(folder) as draft:
        write(draft, NEW)
        replace_files(folder, list(OLD))


class Killed(BaseException):
    pass


def test_a_writer_that_dies_at_any_call_leaves_all_the_old_files_or_all_the_new(tmp_path, monkeypatch):
    outcomes = []
    for calls_to_live in itertools.count():
        folder = tmp_path / str(calls_to_live)
        write(folder, OLD | USERS)
        calls = itertools.count()

        def mortal(function, calls=calls, calls_to_live=calls_to_live):
            def call(*arguments, **keywords):
                if next(calls) >= calls_to_live:  # and so nothing tidies up, as after kill -9
                    raise Killed
                return function(*arguments, **keywords)

            return call

        with monkeypatch.context() as patch:
            for name in ("link", "symlink", "replace", "unlink", "mkdir", "rmdir"):
                patch.setattr(os, name, mortal(getattr(os, name)))
            try:
                replace(folder)
                break
            except Killed:
                pass
        left = seen(folder)
        assert left in (OLD | USERS, NEW | USERS)
        outcomes.append(left["a"])

        with sole_writer(folder):
            pass
        assert seen(folder) == left
        assert not [path for path in folder.rglob("*") if path.is_symlink() or path.name.startswith(".")]
    assert set(outcomes) == {"old a", "new a"}
    assert {str(path.relative_to(folder)) for path in folder.rglob("*")} == {*NEW, *USERS, "entry", "fresh"}


@pytest.mark.parametrize("missing", ["link", "symlink"])
def test_a_file_system_without_links(tmp_path, monkeypatch, missing):
    def refuse(*arguments, **keywords):
        raise OSError(errno.EPERM, "Operation not permitted")

    write(tmp_path, OLD | USERS)
    monkeypatch.setattr(os, missing, refuse)
    replace(tmp_path)
    assert seen(tmp_path) == NEW | USERS
