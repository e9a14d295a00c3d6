"""How tensors get from one card to another. Only the way through the host's memory exists."""

import queue
from collections.abc import Callable
from typing import NamedTuple, Protocol

from ipuflow.base.arrays import AnyArray
from ipuflow.session.cards.time_model import Moment

_POLL_SECONDS = 0.02


class Route(NamedTuple):
    """Messages on one route arrive in the order in which they were sent. Cards are numbered through all replicas."""

    source: int
    destination: int
    channel: str


class CardMessage(NamedTuple):
    name: str
    array: AnyArray
    ready: Moment


class Transport(Protocol):
    """Each card uses it from a thread of its own."""

    def send(self, route: Route, message: CardMessage) -> None:
        """It does not wait for the receiver."""

    def receive(self, route: Route, check: Callable[[], None]) -> CardMessage:
        """Wait for the next message, calling `check` now and then, which raises if the wait is to end."""


class HostTransport:
    """The sender has written the tensor to the host's memory, and the receiver will read it from there."""

    def __init__(self) -> None:
        self._queues: dict[Route, queue.SimpleQueue[CardMessage]] = {}

    def send(self, route: Route, message: CardMessage) -> None:
        self._queues.setdefault(route, queue.SimpleQueue()).put(message)

    def receive(self, route: Route, check: Callable[[], None]) -> CardMessage:
        messages = self._queues.setdefault(route, queue.SimpleQueue())
        while True:
            try:
                return messages.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                check()
