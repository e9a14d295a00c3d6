"""The manual's code and commands run, its flags exist, and its links lead somewhere.

A page may rely on the README's example and on its own earlier blocks. Code runs by default, on few tiles unless it
asks for more. Commands run as they are written, and so are slow.
"""

import re
import runpy
import shlex
import textwrap

import numpy as np
import onnx.parser
import pytest
from helpers import ROOT
from PIL import Image

from ipuflow.cli.app import app
from ipuflow.formats.manifest import parse_manifest
from ipuflow.stages import pipeline

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
_WRITTEN_BY_A_RUN = ("/application.ipuexe", "/profile.capnp")
_BLOCK = re.compile(r"^```(?P<language>\w*)\n(?P<fenced>.*?)^```|(?<=\n\n)(?P<indented>(?:    [^\n]*\n)+)", re.M | re.S)

RUN_PIPELINES = """
for entry in pipeline.values() if isinstance(pipeline, dict) else [pipeline]:
    if isinstance(entry, ipu.Pipeline):
        verdict = entry.run().check
        assert verdict.passed is True, verdict.reason
    else:
        assert entry.compute() is not None
"""
# What a fragment needs around it, by how it starts.
SETTINGS = {
    "y = lang.asm(": """
from ipuflow import lang

@ipu.kernel
def fragment(out: lang.Out[lang.float32], halves: lang.In[lang.f16v4], x: lang.float32):
    v = halves[0]
{indented}
    out[0] = y

ipu.sim.Tile().call(fragment.assembly, "fragment", 0x90000, 0x90008, 0)
""",
    "with ipu.load(": """
import os
os.mkdir("out")
open("out/application.ipuexe", "wb").write(readme.package.compute())
np.savez("out/parameters.npz", w=w_values)
x = x_values
{code}
""",
}


def blocks(page):
    """The language, if one is named, and the text of each."""
    found = _BLOCK.finditer(page.read_text())
    return [(block["language"], block["fenced"] or textwrap.dedent(block["indented"] or "")) for block in found]


def code_of(page):
    return [text for language, text in blocks(page) if language in ("python", "py") or text.startswith("with ipu.")]


def commands_of(page):
    lines = (line for _, text in blocks(page) for line in text.replace("\\\n", " ").splitlines())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ipuflow ")]


def name_of(page):
    return str(page.relative_to(ROOT))


def pages_with(content):
    return pytest.mark.parametrize("page", [page for page in PAGES if content(page)], ids=name_of)


def in_its_setting(code):
    setting = next((text for start, text in SETTINGS.items() if code.startswith(start)), "{code}")
    script = setting.format(code=code, indented=textwrap.indent(code, "    "))
    return script + RUN_PIPELINES if re.search("^pipeline = ", code, re.M) else script


@pytest.fixture
def reader(project, rng):
    """A folder with the files that the manual takes its reader to have."""
    for name, shape in (("x", (9, 20)), ("w", (20, 5))):
        np.save(project.folder / f"{name}.npy", rng.standard_normal(shape).astype(np.float16))
    project.write("pipeline.py", code_of(PAGES[0])[0])
    (project.folder / "pipelines").symlink_to(ROOT / "pipelines")
    return project


@pages_with(code_of)
def test_code(reader, monkeypatch, page):
    if any("import torch" in code for code in code_of(page)):
        pytest.importorskip("torch")
    checked_tiles = pipeline._checked_tiles
    monkeypatch.setattr(pipeline, "_checked_tiles", lambda tiles: checked_tiles(2 if tiles is None else tiles))
    monkeypatch.chdir(reader.folder)
    parts = [code_of(PAGES[0])[0], "readme = pipeline"]
    parts += map(in_its_setting, code_of(page))
    runpy.run_path(str(reader.write("examples.py", "\n".join(parts))), run_name="__main__")


def write_images(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(exist_ok=True)
        Image.effect_mandelbrot((300, 260), (-2, -1.5, 1, 1.5), 50).save(folder / name)


def write_model(folder, arguments):
    """One with the input that a command names."""
    name = re.search(r"--(?:shape|input) (\w+)=", " ".join(arguments))
    text = '<opset_import: ["": 17]> model (float[rows, 128] {0}) => (float[rows, 128] y) {{ y = Softmax({0}) }}'
    onnx.save(onnx.parser.parse_model(text.format(name[1] if name else "x")), folder / "model.onnx")
    np.save(folder / "cat.npy", np.ones((3, 128), np.float32))


@pytest.mark.slow
@pages_with(commands_of)
def test_commands(reader, page):
    """Those for a card go to the simulator."""
    commands = commands_of(page)
    if "Save this as `pipeline.py`" in page.read_text():
        if "import torch" in code_of(page)[0]:
            pytest.importorskip("torch")
        reader.write("pipeline.py", code_of(page)[0])
    for folder in {word.partition("/")[0] for line in commands for word in line if word.endswith(_WRITTEN_BY_A_RUN)}:
        reader.run("--out", folder)
    for arguments in commands:
        if "model.onnx" in arguments:
            write_model(reader.folder, arguments)
        if "images=cat.jpg|holiday" in arguments:
            write_images(reader.folder, "cat.jpg", "holiday/beach.png")
        if "--device" in options_of(COMMANDS[arguments[0]]) and "sim:strict" not in arguments:
            arguments += ["--device", "sim"]
        printed = reader.ipuflow(*arguments).stdout
        is_checked = arguments[0] == "run" and "--no-check" not in arguments and not arguments[1].endswith(".ipuexe")
        if is_checked:  # each run of a pipeline has a line of figures, and then its verdict
            verdicts = re.findall(r"from the host\n(?:seed.*\n)?(.*)", printed)
            assert all(verdict.startswith(("matches", "passes")) for verdict in verdicts), printed
            assert verdicts or not re.search(r"^summary ", printed, re.M), printed


def options_of(command):
    own = {name for flag in command.params for name in (*flag.opts, *flag.secondary_opts) if name.startswith("-")}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


COMMANDS = app.commands


def test_the_commands_and_flags_are_those_of_the_manual():
    text = "\n".join(page.read_text() for page in PAGES)
    assert [name for name in COMMANDS if not re.search(rf"`(ipuflow )?{name}[ `]", text)] == []
    without_exporters = re.sub(r"`(python -m tf2onnx|paddle2onnx)[^`]*`", "", text)  # whose flags are their own
    named = set(re.findall(r"(?<![\w-])--[a-z][\w-]*", without_exporters))
    assert named - options_of(app) - {"--help"} == set()


def test_the_example_manifest_parses():
    text = re.search(r"IPU-HOST-EXCHANGE 1\n.*?\n\n", (ROOT / "docs/reference/formats.md").read_text(), re.DOTALL)[0]
    assert [call.name for call in parse_manifest(text, "the manual").calls] == ["double"]


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    links = re.findall(r"\]\(([^)#]+)[^)]*\)", re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S))
    assert [link for link in links if "://" not in link and not (page.parent / link).exists()] == []
