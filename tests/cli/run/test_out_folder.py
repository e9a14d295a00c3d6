"""`--out` holds one whole result, and never touches a file of the user's."""

import json
import os
import resource
import shutil

import numpy as np
import pytest
from helpers import ROOT

from ipuflow.cli.arguments import UsageError
from ipuflow.cli.run.out_folder import OutFolder

SCALING = """
import numpy as np
import ipuflow as ipu

g = ipu.Graph()
g.output("y", g.parameter("w", np.full(40_000, ipu.option("w", 2.0), np.float32)) + 1)
pipeline = ipu.Pipeline(g, tiles=1)
"""
RESULT = ["application.ipuexe", "parameters.npz", "outputs.npz", "profile.capnp", "profile.html"]


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != ".ipuflow.json")
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def put(folder, files, keep=()):
    with OutFolder(folder, list(files)).replacing(keep) as draft:
        for name, data in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_bytes(data)


def test_a_result_replaces_all_of_the_last_and_nothing_else(tmp_path):
    put(tmp_path, {"outputs.npz": b"1", "profile.html": b"1", "a/outputs.npz": b"1", "b/outputs.npz": b"1"})
    for name in ("notes.txt", "a/notes.txt", "profile.html"):
        (tmp_path / name).write_bytes(b"mine")
    put(tmp_path, {"output.bin": b"2"})
    assert contents(tmp_path) == {
        "output.bin": b"2",
        "notes.txt": b"mine",
        "a/notes.txt": b"mine",
        "profile.html": b"mine",
    }
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize("origin", ["own", "edited", "linked", "made during the build"])
def test_a_file_of_the_users_is_refused(tmp_path, origin):
    path = tmp_path / "outputs.npz"
    if origin in ("edited", "linked"):
        put(tmp_path, {"outputs.npz": b"mine" if origin == "linked" else b"ours"})
    folder = OutFolder(tmp_path, [path.name])
    if origin == "linked":
        path.symlink_to(path.rename(tmp_path / "kept.npz"))
    path.write_bytes(b"mine")

    if origin != "made during the build":
        with pytest.raises(UsageError, match=r"outputs\.npz would be replaced"):
            OutFolder(tmp_path, [path.name])
    with pytest.raises(UsageError, match="choose another --out"), folder.replacing() as draft:
        (draft / path.name).write_bytes(b"new")
    assert path.read_bytes() == b"mine"


@pytest.mark.parametrize("record", ["[]", "{", '{"version": 2, "files": {}}', '{"version": 1, "files": {"../x": ""}}'])
def test_a_damaged_record_is_refused(tmp_path, record):
    (tmp_path / ".ipuflow.json").write_text(record)
    with pytest.raises(UsageError, match="is damaged, or is of a later ipuflow"):
        OutFolder(tmp_path, [])


def test_a_folder_of_the_first_release_is_taken_over_and_its_files_are_kept(tmp_path):
    for name in RESULT[:4]:
        shutil.copy(ROOT / "tests/fixtures/0.1.0" / name, tmp_path)
    before = contents(tmp_path)
    later = (tmp_path / "profile.capnp").stat().st_mtime + 60
    os.utime(tmp_path / "parameters.npz", (later, later))
    with pytest.raises(UsageError, match=r"parameters\.npz would be replaced"):
        OutFolder(tmp_path, RESULT)

    os.utime(tmp_path / "parameters.npz", (0, 0))
    for result in (b"first", b"second"):
        put(tmp_path, dict.fromkeys(RESULT[:2], result))
        assert contents(tmp_path) == dict.fromkeys(RESULT[:2], result) | {
            f"0.1.0-{name}": before[name] for name in before
        }


def test_a_full_disk_and_a_saved_run_leave_a_whole_result(project):
    project.write("pipeline.py", SCALING)
    out = project.folder / "out"
    project.run("--out", "out")
    before = contents(out)
    assert set(before) == set(RESULT)
    assert not [name for name, data in before.items() if bytes(project.folder) in data]

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    project.run("--set=w=5")
    stopped = project.ipuflow("run", "pipeline.py", "--set=w=5", "--out=out", status=1, preexec_fn=fill_the_disk)
    assert "cannot write to out" in stopped.stderr
    assert contents(out) == before

    project.run("--set=w=5", "--until=package", "--out=out")
    assert set(contents(out)) == set(RESULT[:2])
    project.ipuflow("run", "out/application.ipuexe", "--out=out")
    assert set(json.loads((out / ".ipuflow.json").read_text())["files"]) == set(contents(out)) == set(RESULT)
    assert set(np.load(out / "outputs.npz")["y"]) == {6}
