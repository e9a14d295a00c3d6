"""A package that has been started on a card: its calls, its end, its tiles, and the report when it goes wrong."""

import contextlib
import math
import warnings
from collections.abc import Iterator
from types import TracebackType
from typing import Self

import numpy as np

from ipuflow.base.text import printable
from ipuflow.driver import boot
from ipuflow.driver.calls import Program
from ipuflow.driver.card import Card, CardError, Register
from ipuflow.driver.debug import Debugger, raw_bytes
from ipuflow.driver.faults import ChipError, Stop, UnwrittenReadWarning
from ipuflow.driver.halting import await_end, has_halted
from ipuflow.driver.marks import poll, set_mark
from ipuflow.driver.naming import with_names
from ipuflow.driver.operation_errors import kernel_error, operation_error
from ipuflow.formats.package import HostCall, Package, extent
from ipuflow.target import chip

_ESTIMATE_MARGIN = 3
_UNESTIMATED_SECONDS = 0.01  # 15 million cycles


class Running:
    """It takes over a loaded card. Close it, or use it in a `with` block."""

    _program: Program  # if the package has host pages

    def __init__(self, card: Card, package: Package, ahead: bool = False, seconds: float | None = None) -> None:
        self._card = card
        self._package = package
        self._is_open = True
        self._has_pages = bool(package.host_exchange.pages)
        estimate = _ESTIMATE_MARGIN * package.ipuflow.cycle_estimate / chip.CLOCK_HZ
        self.seconds = seconds or estimate or _UNESTIMATED_SECONDS  # how long it may compute at a stretch
        with self._guarded():
            if self._has_pages:
                self._program = Program(card, package.host_exchange, ahead)
            else:
                boot.start(card, held=False)

    def call(self, name: str, data: bytes = b"") -> bytes:
        """Make one of the package's calls, with its input, and return its output."""
        raw = np.frombuffer(raw_bytes(data), np.uint8)
        call = named_call(self._package, name)
        if len(raw) != extent(call.inputs):
            raise CardError(f'call "{name}" takes {extent(call.inputs):,} bytes, not {len(raw):,}')
        with self._guarded():
            return self._program.call(call, raw, self.seconds).tobytes()

    def wait(self, seconds: float) -> None:
        """Let the tiles run for about that much of the card's time. Simulated ones run only while the host waits."""
        if not isinstance(seconds, int | float) or not 0 <= seconds < math.inf:
            raise CardError(f"wait takes a number of seconds, not {seconds!r}")
        with self._guarded():
            poll(self._card, lambda: False, seconds)

    def finish(self) -> None:
        """Let the program run to its end, and check that every tile has halted rather than crashed."""
        with self._guarded():
            if self._has_pages:
                set_mark(self._card, Register.HOST_MARK, 1)
            allowed = self._card.patience + self.seconds
            if not await_end(self._card, range(len(self._package.tiles)), allowed):
                raise self._card.timeout(f"timeout: the program did not halt within {allowed:.3g} s of the card's time")
            unfinished = []
            for image in self._package.tiles:
                tile = Debugger(self._card, image.physical_tile)
                if not has_halted(tile):
                    raise self._card.timeout("the program crashed")
                if image.diagnostic_address and (word := tile._word(image.diagnostic_address)) != 1:
                    reason = f"halted with its completion word at {word:#x}, not 1"
                    unfinished.append(Stop(image.physical_tile, 0, tile._where(0)[0], reason))
            if unfinished:
                raise ChipError("the program halted before it had finished", tuple(unfinished))

    def tile(self, physical: int) -> Debugger:
        self._require_open()
        if physical not in range(len(self._package.tiles)):
            raise CardError(f"there is no physical tile {physical!r}; there are 0 to {len(self._package.tiles) - 1}")
        return Debugger(self._card, int(physical))

    @contextlib.contextmanager
    def _guarded(self) -> Iterator[None]:
        """Whatever stops half way leaves the tiles out of step with the host, so it closes the card."""
        self._require_open()
        try:
            try:
                yield
                self._warn_of_unwritten_reads()
            except ChipError as error:
                raised = kernel_error(error, self._package) or operation_error(error, self._package, self._card)
                raise raised or with_names(error, self._package, self._card) from None
            finally:
                self._show_prints()
        except BaseException:
            self.close()
            raise

    def _show_prints(self) -> None:
        """Those of users' kernels, which only a simulator has."""
        prints: list[tuple[int, str]] = getattr(self._card, "printed", list)()
        numbers = {physical: tile for tile, physical in enumerate(self._package.ipuflow.tiles)} if prints else {}
        for physical, text in sorted(prints, key=lambda printed: numbers.get(printed[0], 0)):
            print(f"tile {numbers.get(physical, physical)}: {printable(text)}", end="", flush=True)

    def _warn_of_unwritten_reads(self) -> None:
        """Only a strict simulator knows of them."""
        stops: tuple[Stop, ...] = getattr(self._card, "unwritten_reads", tuple)()
        if stops:
            summary = "unwritten memory was read, which is harmless only where a kernel reads ahead or reads padding"
            named = with_names(ChipError(summary, stops), self._package, self._card).stops
            firsts = {(stop.physical_tile, (stop.symbol or "").partition("+")[0]): stop for stop in reversed(named)}
            warnings.warn(str(ChipError(summary, tuple(firsts.values()))), UnwrittenReadWarning, stacklevel=4)

    def _require_open(self) -> None:
        if not self._is_open:
            raise CardError("this session is closed; load the package again")

    def close(self) -> None:
        """The card detaches the host's pages."""
        self._is_open = False
        self._card.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def named_call(package: Package, name: str) -> HostCall:
    calls = package.host_exchange.calls
    call = next((call for call in calls if call.name == name), None)
    if call is None:
        known = ", ".join(f'"{other.name}"' for other in calls) or "none; an image needs a manifest to have any"
        raise CardError(f'there is no call "{name}"; the calls are {known}')
    if any(entry.makes_requests for entry in package.ipuflow.entries if entry.name == name):
        raise CardError(f'call "{name}" uses streams, prints or host buffers; make it with `ipuflow run` or ipu.load')
    return call
