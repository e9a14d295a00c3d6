"""A running package as a session sees it, whether its card is in this process or on a Dask worker."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol, TypeAlias, cast

from ipuflow.base.arrays import Bytes
from ipuflow.driver.card import Card
from ipuflow.driver.debug import Debugger
from ipuflow.driver.running import Running
from ipuflow.driver.streams import Server, serve
from ipuflow.formats.package import Package
from ipuflow.session import booting
from ipuflow.session.devices import Device


class Connection(Protocol):
    def set_seed(self, seed: int) -> None: ...

    def serve(self, name: str, data: Bytes, server: Server, seconds: float | None) -> Bytes:
        """Make a call, with `server` to answer its requests. If it fails, the card is closed."""

    def tile(self, physical: int) -> Debugger: ...

    def close(self) -> None: ...


Connect: TypeAlias = Callable[[Device, Package, Sequence[Bytes] | None], Connection]


class LocalConnection(Running):
    """It boots the device. `check` is called whenever the host waits for the card, and raises to give up."""

    def __init__(
        self, device: Device, package: Package, batches: Sequence[Bytes] | None, check: Callable[[], None] | None = None
    ) -> None:
        card = booting.load(device, package, batches)
        super().__init__(cast(Card, _Interruptible(card, check)) if check else card, package, seconds=device.timeout)

    def set_seed(self, seed: int) -> None:
        self._program.set_seed(seed)

    def serve(self, name: str, data: Bytes, server: Server, seconds: float | None) -> Bytes:
        extension = self._package.ipuflow
        call = next(call for call in self._package.host_exchange.calls if call.name == name)
        makes_requests = any(entry.makes_requests for entry in extension.entries if entry.name == name)
        requests = extension.requests if makes_requests else ()
        with self._guarded():
            return serve(self._program, call, data, requests, server, seconds or self.seconds)


class _Interruptible:
    def __init__(self, card: Card, check: Callable[[], None]) -> None:
        self._card = card
        self._check = check

    def pause(self, deadline: float) -> None:
        self._check()
        self._card.pause(deadline)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._card, name)
