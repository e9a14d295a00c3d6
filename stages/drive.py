"""Boot a device with any program, and hand it to a function of the user's."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ipuflow.cache.artifacts import stage
from ipuflow.devices import Device
from ipuflow.driver.running import Running
from ipuflow.files import decode_text, read_view
from ipuflow.formats import manifest as manifests
from ipuflow.formats.convert import as_package


def start(program: Path | bytes, manifest: Path | str | None, device: Device, name: str) -> Running:
    text = decode_text(bytes(read_view(manifest, manifests.MAX_BYTES))) if isinstance(manifest, Path) else manifest
    data = read_view(program) if isinstance(program, Path) else memoryview(program)
    return device.start(as_package(data, name, text, "the manifest"), ahead=text is not None)


@stage
def load(
    function: Callable[..., Any],
    program: Path | bytes,
    arguments: list[Any],
    manifest: Path | str | None,
    device: Device,
    occasion: str,
) -> Any:
    with device.turn(), start(program, manifest, device, "the program to drive") as running:
        return function(running, *arguments)
