"""What docs/architecture.md says of the layers, the passes and the stages is true."""

import re
import runpy
import tomllib

from helpers import ROOT

from ipuflow.passes.library.expand import expand_routines
from ipuflow.passes.sequence import PASSES
from ipuflow.passes.training.recompute import recompute_values
from ipuflow.stages.pipeline import STAGES

PAGE = (ROOT / "docs/architecture.md").read_text()


def first_column(heading):
    """The names in each row of the table that has this heading."""
    table = PAGE.partition(f"\n| {heading} |")[2].partition("\n\n")[0]
    return [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"^\| (`.*?) \|", table, re.M)]


def test_the_listings_are_those_that_the_compiler_prints():
    fresh = runpy.run_path(str(ROOT / "docs/show_stages.py"))["page"]()
    assert fresh == PAGE, "run docs/show_stages.py"


def test_the_layers_are_those_that_import_linter_holds():
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    held = [name for layer in contracts[0]["layers"] for name in re.findall(r"\w+", layer)]
    assert [name for row in first_column("Layer") for name in row] == held


def test_the_passes_and_the_stages_are_listed_in_order():
    passes = [*PASSES, recompute_values, expand_routines]
    assert [name for (name,) in first_column("Pass")] == [function.__name__ for function in passes]
    assert tuple(name for row in first_column("Stage") for name in row) == STAGES
