"""Where a program runs: the simulator, or a card with the files that its owner supplies."""

from __future__ import annotations

import contextlib
import numbers
import os
import re
import secrets
import threading
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from ipuflow.base.arguments import whole_number
from ipuflow.base.errors import Error
from ipuflow.base.files import read_view
from ipuflow.driver.card import CardError, Register
from ipuflow.target import amp
from ipuflow.target.dtypes import DataError

SIMULATOR, STRICT_SIMULATOR = "sim", "sim:strict"
SIMULATORS = SIMULATOR, STRICT_SIMULATOR
SEEDS = range(1 << 64)  # of the tiles' random numbers, for which a package has eight bytes
Place: TypeAlias = str | os.PathLike[str] | None

_MAX_CONFIGURATION_BYTES = 16 << 20
_turn = threading.RLock()


class DeviceWarning(UserWarning):
    """A card can be used, but not for everything."""


@dataclass(frozen=True)
class Device:
    """It holds what its files hold, so that a stage can be keyed by it.

    The simulator needs some bootloader and some configuration, but neither need be Graphcore's.
    """

    name: str = SIMULATOR  # or one or more cards, with commas between
    bootloader: bytes = b"\x01\0\0\0"
    configuration: tuple[tuple[int, int], ...] = ((int(Register.CCSR), 4),)
    amp_flags: amp.Flags = ()
    timeout: float | None = None  # seconds that a program may compute at a stretch, instead of what its package says

    @staticmethod
    def named(device: Place = SIMULATOR, sdk: Place = None, bootloader: Place = None, config: Place = None) -> Device:
        """Only a card takes its files from the environment, so that a simulated build is the same everywhere."""

        name = checked_name(device)
        if name not in SIMULATORS:
            sdk = sdk or os.environ.get("POPLAR_SDK_ENABLED")
            config = config or os.environ.get("IPU_CONFIG")
        elif not (sdk or bootloader or config):
            return Device(name)
        from ipuflow.driver import sdk as poplar

        if sdk and not Path(sdk).is_dir():
            raise CardError(f"{sdk}: there is no such folder; --sdk, or $POPLAR_SDK_ENABLED, names the SDK")
        if name not in SIMULATORS:
            bootloader = bootloader or (poplar.find_bootloader(Path(sdk)) if sdk else None)
            require_all(name, bool(bootloader), bool(config))
        try:
            flags = poplar.read_flags(Path(sdk)) if sdk else ()
        except Error as error:
            if name in SIMULATORS:
                raise
            flags = ()
            if not poplar.kept_flags():
                problem = f"products cannot run until `ipuflow device-selftest` has found the matrix flags: {error}"
                warnings.warn(problem, DeviceWarning, stacklevel=2)
        if not flags and name not in SIMULATORS:
            flags = poplar.kept_flags()
        return Device(
            name,
            poplar.read_bootloader(Path(bootloader)) if bootloader else Device.bootloader,
            _read_configuration(Path(config)) if config else Device.configuration,
            flags,
        )

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    @property
    def is_simulated(self) -> bool:
        return self.name in SIMULATORS

    def cards(self, count: int) -> list[Device]:
        """The first so many of those that are named. The simulator makes as many as are needed."""
        names = [self.name] * count if self.is_simulated else self.name.split(",")
        if len(names) < count:
            example = ",".join(f"/dev/ipu{number}" for number in range(count))
            raise CardError(f"the program needs {count} cards, and is given {self.name}; name them all: {example}")
        return [replace(self, name=name) for name in names[:count]]

    def occasion(self) -> str:
        """An argument for the stage that makes a run. On a card it is never the same, so no run is a cache hit."""
        return "" if self.name == SIMULATOR else secrets.token_hex(16)

    def turn(self) -> contextlib.AbstractContextManager[object]:
        """Stages run side by side, and a card takes one at a time."""
        return contextlib.nullcontext() if self.is_simulated else _turn


def checked_name(device: Place) -> str:
    name = os.fspath(device) if isinstance(device, os.PathLike) else device
    if name in SIMULATORS:
        return str(name)
    cards = [card.strip() for card in name.split(",")] if isinstance(name, str) else [""]
    if not all(re.fullmatch(r"/dev/ipu[0-9]+", card) for card in cards):
        raise CardError(f'there is no device {name!r}; give "sim" for the simulator, or a card such as /dev/ipu0')
    if len(set(cards)) < len(cards):
        raise CardError(f"{name} has one card twice; name each once")
    return ",".join(cards)


def require_all(name: str, has_bootloader: bool = True, has_configuration: bool = True) -> None:
    from ipuflow.driver import linux

    nodes = {
        f"the node {node}: it needs a C600, and Graphcore's kernel module": linux.is_present(node)
        for node in name.split(",")
    }
    needs = nodes | {
        "the SDK's tile bootloader: give --sdk DIR, $POPLAR_SDK_ENABLED or --bootloader FILE": has_bootloader,
        "a capture of the card's configuration: give --config FILE or $IPU_CONFIG": has_configuration,
    }
    if missing := [what for what, is_there in needs.items() if not is_there]:
        offer = "With no card, use the simulator, which needs none of that: --device sim"
        raise CardError("\n  ".join([f"cannot use {name}, for want of", *missing]) + f"\n{offer}")


def _read_configuration(path: Path) -> tuple[tuple[int, int], ...]:
    from ipuflow.formats.configuration import parse_configuration
    from ipuflow.formats.messages import naming

    data = read_view(path, _MAX_CONFIGURATION_BYTES)
    with naming(str(path)):
        return tuple(parse_configuration(data))


_current: ContextVar[Device | None] = ContextVar("device", default=None)


def current() -> Device:
    """The device that the command line names, for the artifacts that a pipeline file makes."""
    return _current.get() or Device()


def chosen(device: Place, sdk: Place, bootloader: Place, config: Place, timeout: float | None = None) -> Device:
    """The one that a caller's keywords name, or with none of them the current one."""
    check_timeout(timeout)
    if device is None and not (sdk or bootloader or config):
        named = current()
    else:
        named = Device.named(SIMULATOR if device is None else device, sdk, bootloader, config)
    return named if timeout is None else replace(named, timeout=timeout)


def checked_seed(seed: object) -> int:
    return whole_number("seed", seed, SEEDS)


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, numbers.Real) and float(timeout) > 0):
        raise DataError(f"timeout must be a number of seconds above 0, not {timeout!r}")


@contextlib.contextmanager
def using(device: Device) -> Iterator[None]:
    token = _current.set(device)
    try:
        yield
    finally:
        _current.reset(token)
