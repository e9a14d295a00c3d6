import contextlib
import json
import os
import pty
import re
import subprocess

import numpy as np
import pytest
from helpers import ROOT, SMALL_PIPELINE, ran


def test_the_readmes_pipeline_runs_on_a_users_own_arrays(project, rng):
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    (project.folder / "pipeline.py").write_bytes(b"\xef\xbb\xbf" + source.replace("\n", "\r\n").encode())
    x, w = (
        rng.standard_normal((45, 77)).astype(np.float16),
        np.asfortranarray(rng.standard_normal((77, 31)), np.float16),
    )
    np.save(project.folder / "x.npy", x)
    np.save(project.folder / "w.npy", w)
    report = project.ipuflow("run", "pipeline.py", "--out", "out").stdout
    assert re.search(r"codegen +1,472 +0", report)
    assert "simulated cycles" in report
    assert "matches NumPy" in report
    assert {path.name for path in (project.folder / "out").iterdir()} == {
        ".ipuflow.json",
        "application.ipuexe",
        "outputs.npz",
        "parameters.npz",
        "profile.capnp",
        "profile.html",
    }
    product = x.astype(float) @ w
    assert np.allclose(
        np.load(project.folder / "out/outputs.npz")["y"][product > 6], product[product > 6] + 1, rtol=2e-3
    )


def test_the_mlp_at_a_small_size(project):
    sizes = [f"--set={each}" for each in ("tokens=30", "width=40", "hidden=70", "tiles=9", "partials=float16")]
    assert json.loads(project.ipuflow("run", ROOT / "pipelines/mlp.py", "--json", *sizes).stdout)["check"]["passed"]


@pytest.mark.slow
def test_the_mlp_at_full_size(project):
    report = json.loads(project.ipuflow("run", ROOT / "pipelines/mlp.py", "--json").stdout)
    assert report["check"]["passed"]
    assert report["tiles_used"] >= 1400
    assert report["cycles"] <= 600_000


def test_until_stops_and_out_writes_as_far_as_the_run_got(project):
    project.write("pipeline.py", "print('noise')\n" + SMALL_PIPELINE)
    report = project.run("--until", "lower", "--out", "out")
    assert ran(report["stages"]) == {"assemble", "optimize", "decide", "lower"}
    assert (report["cycles"], report["check"]["passed"]) == (None, None)
    assert list((project.folder / "out").iterdir()) == []
    project.run("--until", "package", "--out", "out")
    assert {path.name for path in (project.folder / "out").glob("[!.]*")} == {"application.ipuexe", "parameters.npz"}
    assert project.run("--until", "load")["cycles"] == project.run()["cycles"] > 0


def test_a_file_is_read_as_windows_saves_it(project):
    source = "import ipuflow as ipu\r\n@ipu.stage\r\ndef one():\r\n\treturn 1\r\npipeline = one()\r\n"
    (project.folder / "pipeline.py").write_bytes(source.encode("utf-8-sig"))
    assert ran(project.run()["stages"]) == {"one"}
    for text, encoding in ((source, "utf-16"), (f"{source}# Ren\xe9", "cp1252")):
        (project.folder / "pipeline.py").write_bytes(text.encode(encoding))
        assert "save it as UTF-8" in project.error()


def test_a_dict_passes_only_if_every_pipeline_was_checked(project):
    project.write(
        "pipeline.py",
        """
        import ipuflow as ipu

        def make(verdict):
            g = ipu.Graph()
            g.output("y", ipu.ops.arange(g, 4) + 1)
            return ipu.Pipeline(g, tiles=1, check=lambda outputs: verdict)

        g = ipu.Graph()
        g.output("y", ipu.ops.arange(g, 4) + 1)
        pipeline = {"good": make(True), "driven": ipu.Pipeline(g, tiles=1, drive=lambda session: session.run())}
        if ipu.option("bad", False):
            pipeline["b\\x1b[31md"] = make(False)
        """,
    )
    overall = project.run()["check"]
    assert overall["passed"] is None
    assert overall["reason"].startswith("driven: ")
    failed = project.ipuflow("run", "pipeline.py", "--json", "--set=bad=true", status=1)
    assert json.loads(failed.stdout)["check"]["passed"] is False
    assert r"pipeline.py, b\x1b[31md: " in failed.stderr


