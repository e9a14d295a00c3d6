"""The self-test, on simulated cards behind faked system calls: sound ones, and ones that are wrong in one way each."""

import errno
import json
import re
from dataclasses import replace

import fake_kernel
import numpy as np
import pytest
from click.testing import CliRunner
from helpers import ROOT

import ipuflow as ipu
from ipuflow.asm import encode
from ipuflow.cli.app import app
from ipuflow.driver import sdk
from ipuflow.driver.card import Register
from ipuflow.selftest.card import CardUnderTest
from ipuflow.selftest.cases import NEVER_EMITTED, instruction_cases
from ipuflow.selftest.harness import run_cases
from ipuflow.selftest.matrix_flags import find_flags
from ipuflow.selftest.steps import STEPS
from ipuflow.session.devices import Device
from ipuflow.target import amp, memory
from ipuflow.target.isa.forms import BUNDLED, all_forms, form, forms_by_mnemonic
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, SupervisorCsr

FIXTURES = ROOT / "tests/fixtures/0.2.0"


def shuffled_flags(seed):
    rng = np.random.default_rng(seed)
    values = {kind: iter(rng.permutation(64).tolist()) for kind in ("F16V4", "F8V8", "F32")}
    return tuple(next(values[name.split("_")[1]]) if name.startswith("TAMP") else amp.UNDEFINED for name in amp.NAMES)


