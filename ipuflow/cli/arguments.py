"""What the commands share: reading numbers, choosing a device, and writing an output file."""

import contextlib
import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from ipuflow.base.errors import Error
from ipuflow.base.files import atomic_writer

if TYPE_CHECKING:
    from ipuflow.session.devices import Device


class UsageError(Error):
    """A command's arguments are wrong."""


def number(text: str, what: str) -> int:
    with contextlib.suppress(ValueError):
        if 0 <= (value := int(text, 16 if text.lower().startswith("0x") else 10)) < 2**32:
            return value
    raise UsageError(f'{what} must be a 32-bit number, in decimal or with 0x, not "{text}"')


def chosen_device(
    name: str, sdk: Path | None, bootloader: Path | None, config: Path | None, timeout: float | None = None
) -> "Device":
    from ipuflow.session.devices import Device

    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError(f"--timeout takes a positive number of seconds, not {timeout}")
    return replace(Device.named(name, sdk, bootloader, config), timeout=timeout)


def write_output(path: Path, parts: Iterable[bytes]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_writer(path) as stream:
            stream.writelines(parts)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot write {path}: {getattr(error, 'strerror', error)}; choose another place") from None