def test_a_sweep_shares_what_is_common(project):
    project.write(
        "pipeline.py",
        """
        import numpy as np
        import ipuflow as ipu

        @ipu.stage
        def ones(size):
            return np.ones(size, np.float32)

        def make(size, value):
            g = ipu.Graph()
            g.output("file", g.input("x", (size,), "float32") + g.parameter("w", np.full(size, value, np.float32)))
            return ipu.Pipeline(g, {"x": ones(size)}, tiles=2)

        pipeline = {f"../{size}x{value}": make(size, value) for size in ipu.option("sizes", (1,)) for value in (1, 2)}
        pipeline["extra"] = ones(3)
        """,
    )
    report = project.run("--set", "sizes=3,700", "--out", "out")
    runs = {stage["name"]: stage["ran"] for stage in report["stages"]}
    assert (runs["ones"], runs["assemble"], runs["lower"], runs["load"]) == (2, 1, 2, 4)
    assert report["check"]["passed"]
    assert report["results"]["../700x2"]["cycles"] > 0
    assert np.load(project.folder / "out/_700x2/outputs.npz")["file"].tolist() == [3] * 700
    assert np.load(project.folder / "out/extra/outputs.npz")["value"].tolist() == [1] * 3


def test_a_terminal_gets_live_progress(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    project.environment["TERM"] = "xterm"
    ours, theirs = pty.openpty()
    build, shown = project.start("-m", "ipuflow", "run", "pipeline.py", stderr=theirs, stdout=subprocess.DEVNULL), b""
    os.close(theirs)
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            shown += chunk
    assert build.wait() == 0
    assert re.search(rb"codegen .*1/1", shown)


@pytest.mark.parametrize(
    ("source", "arguments", "complaint"),
    [
        (SMALL_PIPELINE.replace("(101, 53)", "(100, 53)"), [], r"pipeline.py:8: matmul .*\(37, 101\) and \(100, 53\)"),
        ("import numpy as np\nnp.load('absent.npy')", [], r"pipeline.py:2: FileNotFoundError: .*absent.npy"),
        ("x = (\n", [], r"pipeline.py:1: this is not valid Python"),
        ("x = 1", [], "does not define `pipeline`"),
        ("pipeline = {'a': 1}", [], r"pipeline\['a'\] is a int"),
        (
            "import ipuflow as ipu\n@ipu.stage\ndef f():\n    return 1 / 0\npipeline = f()",
            ["--scheduler", "processes"],
            "pipeline.py:4: stage f failed: ZeroDivisionError",
        ),
        ("import ipuflow as ipu\npipeline = ipu.File('absent')", [], "pipeline.py:2: cannot read absent"),
        (SMALL_PIPELINE, ["--set", "tile=3"], 'no option "tile"; its options are: scale, seed, tiles'),
        (SMALL_PIPELINE, ["--set", "tiles=many"], "pipeline.py:10: --set tiles=many must be of type int"),
        (SMALL_PIPELINE, ["--set", "tiles"], "NAME=VALUE"),
        (SMALL_PIPELINE, ["--until", "linking"], 'no stage "linking"; it has assemble, optimize, decide, lower'),
        (SMALL_PIPELINE, ["--scheduler", "fast"], 'no scheduler "fast"'),
        (SMALL_PIPELINE, ["--device", "gpu"], 'no device .gpu.; give "sim"'),
        (SMALL_PIPELINE, ["--out", "pipeline.py"], "cannot make the folder"),
        (SMALL_PIPELINE, ["--cache", "pipeline.py"], "cannot read the cache"),
        (SMALL_PIPELINE, ["--cache", "nonsense://x"], "cannot open the cache"),
    ],
    ids=range(16),
)
def test_a_mistake_gets_a_message_and_no_traceback(project, source, arguments, complaint):
    project.write("pipeline.py", source)
    assert re.search(f"^error: .*{complaint}", project.error(*arguments), re.MULTILINE)


def test_checkpoints_name_the_first_operator_beyond_the_tolerance(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    assert project.run("--set", "tiles=2", "--checkpoints")["check"]["passed"]
    assert re.search(
        r"pipeline.py:8: matmul_0 differs", project.error("--set", "tiles=2", "--checkpoints", "--tolerance", "1e-9")
    )
