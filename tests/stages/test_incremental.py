"""What each kind of edit rebuilds. These run a private copy of ipuflow, so that they can edit that too."""

import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import BUILD_STAGES, ROOT, RUN_STAGES, SMALL_PIPELINE, ran

# The padding is written by `fill` on 2 of the 70 tiles, and the addition runs on all of them.
TWO_KERNELS = """
import numpy as np
import ipuflow as ipu

g = ipu.Graph()
g.output("few", ipu.ops.pad(g.input("a", (480,), "float16"), (16, 16), constant_values=3))
g.output("all", g.input("b", (70, 256), "float16") + 1.0)
rng = np.random.default_rng(ipu.option("seed", 0))
pipeline = ipu.Pipeline(g, {"a": rng.random(480).astype("f2"), "b": rng.random((70, 256)).astype("f2")}, tiles=70)
"""
FILL = "WORKER_KERNEL fill, 3\n"


@pytest.fixture
def checkout(project):
    shutil.copytree(ROOT / "ipuflow", project.folder / "ipuflow")
    project.write("pipeline.py", TWO_KERNELS)
    return project


def counts(report):
    return {stage["name"]: (stage["ran"], stage["cached"]) for stage in report["stages"]}


def statuses(project, *arguments):
    report = json.loads(project.ipuflow("explain", "pipeline.py", "--json", *arguments).stdout)
    return {stage["name"]: (stage["status"], "; ".join(stage["reasons"])) for stage in report["stages"]}


