"""Simulated cards on the workers of a Dask cluster, so that they need not all fit in one host's memory.

Only the card and its driver are on the worker. The session stays with the caller, and answers the card's requests.
"""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import distributed

from ipuflow.base.arrays import Bytes
from ipuflow.cache.schedulers import client_of
from ipuflow.driver.card import CardError
from ipuflow.driver.debug import Debugger
from ipuflow.driver.streams import Server
from ipuflow.formats.package import Package, Request
from ipuflow.session.connection import LocalConnection
from ipuflow.session.devices import Device

ANSWER_SECONDS = 30  # after which a silent worker is taken for dead
_SLOWEST_BYTES_A_SECOND = 10e6
_POLL_SECONDS = 0.25
_CLOSE_SECONDS = 2

# Events from a worker. The others are named after a `Server`'s methods.
_WAITING = "waiting"
_DONE = "done"
_FAILED = "failed"


@contextlib.contextmanager
def on_workers(scheduler: Any, count: int) -> Iterator[list["RemoteCard"]]:
    """A card for each worker in turn."""
    with client_of(scheduler) as client:
        addresses = sorted(client.nthreads())
        cards = [RemoteCard(client, addresses[number % len(addresses)]) for number in range(count)]
        try:
            yield cards
        finally:
            for card in cards:
                card.discard()


class RemoteCard:
    """A `Connection` to a card on a worker."""

    def __init__(self, client: Any, address: str) -> None:
        self.address = address
        self._future = client.submit(_WorkersCard, actor=True, pure=False, workers=[address])
        self._actor: Any = None
        self._is_open = True

    def start(
        self, device: Device, package: Package, batches: Sequence[Bytes] | None, *, check: Callable[[], None]
    ) -> "RemoteCard":
        self._check = check
        self._requests = package.ipuflow.requests
        with self._answering():
            self._future.result(ANSWER_SECONDS)
            with self._future.client.as_current():  # or the actor would look for a default client
                self._actor = distributed.Actor(_WorkersCard, self.address, self._future.key)  # type: ignore[no-untyped-call]
        self._perform("start", (device, package, batches), None, sum(map(len, batches or ())))
        return self

    def set_seed(self, seed: int) -> None:
        self._perform("set_seed", (seed,), None, 0)

    def serve(self, name: str, data: Bytes, server: Server, seconds: float | None) -> Bytes:
        result: Bytes = self._perform("serve", (name, data, seconds), server, len(data))
        return result

    def _perform(self, method: str, arguments: tuple[Any, ...], server: Server | None, size: int) -> Any:
        if not self._is_open:
            raise CardError("this session is closed; load the package again")
        try:
            kind, *details = self._ask("begin", method, arguments, size=size)
            while kind != _DONE:
                self._check()
                if kind == _FAILED:
                    raise details[0]
                if kind == _WAITING:
                    kind, *details = self._ask("next_event")
                    continue
                if kind != "note_request":
                    details[0] = self._requests[details[0]]
                answer = getattr(server, kind)(*details)
                kind, *details = self._ask("answer", answer, size=0 if answer is None else len(answer))
        except BaseException:
            self.close()
            raise
        return details[0]

    def _ask(self, method: str, *arguments: Any, size: int = 0) -> Any:
        with self._answering():
            return getattr(self._actor, method)(*arguments).result(ANSWER_SECONDS + size / _SLOWEST_BYTES_A_SECOND)

    @contextlib.contextmanager
    def _answering(self) -> Iterator[None]:
        try:
            yield
        except (Exception, asyncio.CancelledError) as error:
            cause = "does not answer" if isinstance(error, TimeoutError) else f"is lost ({error!r:.200})"
            raise CardError(
                f"its worker {cause}; see the worker's log, check that it has this ipuflow and 1 GB for each card, "
                "and load again"
            ) from None

    def tile(self, physical: int) -> Debugger:
        raise CardError("the tiles of a card on a Dask worker cannot be read; load it with no scheduler")

    def close(self) -> None:
        self._is_open = False
        if actor := self._actor:
            self._actor = None
            with contextlib.suppress(Exception):  # the worker drops the card with its future in any case
                actor.stop().result(_CLOSE_SECONDS)

    def discard(self) -> None:
        self._future.release()


class _Relay:
    """On the worker: a thread that drives the card, and that hands each request to the session far away."""

    def __init__(self) -> None:
        self.jobs: queue.SimpleQueue[Any] = queue.SimpleQueue()  # and the answers to its requests
        self.events: queue.SimpleQueue[tuple[Any, ...]] = queue.SimpleQueue()
        self.is_stopped = False
        self._running: LocalConnection | None = None
        threading.Thread(target=self._work, name="ipuflow-card", daemon=True).start()

    def _work(self) -> None:
        try:
            while True:
                method, arguments = self._next()
                self.events.put((_DONE, getattr(self, method)(*arguments)))
        except Exception as error:
            self.events.put((_FAILED, error))
        finally:
            if self._running:
                self._running.close()
            self._running = None

    def _check(self) -> None:
        if self.is_stopped:
            raise CardError("the card has been released")

    def _next(self) -> Any:
        while True:
            self._check()
            with contextlib.suppress(queue.Empty):
                return self.jobs.get(timeout=_POLL_SECONDS)

    def start(self, device: Device, package: Package, batches: Sequence[Bytes] | None) -> None:
        self._numbers = {id(request): number for number, request in enumerate(package.ipuflow.requests)}
        self._running = LocalConnection(device, package, batches, check=self._check)

    def set_seed(self, seed: int) -> None:
        assert self._running
        self._running.set_seed(seed)

    def serve(self, name: str, data: Bytes, seconds: float | None) -> Bytes:
        assert self._running
        return self._running.serve(name, data, self, seconds)

    def note_request(self, seconds: float) -> None:
        self._request("note_request", seconds)

    def supply(self, request: Request, index: int) -> Bytes:
        data: Bytes = self._request("supply", self._numbers[id(request)], index)
        return data

    def accept(self, request: Request, index: int, data: Bytes) -> None:
        self._request("accept", self._numbers[id(request)], index, data)

    def _request(self, *event: Any) -> Any:
        self.events.put(event)
        return self._next()


class _WorkersCard:
    """A Dask actor. Its methods are coroutines, since a worker has only one thread for all its actors' other ones."""

    def __init__(self) -> None:
        self._relay = _Relay()

    async def begin(self, method: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return await self.answer((method, arguments))

    async def answer(self, answer: Any) -> tuple[Any, ...]:
        self._relay.jobs.put(answer)
        return await self.next_event()

    async def next_event(self) -> tuple[Any, ...]:
        try:
            return await asyncio.to_thread(self._relay.events.get, timeout=_POLL_SECONDS)
        except queue.Empty:
            return (_WAITING,)

    async def stop(self) -> None:
        self._relay.is_stopped = True

    def __del__(self) -> None:
        """The worker drops it when its client has gone."""
        self._relay.is_stopped = True