FLAGS = shuffled_flags(0)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A bootloader and a configuration, and no header, in a folder whose name must not be reported."""
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "configuration"))
    monkeypatch.delenv("POPLAR_SDK_ENABLED", raising=False)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "secret project").mkdir()
    written = fake_kernel.write_sdk(tmp_path / "secret project")
    return {"bootloader": sdk.find_bootloader(written["sdk"]), "config": written["config"]}


def selftest(files, *more):
    options = [f"--{key}={value}" for key, value in files.items()]
    result = CliRunner().invoke(
        app, ["device-selftest", "--device", fake_kernel.NODE, *options, *more], catch_exceptions=False
    )
    with open("ipuflow-selftest.json") as file:
        text = file.read()
    assert not re.search(r"secret|project|/tmp|/home|/root", text)
    return result, json.loads(text)


def assert_fails_at(name, files):
    result, record = selftest(files)
    position = [step.name for step in STEPS].index(name)
    outcomes = [step["outcome"] for step in record["steps"]]
    assert outcomes == ["PASS"] * position + ["FAIL"] + ["not run"] * (len(STEPS) - position - 1), result.output
    assert STEPS[position].meaning in result.stdout
    assert (result.exit_code, result.stdout.splitlines()[-1]) == (1, "deviceSelftest=FAIL")
    assert sdk.kept_flags() == () or name == "cycles"
    return record["steps"][position]["detail"]


@pytest.mark.parametrize("name", ["exchange: advancing", "assumption: overflow is flagged", "errors", "product"])
def test_the_simulator_passes_a_step(name):
    card = CardUnderTest("sim")
    card.device = Device()
    (step,) = (step for step in STEPS if step.name == name)
    assert step.attempt(card)


@pytest.mark.slow
def test_a_card_with_unknown_flags_passes_and_then_runs_products(monkeypatch, files, rng):
    fake_kernel.Kernel(monkeypatch, FLAGS)
    g = ipu.Graph()
    g.output("y", g.input("x", (24, 24), "float16") @ g.parameter("w", rng.integers(4, size=(24, 24)).astype("f2")))
    pipeline = ipu.Pipeline(g, {"x": np.ones((24, 24), np.float16)}, tiles=2)
    with pytest.raises(ipu.Error, match=r"placeholder flags.*device-selftest"):
        pipeline.run(device=fake_kernel.NODE, **files)

    result, record = selftest(files, "--json")
    assert (result.exit_code, json.loads(result.stdout)) == (0, record), result.output
    assert (record["deviceSelftest"], record["simulated"]) == ("PASS", False)
    assert result.stderr.endswith("deviceSelftest=PASS\n")
    assert record.keys() == json.loads((FIXTURES / "ipuflow-selftest.json").read_text()).keys()
    assert sdk.kept_flags() == FLAGS
    assert pipeline.run(device=fake_kernel.NODE, **files).check.passed
    assert Device.named("sim").amp_flags == ()
    assert Device.named("sim", sdk.kept_folder()).amp_flags == FLAGS


def test_kept_flags_of_the_first_version_are_read(monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(FIXTURES / "configuration"))
    assert sdk.kept_flags() == FLAGS


def test_a_card_that_does_not_open(monkeypatch, files):
    fake_kernel.Kernel(monkeypatch).failing["open"] = errno.EACCES
    assert fake_kernel.NODE in assert_fails_at("open", files)


def test_a_card_that_does_not_reset(monkeypatch, files):
    fake_kernel.Kernel(monkeypatch).failing[fake_kernel.MAILBOX] = errno.EIO
    assert_fails_at("reset", files)


@pytest.mark.parametrize("path", ["secret project/none.ipucfg", "{tmp_path}/secret project/none.ipucfg"])
def test_a_missing_file_is_not_named_in_the_record(monkeypatch, files, tmp_path, path):
    fake_kernel.Kernel(monkeypatch)
    assert assert_fails_at("files", files | {"config": path.format(tmp_path=tmp_path)}).startswith("<path>: No such")


def test_every_instruction_changes_what_its_case_compares():
    cases = [(mnemonic, case) for mnemonic, own in instruction_cases().items() for case in own]
    without = [
        replace(case, lines=[line for line in case.lines if line.split()[0] != mnemonic or "1f" in line])
        for mnemonic, case in cases
        if mnemonic != "rpt"
    ]
    cases = [case for mnemonic, case in cases if mnemonic != "rpt"]
    results = zip(cases, without, run_cases(Device(), cases), run_cases(Device(), without), strict=True)
    assert [case.name for case, other, one, two in results if case.lines != other.lines and (one == two).all()] == []


def test_what_is_left_out_is_never_emitted():
    sources = [*(ROOT / "device").glob("*.*"), *(ROOT / "ipuflow/kernels").rglob("*.[pt][yx]*")]
    sources += (ROOT / "ipuflow/compiler").rglob("*.py")
    words = {word for path in sources if path.suffix != ".pyc" for word in re.findall(r"\w+", path.read_text())}
    assert "f32toi32" in words
    assert [name for name in forms_by_mnemonic() if NEVER_EMITTED.fullmatch(name) and name in words] == []


# A wrong card is one that executes some words of code as if they were others.


def instances(code, mnemonic):
    return np.any([code & known.mask == known.match for known in all_forms() if known.mnemonic == mnemonic], axis=0)


def swapping(old, new, mode="worker"):
    def fault(code, machine):
        matches = code & ~np.uint32(BUNDLED) == encode(old, mode)[0]
        code[matches] = code[matches] & BUNDLED | encode(new, mode)[0]

    return fault


def shifting(mnemonic, operand, amount, only=lambda fields: True):
    def fault(code, machine):
        (field,) = (known for known in form(mnemonic).operands if known.name == operand)
        found = instances(code, mnemonic)
        words = code[found].astype(np.int64)
        moved = words & ~field.pack(-1) | field.pack(field.unpack(words) + amount)
        code[found] = np.where(only(form(mnemonic).decode(words)), moved, words)

    return fault


def a_tile_without_workers(code, machine):
    code[700, instances(code[700], "runall")] = encode("nop", "supervisor")[0]


def no_exchange_after_an_exchange(code, machine):
    barrier, enter_row, hang = encode("sync 3\nbr $m2\ntrap 0", "supervisor")
    for words in code:
        calls = np.flatnonzero(instances(words, "call"))
        targets = form("call").decode(words[calls].astype(np.int64))["target"] - memory.BASE // 4
        rows = np.flatnonzero((words[:-1] == barrier) & (words[1:] == enter_row))
        is_exchange = np.isin(targets + 2, rows)
        words[calls[1:][is_exchange[1:] & is_exchange[:-1]]] = hang


def a_store_cancels_sans(code, machine):
    code[:, :-1][instances(code[:, :-1], "sans") & instances(code[:, 1:], "st32")] = encode("nop", "supervisor")[0]


def overflow_gives_nan(code, machine):
    swapping("put $FP_ICTL, $mzero", "nop", "supervisor")(code, machine)
    for tile in machine.tiles:
        tile.csr[SupervisorCsr.FP_ICTL] = NAN_ON_OVERFLOW


FAULTS = {
    "boot": a_tile_without_workers,
    "exchange: point to point": shifting("delaypic", "value", 1),
    "exchange: multicast": shifting("send", "sctl", -1, lambda f: (f["sctl"] == 3) & (f["address"] >= 0x60000 // 4)),
    "exchange: 64-bit": shifting("send", "address", 2, lambda fields: fields["sctl"] >= 4),
    "exchange: scheduled": shifting("sendpic", "value", 1),
    "exchange: advancing": swapping("setzi $m1, 128", "setzi $m1, 0", "supervisor"),
    "assumption: no launch before an exchange": no_exchange_after_an_exchange,
    "assumption: a store between sans and sync": a_store_cancels_sans,
    "instructions": swapping("f32v2mul $a4:5, $a0:1, $a2:3", "f32v2add $a4:5, $a0:1, $a2:3"),
    "assumption: conversions saturate": swapping("f32toi32 $a2, $a0", "f32toui32 $a2, $a0"),
    "assumption: a maximum ignores NaN": swapping("f32max $a2, $a0, $a1", "f32add $a2, $a0, $a1"),
    "assumption: FP16 saturates": overflow_gives_nan,
    "assumption: overflow is flagged": swapping("uget $a3, $FP_STS", "zero $a3"),
    "assumption: overflow can give NaN": swapping("uput $FP_CTL, $a7", "fnop"),
    "errors": swapping("trap 0", "exitz $mzero"),
    "product": shifting("f16v4hihov4amp", "a", 2),
    "cycles": swapping("fnop", "f32exp $azero, $azero"),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FAULTS)
def test_a_wrong_card_fails_at_its_step(monkeypatch, files, name):
    machine = fake_kernel.Kernel(monkeypatch, FLAGS).card.machine
    start = machine.start

    def start_wrongly(*arguments):
        code = machine.memory[:, : memory.ELEMENT].copy().view(np.uint32)
        FAULTS[name](code, machine)
        machine.memory[:, : memory.ELEMENT] = code.view(np.uint8)
        start(*arguments)

    monkeypatch.setattr(machine, "start", start_wrongly)
    detail = assert_fails_at(name, files)
    assert name != "instructions" or detail.startswith("these differ from the simulator: f32v2mul\n")


@pytest.mark.slow
def test_a_card_that_loses_a_bit_on_the_way_from_the_host(monkeypatch, files):
    kernel = fake_kernel.Kernel(monkeypatch, FLAGS)

    def lose_a_bit(offset, value):
        if offset == Register.HOST_MARK and kernel.card.buffers:
            max(kernel.card.buffers.values(), key=len)[100_000] &= 0xF0

    kernel.on_write = lose_a_bit
    assert_fails_at("host transfers", files)


@pytest.mark.slow
def test_a_card_that_lacks_a_flag(monkeypatch, files):
    lacking = tuple(
        amp.UNDEFINED if name == "TAMP_F32_E4_P5" else value for name, value in zip(amp.NAMES, FLAGS, strict=True)
    )
    fake_kernel.Kernel(monkeypatch, lacking)
    assert "no value acts as TAMP_F32_E4_P5" in assert_fails_at("matrix flags", files)


@pytest.mark.parametrize("seed", [1, 2])
def test_flags_from_an_sdk_are_confirmed_or_contradicted(monkeypatch, files, seed):
    fake_kernel.Kernel(monkeypatch, shuffled_flags(seed))
    card = CardUnderTest(fake_kernel.NODE)
    card.device = replace(Device.named(fake_kernel.NODE, **files), amp_flags=shuffled_flags(1))
    if seed == 1:
        assert "act as they should" in find_flags(card)
    else:
        with pytest.raises(ipu.Error, match="the SDK's header gives"):
            find_flags(card)
