"""The file commands, called in this process."""

import hashlib
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import vectors
from click.testing import CliRunner
from helpers import ROOT, ran

import ipuflow as ipu
from ipuflow.cli.app import app
from ipuflow.formats import read_ipuimg
from ipuflow.formats.package_file import read_package

LINKS = vectors.load("relocations-link.json")
PROGRAM = """#include <poplar/TileConstants.hpp>
#include "value.h"
.supervisor
.globl _start
_start: br $mzero
        setzi $m6, 0x89abc
        setzi $m6, 0x9abcd
        setzi $m0, VALUE * CTXT_WORKERS + EXTRA
        setzi $m1, RESULT
        st32 $m0, $m1, 0
1:      bri 1b
"""


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("POPLAR_SDK_ENABLED", raising=False)

    def call(*arguments, status=0):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stderr if status else result.stdout

    return call


def fields(text):
    return dict(word.split("=", 1) for word in text.split())


def test_from_source_to_a_redirected_image_a_package_and_a_result(command, tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/value.h").write_text("#define VALUE 1152\n")
    (tmp_path / "k.S").write_bytes(PROGRAM.replace("\n", "\r\n").encode("utf-8-sig"))
    compiled = fields(command("kernel-compile", "k.S", "build", "--name", "main", "--", "-I", "include", "-DEXTRA=0"))
    assert (compiled["object"], compiled["defined"], compiled["relocations"]) == ("build/main.o", "_start", "3,8")
    assert compiled["sha256"] == hashlib.sha256((tmp_path / "build/main.o").read_bytes()).hexdigest()
    assert json.loads(command("object-inspect", "build/main.o"))["undefined_symbols"] == ["RESULT"]

    options = "-o", "flat", "--entry", "_start", "--base", "0x4c010", "--symbol", "RESULT=0x52000"
    linked = command("object-link", "build/main.o", *options, "--elf", "tiles/t_0.elf", "--map", "map")
    assert linked == "base=0x4c010 entry=0x4c010 bytes=28 symbols=2\n"
    assert "0x4c010            _start (global)" in (tmp_path / "map").read_text()
    if shutil.which("readelf"):
        report = subprocess.run(["readelf", "-aW", "tiles/t_0.elf"], capture_output=True, text=True, check=True)
        assert report.stderr == ""
        assert "0x0004c010 0x0004c010 0x0001c 0x0001c RWE" in report.stdout
    for tile in range(1, 64):
        shutil.copy("tiles/t_0.elf", f"tiles/t_{tile}.elf")

    assert fields(command("popef-to-ipuimg", "tiles", "a.ipuimg", 24))["templateTile"] == "24"
    assert read_ipuimg("a.ipuimg").tile(63) == (tmp_path / "flat").read_bytes()
    assert "in 0 places" in command("image-redirect", "a.ipuimg", "b.ipuimg", "1", "2", status=1)
    command("image-redirect", "a.ipuimg", "b.ipuimg", "0x19689abc", "0x1969abcd")
    assert command("image-verify", "b.ipuimg") == "tiles=64 imageVerify=PASS\n"
    assert fields(command("image-inspect", "b.ipuimg"))["imageSize"] == "28"
    for image, value in (("a.ipuimg", 0), ("b.ipuimg", 6912)):
        assert ipu.baremetal.convert(ipu.File(image)).result(0x52000, cycles=1000).compute().tolist() == [value] * 64
    staged = ipu.baremetal.convert(ipu.File("a.ipuimg")).redirect(0x19689ABC, 0x1969ABCD)
    command("bootloader-frames", "b.ipuimg", 0, 64, "batch")
    assert (tmp_path / "batch").read_bytes() == staged.frames[0].compute().tobytes()

    (tmp_path / "m.ipuhsp").write_text(vectors.load("package-manifest.json")["cases"][0]["text"])
    command("package-import-ipuimg", "b.ipuimg", "m.ipuhsp", "-o", "b.ipuexe")
    assert command("package-inspect", "b.ipuexe").endswith(
        " tiles=64 storedBytes=1792 inputs=0 outputs=0 weights=0 entries=3 calls=3\n"
    )
    for manifest in (ipu.File("m.ipuhsp"), "m.ipuhsp"):
        assert staged.package(manifest).compute() == (tmp_path / "b.ipuexe").read_bytes()
    command("package-to-ipuimg", "b.ipuexe", "c.ipuimg", "--manifest", "c.ipuhsp")
    assert (tmp_path / "c.ipuimg").read_bytes() == staged.ipuimg.compute()
    command("package-import-ipuimg", "c.ipuimg", "c.ipuhsp", "-o", "c.ipuexe")
    assert (tmp_path / "c.ipuexe").read_bytes() == (tmp_path / "b.ipuexe").read_bytes()
    command("package-elf-directory", "tiles", "-o", "d.ipuexe")
    command("package-extract-tile", "d.ipuexe", 5, "-o", "five")
    assert (tmp_path / "five").read_bytes() == (tmp_path / "flat").read_bytes()


@pytest.mark.parametrize("case", [case for case in LINKS["cases"] if case["result"]], ids=lambda case: case["name"])
def test_object_link_writes_the_known_bytes(command, tmp_path, case):
    for name in case["objects"]:
        (tmp_path / name).write_bytes(bytes.fromhex(LINKS["objects"][name]["hex"]))
    options = [f"--region={start}..{stop}" for start, stop in case["regions"]] + [
        f"--retain={name}" for name in case["retained"]
    ]
    options += [f"--symbol={name}={value}" for name, value in case["externals"].items()]
    report = fields(command("object-link", *case["objects"], "-o", "flat", "--entry", case["entry"], *options))
    assert (tmp_path / "flat").read_bytes().hex() == case["result"]["bytes"]
    assert int(report["symbols"]) == len(case["result"]["symbols"])
    if case["name"] == "one region":
        (tmp_path / "both.gp").write_bytes(bytes.fromhex(LINKS["gp"]["hex"]))
        command("object-link", "both.gp", "-o", "from-gp", "--entry", case["entry"], *options)
        assert (tmp_path / "from-gp").read_bytes().hex() == case["result"]["bytes"]


def test_the_objects_of_a_gp_archive_are_inspected_and_listed(command, tmp_path):
    (tmp_path / "both.gp").write_bytes(bytes.fromhex(LINKS["gp"]["hex"]))
    for name in LINKS["gp"]["objects"]:
        (tmp_path / name).write_bytes(bytes.fromhex(LINKS["objects"][name]["hex"]))
    summary = json.loads(command("object-inspect", "both.gp"))
    assert (summary["targets"], summary["target"]) == (["ipu2", "ipu21"], "ipu21")
    assert summary["objects"] == [json.loads(command("object-inspect", name)) for name in LINKS["gp"]["objects"]]
    assert all(command("disassemble", name) in command("disassemble", "both.gp") for name in LINKS["gp"]["objects"])
    assert json.loads(command("object-inspect", "both.gp", "--target", "ipu2"))["objects"] != summary["objects"]
    assert "only for ipu2, ipu21; choose one" in command("disassemble", "both.gp", "--target", "ipu1", status=1)
    assert "leave out --target" in command("object-inspect", "a", "--target", "ipu2", status=1)


def test_package_inspect_prints_the_known_text(command):
    for known in vectors.load("package-expected.json")["files"][:2]:
        printed = command(
            "package-inspect", vectors.FOLDER / known["file"], "--bindings", "--tile", known["inspect"]["tile"]
        )
        assert printed == known["inspect"]["text"]


def test_the_listing_of_a_package_or_image_assembles_and_links_to_the_same_bytes(command, tmp_path):
    g = ipu.Graph()
    g.output("c", ipu.ops.gelu(g.input("a", (96, 128), "float16") @ g.input("b", (128, 96), "float16")))
    (tmp_path / "p.ipuexe").write_bytes(ipu.Pipeline(g, tiles=12).package.compute())
    command("package-to-ipuimg", "p.ipuexe", "p.ipuimg")
    expected = {
        "p.ipuexe": read_package(tmp_path / "p.ipuexe").tiles[3].flattened(),
        "p.ipuimg": read_ipuimg("p.ipuimg").tile(3),
    }
    assert "\ngemm_f16_f32:\n" in command("disassemble", "p.ipuexe", "--tile", 3)
    for file, image in expected.items():
        command("disassemble", file, "--tile", 3, "-o", "tile.S")
        command("kernel-compile", "tile.S")
        command("object-link", "tile.o", "-o", "flat", "--entry", "_start", "--base", "0x4c010")
        assert (tmp_path / "flat").read_bytes() == image


def test_cpp_goes_to_the_sdks_compiler(command, tmp_path):
    """With a stand-in for the SDK, which only records how it is called."""
    (tmp_path / "k.cpp").write_text("int f();")
    assert "--sdk" in command("kernel-compile", "k.cpp", "out", status=1)
    (tmp_path / "sdk/bin").mkdir(parents=True)
    (tmp_path / "b.o").write_bytes(bytes.fromhex(LINKS["objects"]["b"]["hex"]))
    for tool in ("popc", "pop-objdump"):
        (path := tmp_path / "sdk/bin" / tool).write_text(
            f"#!{sys.executable}\nimport sys\nprint(*sys.argv[1:5], file=open('calls', 'a'))\n"
            "sys.stdout.buffer.write(open('b.o', 'rb').read() if sys.argv[1] == 'extract' else b'{}')"
        )
        path.chmod(0o755)
    assert (
        fields(command("kernel-compile", "k.cpp", "out", "--sdk", "sdk", "--", "-DX"))["defined"]
        == "callee,counter,extra"
    )
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [calls[0], *(call.split()[0] for call in calls[1:])] == ["--target ipu21 -O2 -DX", "extract", "metadata"]
    assert (tmp_path / "out/k.json").read_text() == "{}"


def test_our_own_header_is_found_wherever_assembly_is_taken(command, tmp_path):
    source = '#include "kernel.inc"\nROUTINE put\n st32 $m3, $m2, 0\n br $lr\nEND put\n'
    (tmp_path / "k.S").write_text(source)
    assert "defined=put" in command("kernel-compile", "k.S")
    assert ipu.baremetal.assemble(source).compute() == (tmp_path / "k.o").read_bytes()
    tile = ipu.sim.Tile()
    tile.call(source, "put", 0x60000, 7)
    assert tile.read(0x60000, 4) == bytes([7, 0, 0, 0])


def test_a_build_id_covers_names_and_contents(command, tmp_path):
    (tmp_path / "d/sub").mkdir(parents=True)
    (tmp_path / "d/sub/b").write_text("two")
    (tmp_path / "d/a").write_text("one")
    assert command("kernel-build-id", "d").strip() == hashlib.sha256(b"a\0one\0sub/b\0two\0").hexdigest()


@pytest.mark.parametrize("bad", ["absent", "empty", "text", "."])
@pytest.mark.parametrize(
    "arguments",
    [
        "object-inspect {}",
        "object-link {} -o out --entry start",
        "disassemble {}",
        "package-inspect {}",
        "package-to-ipuimg {} out",
        "popef-to-ipuimg {} out",
        "image-verify {}",
        "image-redirect {} out 1 2",
        "bootloader-frames {} 0 64 out",
    ],
)
def test_a_wrong_file_is_named_and_no_output_is_lost(command, tmp_path, arguments, bad):
    (tmp_path / "empty").touch()
    (tmp_path / "text").write_text("hello, world\n" * 8)
    (tmp_path / "out").write_text("precious")
    assert command(*arguments.format(bad).split(), status=1).startswith(f"error: {bad}")
    assert (tmp_path / "out").read_text() == "precious"


def test_the_conversion_pipeline_on_its_own_popef_and_on_a_users(project):
    def run(*settings):
        arguments = (
            ROOT / "pipelines/convert_popef.py",
            "--json",
            "--out",
            "out",
            *(f"--set={each}" for each in settings),
        )
        return json.loads(project.ipuflow("run", *arguments).stdout)["stages"], np.load(
            project.folder / "out/words/outputs.npz"
        )["value"]

    stages, words = run("tiles=128")
    assert words[:2].tolist() == [5050, 5151]
    assert ran(stages) >= {"assemble", "link", "convert", "frames", "load"}
    assert [stage["ran"] + stage["cached"] for stage in stages if stage["name"] == "convert"] == [128]
    assert read_ipuimg(project.folder / "out/image/output.bin").tile_count == 128

    source = ".supervisor\n.globl _start\n_start: get $m0, $TILE_ID; setzi $m1, 0x4d000; st32 $m0, $m1, 0; br $mzero"
    popef = ipu.baremetal.popef([ipu.baremetal.link([ipu.baremetal.assemble(source)])] * 64)
    (project.folder / "mine.popef").write_bytes(popef.compute())
    assert run("popef=mine.popef", "address=0x4d000")[1].tolist() == list(range(64))
