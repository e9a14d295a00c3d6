"""The manual's examples run, and its links lead somewhere."""

import re

import numpy as np
import pytest
from helpers import ROOT

from ipuflow.formats.manifest import parse_manifest

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


def test_every_example_runs_after_the_readmes(project, rng):
    for name, shape in (("x", (9, 20)), ("w", (20, 5))):
        np.save(project.folder / f"{name}.npy", rng.standard_normal(shape).astype(np.float16))
    (first,) = (each.replace("})\n", "}, tiles=2)\n") for each in examples(PAGES[0]))
    project.write("pipeline.py", first)
    project.run("--out", "out")
    rest = [each.replace("})\n", "}, tiles=2)\n") for page in PAGES[1:] for each in examples(page)]
    project.write("examples.py", "\n".join([first, *rest]))
    assert "f32mul $a0, $a0, $a1" in project.python("examples.py").stdout


def test_the_example_manifest_parses():
    text = re.search(r"IPU-HOST-EXCHANGE 1\n.*?\n\n", (ROOT / "docs/formats.md").read_text(), re.DOTALL)[0]
    assert [call.name for call in parse_manifest(text, "the manual").calls] == ["double"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    assert [link for link in re.findall(r"\]\(([^)]+)\)", page.read_text()) if not (page.parent / link).exists()] == []
