"""Boot a device with any program, and hand it to a function of the user's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipuflow.base.files import read_text, read_view
from ipuflow.cache.artifacts import stage
from ipuflow.driver.running import Running
from ipuflow.formats import manifest as manifests
from ipuflow.formats.convert import as_package
from ipuflow.formats.messages import FormatError, naming
from ipuflow.session import booting
from ipuflow.session.devices import Device


def start(program: Path | bytes, manifest: Path | str | None, device: Device) -> Running:
    if not isinstance(program, Path | bytes):
        raise FormatError(f"a program is the bytes of a package or an image, not a {type(program).__name__}")
    text = read_text(manifest, manifests.MAX_BYTES) if isinstance(manifest, Path) else manifest
    data = read_view(program) if isinstance(program, Path) else memoryview(program)
    package = as_package(data, _name(program, "the program"), text, _name(manifest, "the manifest"))
    with naming(_name(program, "the program"), advice=False):
        return booting.start(device, package, ahead=text is not None)


def _name(source: object, otherwise: str) -> str:
    return str(source) if isinstance(source, Path) else otherwise


@stage
def load(
    function: Callable[..., Any],
    program: Path | bytes,
    arguments: list[Any],
    manifest: Path | str | None,
    device: Device,
    occasion: str,
) -> Any:
    with device.turn(), start(program, manifest, device) as running:
        return function(running, *arguments)
