"""The commands that drive a card, on the simulator and on a faked one."""

from dataclasses import replace

import fake_kernel
import programs
import pytest
from click.testing import CliRunner

from ipuflow.cli.app import app
from ipuflow.formats.package_file import write_package

SIM = "--device sim"
BARE = "setzi $m3, 1234\n add $m3, $m3, 5678\n setzi $m4, 0x52000\n st32 $m3, $m4, 0\n 1: bri 1b"


@pytest.fixture
def ipuflow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("POPLAR_SDK_ENABLED", "IPU_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    files = {
        "bare.ipuimg": programs.image(BARE),
        "slow.ipuimg": programs.image("setzi $m0, 400000\n 1: brnzdec $m0, 1b\n" + BARE),
        "crash.ipuimg": programs.image("ld32 $m0, $mzero, 0"),
        "echo.ipuimg": programs.image(programs.ECHO),
        "echo.ipuhsp": programs.ECHO_MANIFEST.encode(),
        "echo.ipuexe": write_package(programs.echo()),
        "boot.elf": fake_kernel.bootloader_elf(),
        "high.elf": fake_kernel.bootloader_elf(address=0x4C010),
        "in.bin": bytes(range(64)),
        "short.bin": bytes(63),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    fake_kernel.write_sdk(tmp_path)

    def run(line, status=0):
        result = CliRunner().invoke(app, line.split(), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return run


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("device-probe", "deviceProbe=PASS"),
        ("load echo.ipuexe - -", "tiles=64 load=PASS"),
        ("load bare.ipuimg boot.elf card.ipucfg --final-mark 1", "tiles=64 load=PASS"),
        ("load-bare-result bare.ipuimg - - 0 63 0x52000 6912", "tile=63 address=0x52000 value=6912 bareResult=PASS"),
        ("host-run echo.ipuexe - - echo --input echo=in.bin --output echo=out.bin", "calls=1 hostRun=PASS"),
        ("host-exchange echo.ipuimg - - echo.ipuhsp echo in.bin out.bin", "calls=1 hostExchange=PASS"),
    ],
)
def test_on_the_simulator(ipuflow, tmp_path, line, output):
    assert ipuflow(f"{line} {SIM}") == output + "\n"
    if "out.bin" in line:
        assert (tmp_path / "out.bin").read_bytes() == bytes(range(64))


@pytest.mark.parametrize(("word", "output"), [(1, "hostRun=PASS"), (0, "completion word at 0x0, not 1")])
def test_a_program_that_ends_has_its_halt_checked(ipuflow, tmp_path, word, output):
    package = programs.package(f"STORE 0x58000, {word}\n{programs.ECHO}", programs.ECHO_MANIFEST)
    tiles = tuple(replace(tile, diagnostic_address=0x58000) for tile in package.tiles)
    (tmp_path / "ends.ipuexe").write_bytes(write_package(replace(package, tiles=tiles)))
    assert output in ipuflow(f"host-run ends.ipuexe - - echo --input echo=in.bin --output echo=o {SIM}", 1 - word)


def test_a_long_computation_needs_a_timeout(ipuflow):
    line = f"load-bare-result slow.ipuimg - - 0 0 0x52000 6912 {SIM}"
    assert "has had 0.001 s" in ipuflow(line, status=1)
    assert "PASS" in ipuflow(f"{line} --timeout 0.01")


def test_on_a_card_with_its_files_from_the_environment(ipuflow, monkeypatch):
    kernel = fake_kernel.Kernel(monkeypatch)
    assert ipuflow(f"device-probe --device {fake_kernel.NODE}") == "deviceProbe=PASS\n"
    line = f"load-bare-result bare.ipuimg - - 23 0 0x52000 6912 --device {fake_kernel.NODE}"
    assert "$IPU_CONFIG" in ipuflow(line, status=1)
    monkeypatch.setenv("POPLAR_SDK_ENABLED", "sdk")
    monkeypatch.setenv("IPU_CONFIG", "card.ipucfg")
    assert "bareResult=PASS" in ipuflow(line)
    assert (kernel.opened, kernel.is_open) == (2, False)


@pytest.mark.parametrize("line", ["device-probe", "load echo.ipuexe - -", "run echo.ipuexe --device /dev/ipu0"])
def test_with_no_card_the_error_says_what_is_missing_and_offers_the_simulator(ipuflow, monkeypatch, line):
    monkeypatch.setattr("ipuflow.driver.linux.is_present", lambda path: False)
    error = ipuflow(line, status=1)
    assert all(each in error for each in ("/dev/ipu0", "kernel module", "--device sim"))
    assert ("bootloader" in error) == ("$IPU_CONFIG" in error) == (line != "device-probe")


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("load bare.ipuimg in.bin -", "in.bin: a bootloader is a 32-bit ELF file"),
        ("load bare.ipuimg high.elf -", "high.elf: a bootloader has one segment at 0x4c000"),
        ("load bare.ipuimg - boot.elf", "boot.elf: it is not an IPUCFG1 file"),
        ("load bare.ipuimg - - --final-mark 5", "make it 1"),
        ("load absent - -", "absent: No such file"),
        ("load-bare-result bare.ipuimg - - 0 0 0x52000 3333", "holds 6912 at 0x52000, not 3333"),
        ("load-bare-result bare.ipuimg - - 0 64 0x52000 0", "TILE cannot be 64"),
        ("load-bare-result bare.ipuimg - - 0 0 0x2000 0", "ADDRESS must be"),
        ("load-bare-result crash.ipuimg - - 0 0 0x52000 0", "PC 0x4c010: bad address"),
        ("host-run echo.ipuexe - - graph", 'no call "graph"; the calls are "echo"'),
        ("host-run echo.ipuexe - - echo --output echo=o", "takes 64 bytes; name their file with --input echo=PATH"),
        ("host-run echo.ipuexe - - echo --input echo=in.bin", "with --output echo=PATH"),
        ("host-run echo.ipuexe - - echo --input in.bin", "--input takes CALL=PATH"),
        ("host-run echo.ipuexe - - echo echo --input echo=in.bin --output echo=o", "every tile has halted"),
        ("host-exchange echo.ipuimg - - echo.ipuhsp echo short.bin o", "short.bin has 63 bytes"),
        ("host-exchange echo.ipuimg - - echo.ipuhsp echo in.bin", "three words"),
        ("host-exchange echo.ipuimg - - in.bin echo in.bin o", "in.bin: this is not UTF-8 text"),
    ],
)
def test_mistakes(ipuflow, line, complaint):
    assert complaint in ipuflow(f"{line} {SIM}", status=1)
