"""Saved packages: the bytes are the program."""

import struct
from dataclasses import replace

import numpy as np
import pytest
from helpers import SMALL_PIPELINE, normal, relative_rms

import ipuflow as ipu
from ipuflow.asm import encode
from ipuflow.formats.package_file import parse_package, write_package
from ipuflow.target.isa.forms import form_of


def test_a_saved_package_serves_new_inputs_in_a_fresh_process_call_after_call(project):
    project.write("pipeline.py", SMALL_PIPELINE)
    project.run("--out", "out")
    project.write(
        "serve.py",
        """
        import sys
        import numpy as np
        from scipy.special import ndtr
        import ipuflow as ipu

        parameters = np.load("out/parameters.npz")
        with ipu.load("out/application.ipuexe", parameters=parameters, device="sim") as session:
            for seed in range(4):
                x = np.random.default_rng(100 + seed).standard_normal((37, 101)).astype(np.float16)
                product = x.astype(float) @ parameters["w"].astype(float)
                outputs = session.run({"x": x})
                assert list(outputs) == ["y"]
                print(np.abs(outputs["y"] - (product * ndtr(product) + 1)).max())
        assert not [name for name in sys.modules if name.startswith(("ipuflow.compiler", "ipuflow.cache"))]
        """,
    )
    errors = [float(line) for line in project.python("serve.py").stdout.split()]
    assert len(errors) == 4
    assert max(errors) < 0.01  # three roundings of values below 8


@pytest.fixture(scope="module")
def product():
    rng, g = np.random.default_rng(0), ipu.Graph()
    inputs = {"a": normal(rng, (96, 128)), "b": normal(rng, (128, 96))}
    g.output("c", g.input("a", (96, 128), "float16") @ g.input("b", (128, 96), "float16"))
    return parse_package(ipu.Pipeline(g, tiles=12).package.compute()), inputs


def error_after(product, folder, routine, change):
    """The error of the result, once `change` has edited the words of one routine on build tile 3."""
    package, inputs = product
    physical = package.ipuflow.tiles[3]
    regions = package.debug_regions
    row = next(row for row in regions.rows_of(physical) if regions.name[row] == routine)
    address = regions.address[row]
    tile = next(each for each in package.tiles if each.physical_tile == physical)
    segment = next(each for each in tile.segments if 0 <= address - each.address < len(each.data))
    data, start = bytearray(segment.data), address - segment.address
    words = list(struct.unpack_from(f"<{regions.size[row] // 4}I", data, start))
    change(words)
    struct.pack_into(f"<{len(words)}I", data, start, *words)
    changed = replace(segment, data=bytes(data))
    edited = replace(tile, segments=tuple(changed if each is segment else each for each in tile.segments))
    tiles = tuple(edited if each is tile else each for each in package.tiles)
    (folder / "edited.ipuexe").write_bytes(write_package(replace(package, tiles=tiles)))
    with ipu.load(folder / "edited.ipuexe") as session:
        return relative_rms(session.run(inputs)["c"], inputs["a"].astype(float) @ inputs["b"].astype(float))


def positions(words, mnemonic):
    return [index for index, word in enumerate(words) if (form := form_of(word)) and form.mnemonic == mnemonic]


def test_an_untouched_package_is_right(product, tmp_path):
    assert error_after(product, tmp_path, "main", lambda words: None) < 2e-3


def test_corrupting_one_gemm_instruction_breaks_the_result(product, tmp_path):
    def read_zeros_for_input(words):
        words[positions(words, "f16v4sisoamp")[5]] |= 14 << 12

    assert error_after(product, tmp_path, "gemm_f16_f32", read_zeros_for_input) > 0.01


def test_making_one_sender_early_by_a_cycle_breaks_the_result(product, tmp_path):
    def hurry(words):
        send = next(
            at for at in positions(words, "send") if at - 1 in positions(words, "delay") and words[at - 1] & 0x7FFFF
        )
        words[send - 1] -= 1

    try:
        assert not error_after(product, tmp_path, "exchange_rows", hurry) < 0.01
    except ipu.Error as error:
        assert "exchange error" in str(error)  # noqa: PT017  (which it is depends on the schedule)


@pytest.mark.parametrize(
    ("routine", "mnemonic", "replacement", "report"),
    [
        (
            "gemm_f16_f32",
            "tapack",
            "ld32 $m0, $mzero, 0",
            r"tile 3 \(physical tile \d+\), worker 0, PC 0x\w+ \(gemm_f16_f32\+0x\w+\).*: bad address",
        ),
        (
            "exchange",
            "sync",
            "sync 7",
            r"(?s)deadlock.*tile 3 \(physical tile \d+\), supervisor, PC 0x\w+ \(exchange\+0x\w+\).*: waits at a host",
        ),
        ("gemm_f16_f32", "exitz", "br $m1", r"tile 3 .*worker \d.*invalid PC"),
    ],
)
def test_a_fault_names_its_tile_context_pc_and_symbol(product, tmp_path, routine, mnemonic, replacement, report):
    def substitute(words):
        (words[positions(words, mnemonic)[0]],) = encode(replacement, "supervisor")

    with pytest.raises(ipu.Error, match=report):
        error_after(product, tmp_path, routine, substitute)


def test_a_loop_without_end_times_out(product, tmp_path):
    def spin(words):
        words[positions(words, "sync")[0] : positions(words, "sync")[0] + 2] = encode(
            "get $m0, $PC; br $m0", "supervisor"
        )

    with pytest.raises(ipu.Error, match=r"(?s)timeout.*tile 3 .*exchange\+.*is running"):
        error_after(product, tmp_path, "exchange", spin)


def test_a_wrong_input_is_refused_and_the_session_goes_on(product, tmp_path):
    package, inputs = product
    (tmp_path / "p.ipuexe").write_bytes(write_package(package))
    with ipu.load(tmp_path / "p.ipuexe") as session:
        for wrong, complaint in [
            ({"a": inputs["a"]}, 'no value is given for input "b"'),
            (inputs | {"z": inputs["a"]}, 'there is no input "z"'),
            (inputs | {"a": inputs["a"].astype(float)}, r"\.astype\(np\.float16\)"),
            (inputs | {"a": inputs["b"]}, r"\(96, 128\).*\(128, 96\)"),
        ]:
            with pytest.raises(ipu.Error, match=complaint):
                session.run(wrong)
        as_saved_elsewhere = {"a": np.asfortranarray(inputs["a"]), "b": inputs["b"].astype(">f2")}
        assert np.array_equal(session.run(as_saved_elsewhere)["c"], session.run(inputs)["c"])
    with pytest.raises(ipu.Error, match="closed"):
        session.run(inputs)


@pytest.mark.parametrize("content", [b"", b"hello", b"\xff" * 64, bytes(64)])
def test_a_file_that_is_no_package_is_refused_by_name(tmp_path, content):
    (tmp_path / "bad.ipuexe").write_bytes(content)
    with pytest.raises(ipu.Error, match=r"bad\.ipuexe: .*make it again"):
        ipu.load(tmp_path / "bad.ipuexe")
