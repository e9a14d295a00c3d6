"""A source file's name gives away no folder above its project."""

import os

import pytest

from ipuflow.base.callers import shown_path


@pytest.mark.parametrize(
    ("working", "file", "module", "shown"),
    [
        ("home/alice/project", "home/alice/project/src/run.py", "__main__", "src/run.py"),
        ("elsewhere", "home/alice/project/run.py", "__main__", "run.py"),
        ("elsewhere", "home/alice/project/models/llama.py", "models.llama", "models/llama.py"),
        ("elsewhere", "home/alice/project/models/__init__.py", "models", "models/__init__.py"),
        ("home", "home/alice/project/run.py", "run", "run.py"),
        ("/", "home/alice/project/run.py", "run", "run.py"),
    ],
)
def test_a_file_is_named_from_its_project(tmp_path, monkeypatch, working, file, module, shown):
    (tmp_path / working).mkdir(parents=True, exist_ok=True)
    monkeypatch.chdir(tmp_path / working)
    monkeypatch.setenv("HOME", str(tmp_path / "home/alice"))
    assert shown_path(str(tmp_path / file), module) == shown
    assert shown_path(os.path.relpath(tmp_path / file), module) == shown