def test_new_values_and_moved_lines_rebuild_nothing(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    cold = project.run()
    assert ran(cold["stages"]) == BUILD_STAGES | RUN_STAGES
    assert counts(cold)["codegen"] == counts(cold)["link"] == (70, 0)

    values = project.cache / "values"
    hidden = values.rename(values.with_name("hidden"))
    warm = project.run()
    assert ran(warm["stages"]) == set()
    assert counts(warm)["link"] == (0, 70)
    assert {**warm, "stages": None} == {**cold, "stages": None}
    hidden.rename(values)

    assert ran(project.run("--set", "seed=1")["stages"]) == RUN_STAGES
    assert ran(project.run("--set", "scale=0.25")["stages"]) == RUN_STAGES

    project.write(
        "show.py",
        """
        from pipeline import pipeline
        result = pipeline.run()
        print(sum(stage["ran"] for stage in result.stages), *set(result.profile.steps.source))
        """,
    )
    assert project.python("show.py").stdout.split() == ["0", "pipeline.py:8"]
    project.edit("pipeline.py", "g = ipu", "# A comment.\ng = ipu")
    assert project.python("show.py").stdout.split() == ["0", "pipeline.py:9"]


def test_an_edit_to_a_kernel_relinks_only_the_tiles_that_call_it(checkout):
    checkout.run()
    checkout.edit("ipuflow/device/move.S", "// fill(", "// Fill\n//(")
    assert ran(checkout.run()["stages"]) == {"assemble"}

    checkout.edit("ipuflow/device/move.S", FILL, FILL + "    nop\n")
    forecast = statuses(checkout)
    assert forecast["assemble"] == ("will run", "files changed")
    assert forecast["link"] == ("may run", "if the result of assemble changes")
    assert forecast["lower"][0] == forecast["codegen"][0] == "cached"
    edited = checkout.run()
    assert ran(edited["stages"]) == {"assemble", "link", "package", "frames"} | RUN_STAGES
    assert counts(edited)["link"] == (2, 68)
    assert counts(edited)["codegen"] == (0, 70)

    checkout.edit("ipuflow/device/move.S", FILL + "    nop\n", FILL)
    checkout.folder = checkout.folder.rename(checkout.folder.with_name("moved"))
    assert ran(checkout.run()["stages"]) == set()


def test_an_edit_to_the_graph_regenerates_only_the_tiles_that_it_changes(project):
    project.write("pipeline.py", TWO_KERNELS)
    project.run()
    project.edit("pipeline.py", "constant_values=3", "constant_values=4")
    assert counts(project.run())["codegen"] == (2, 68)


def test_nested_and_shadowing_includes_miss(checkout):
    checkout.write("ipuflow/device/nested/inner.inc", "#define EXTRA 0\n")
    checkout.edit("ipuflow/device/kernel.inc", "#pragma once", '#pragma once\n#include "nested/inner.inc"')
    checkout.edit("ipuflow/device/move.S", FILL, FILL + "    .rept EXTRA ; nop ; .endr\n")
    cycles = checkout.run()["cycles"]
    checkout.edit("ipuflow/device/nested/inner.inc", "0", "8")
    assert checkout.run()["cycles"] == cycles + 8 * 6

    checkout.write("ipuflow/device/arch/gc_tile_defines.h", "#error this one is found first\n")
    assert "arch/gc_tile_defines.h:1: this one is found first" in checkout.error()


def test_an_edit_to_our_own_code_misses_in_the_stages_that_reach_it(checkout):
    cycles = checkout.run()["cycles"]
    checkout.edit(
        "ipuflow/compiler/backend/codegen.py",
        "[_CALL.encode(LINK, 0)]",
        '[form("delay").encode(60), _CALL.encode(LINK, 0)]',
    )
    slower = checkout.run()
    assert ran(slower["stages"]) == {"codegen", "link", "package", "frames"} | RUN_STAGES
    assert slower["cycles"] > cycles

    checkout.edit("ipuflow/sim/card/simulated.py", "patience = 1e-3", "patience = 0.002")
    assert ran(checkout.run()["stages"]).isdisjoint(BUILD_STAGES)
    assert statuses(checkout, "--set", "seed=5")["load"] == ("will run", "inputs changed")


def test_a_wrong_kernel_fails_the_check(checkout):
    checkout.edit("ipuflow/device/move.S", "ld32 $a0, $mvertex_base, 2", "ld32 $a0, $mvertex_base, 1")
    failed = checkout.ipuflow("run", "pipeline.py", "--json", status=1)
    assert json.loads(failed.stdout)["check"]["passed"] is False
    assert 'output "few" differs from NumPy' in failed.stderr
    assert checkout.run("--no-check")["check"]["passed"] is None


EDITS = [
    ("pipeline.py", "+ 1.0", "+ 2.0"),
    ("pipeline.py", "tiles=70", "tiles=66"),
    ("pipeline.py", "(16, 16)", "(5, 300)"),
    ("pipeline.py", '"seed", 0', '"seed", 1'),
    ("ipuflow/ir/primitives/elementwise.py", 'np.add, "a + b"', 'np.add, "-(-a - b)"'),
    ("ipuflow/device/kernel.inc", "FRAME_BYTES 32", "FRAME_BYTES 64"),
    ("ipuflow/device/runtime.S", "    br $m9\n", "    nop\n    br $m9\n"),
    ("ipuflow/compiler/plan/spread.py", "SMALLEST_SHARD = 16", "SMALLEST_SHARD = 128"),
    ("ipuflow/compiler/memory/runtime.py", "SCRATCH = 0x52000", "SCRATCH = 0x052800"),
]


@pytest.mark.slow
@pytest.mark.parallel
@pytest.mark.parametrize("seed", range(1, 4))
def test_after_any_edits_the_incremental_build_equals_a_cold_one(checkout, seed):
    edits = list(EDITS)
    rng = np.random.default_rng(seed)
    checkout.run()
    for step in range(8):
        for index in rng.choice(len(edits), rng.integers(1, 4), replace=False):
            name, old, new = edits[index]
            checkout.edit(name, old, new)
            edits[index] = name, new, old
        checkout.run("--out", "incremental")
        checkout.run("--out", "cold", "--cache", f"cold-{step}")
        for file in ("application.ipuexe", "outputs.npz", "parameters.npz", "profile.capnp"):
            assert (checkout.folder / "incremental" / file).read_bytes() == (
                checkout.folder / "cold" / file
            ).read_bytes()


def test_explain_runs_nothing_and_draws_the_stages(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    assert set(statuses(project, "--graph", "stages.svg").values()) == {
        ("will run", "it has never run with this cache")
    }
    assert not (project.cache / "entries").exists()
    labels = {
        text.text for text in ElementTree.parse(project.folder / "stages.svg").iter("{http://www.w3.org/2000/svg}text")
    }
    assert labels == BUILD_STAGES | RUN_STAGES | {"will run"}
    project.ipuflow("explain", "pipeline.py", "--graph", "stages.dot")
    assert '"codegen" -> "link";' in (project.folder / "stages.dot").read_text()
