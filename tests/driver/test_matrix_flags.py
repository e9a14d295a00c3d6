"""The matrix unit's flags: placeholders on the simulator only, and an SDK's anywhere."""

import fake_kernel
import numpy as np
import pytest
from helpers import normal, relative_rms

import ipuflow as ipu
from ipuflow.driver import sdk
from ipuflow.formats.package_file import parse_package
from ipuflow.session import devices
from ipuflow.target import amp

ONE_STEP = """
#include <arch/gc_tile_defines.h>
    .supervisor
    .globl _start
_start:
    setzi $m0, 1f
    runall $m0, $mzero, 0
    sync 2
    br $mzero
    .worker
1:  f32sisoamp $a0:1, $azero, $azeros, TAMP_F32_E4_P3
    exitz $mzero
"""


def test_they_are_read_through_the_headers_conditions_and_expressions(tmp_path):
    assert sdk.read_flags(fake_kernel.write_sdk(tmp_path)["sdk"]) == fake_kernel.FLAGS


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("TAMP_F32_E4_P5", "OTHER", "does not define TAMP_F32_E4_P5"),
        ("SHIFT 3", "SHIFT 6", "does not fit the 6 bits"),
        ("SHIFT 3", "SHIFT UNKNOWN", "cannot evaluate .*UNKNOWN is not defined"),
        ("SHIFT 3", "SHIFT 0", "two of the TAMP_F16V4 flags one value"),
    ],
)
def test_a_header_that_is_not_understood_is_named(tmp_path, old, new, complaint):
    folder = fake_kernel.write_sdk(tmp_path)["sdk"]
    (header,) = folder.rglob("21.h")
    header.write_text(header.read_text().replace(old, new))
    with pytest.raises(ipu.Error, match=rf"gc_tile_defines\.h.*{complaint}"):
        devices.Device.named("sim", folder)


def image(device):
    with devices.using(device):
        executable = ipu.baremetal.link([ipu.baremetal.assemble(ONE_STEP)])
    return ipu.baremetal.convert(ipu.baremetal.popef([executable] * 64)).ipuimg.compute()


def test_an_image_records_nothing_so_it_is_judged_by_its_code(tmp_path, monkeypatch):
    kernel, files = fake_kernel.Kernel(monkeypatch), fake_kernel.write_sdk(tmp_path)
    with pytest.raises(ipu.Error, match=r"placeholder flags.*--sdk"):
        ipu.baremetal.start(image(devices.Device()), device=fake_kernel.NODE, **files)
    assert not kernel.opened
    real = image(devices.Device.named("sim", files["sdk"]))
    for device in (fake_kernel.NODE, "sim"):
        with ipu.baremetal.start(real, device=device, **files) as running:
            running.finish()
    with ipu.baremetal.start(real) as running, pytest.raises(ipu.Error, match="invalid operand"):
        running.finish()


def test_a_package_records_them(tmp_path, monkeypatch, rng):
    kernel, files = fake_kernel.Kernel(monkeypatch), fake_kernel.write_sdk(tmp_path)
    g, inputs = ipu.Graph(), {"a": normal(rng, (48, 32)), "b": normal(rng, (32, 48))}
    g.output("c", g.input("a", (48, 32), "float16") @ g.input("b", (32, 48), "float16"))
    for name, device in (("placeholders", devices.Device()), ("real", devices.Device.named("sim", files["sdk"]))):
        with devices.using(device):
            (tmp_path / name).write_bytes(ipu.Pipeline(g, tiles=2).package.compute())
    assert amp.flag_names(parse_package((tmp_path / "real").read_bytes()).ipuflow.amp_flags) != amp.flag_names()

    with pytest.raises(ipu.Error, match=r"placeholder flags.*--sdk"):
        ipu.load(tmp_path / "placeholders", device=fake_kernel.NODE, **files)
    assert not kernel.opened
    results = []
    for name, how in (("placeholders", {}), ("real", {}), ("real", {"device": fake_kernel.NODE, **files})):
        with ipu.load(tmp_path / name, **how) as session:
            results.append(session.run(inputs)["c"])
    assert relative_rms(results[0], inputs["a"].astype(float) @ inputs["b"].astype(float)) < 2e-3
    assert all(np.array_equal(each, results[0]) for each in results)
    assert kernel.opened == 1
