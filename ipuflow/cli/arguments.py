"""What the commands share: numbers, output files, and the reporting of errors."""

import contextlib
import math
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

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


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Errors and warnings become plain lines on standard error."""
    with warnings.catch_warnings():
        usual = warnings.showwarning

        def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
            if category.__module__.startswith("ipuflow."):
                print(f"warning: {message}", file=sys.stderr)
            else:
                usual(message, category, *where, **more)

        warnings.showwarning = show
        try:
            yield
        except (Error, MemoryError) as error:
            print(
                f"error: {str(error) or 'this machine is out of memory; try fewer tiles or smaller tensors'}",
                file=sys.stderr,
            )
            raise SystemExit(1) from None
        except KeyboardInterrupt:
            _stop_at_once()


def _stop_at_once() -> None:
    """A normal exit would wait for the stages under way. Every write is atomic, so none of them needs to finish."""
    kept = "; the stages that finished are kept" if "ipuflow.cache.executor" in sys.modules else ""
    print(f"interrupted{kept}", file=sys.stderr, flush=True)
    if linux := sys.modules.get("ipuflow.driver.linux"):
        linux.abandon_cards()
    if snapshots := sys.modules.get("ipuflow.cache.snapshots"):
        snapshots.discard_snapshots()
    os._exit(130)
