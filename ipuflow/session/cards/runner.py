"""One card of several: its session, and its side of what passes between the cards."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.base.errors import Error
from ipuflow.driver.streams import Server
from ipuflow.formats.cards.activities import HOST, REPLICAS
from ipuflow.formats.cards.wiring import Collective, Wiring
from ipuflow.formats.package import Request
from ipuflow.session.cards.time_model import CardClock, Moment, TransferPart
from ipuflow.session.cards.transport import CardMessage, Route, Transport
from ipuflow.session.loaded import Session
from ipuflow.session.packing import Packer
from ipuflow.session.requests import Stream
from ipuflow.target import chip

_COLLECTIVES = ""  # they share one channel, so that replicas which make different ones are found out
_END_OF_CALL = ""  # as a message's name


class DivergenceError(Error):
    """Replicas have taken different ways through a program."""


@dataclass(frozen=True)
class CardCall:
    """One card's part of a call."""

    number: int
    entry: str
    made_at: float  # by the time model
    inputs: Mapping[str, AnyArray]
    streams: Mapping[str, Stream] = field(default_factory=dict)
    on_checkpoint: Callable[[int], object] | None = None
    timeout: float | None = None


class CardRunner:
    """`number` counts the cards of all replicas. `check` raises once the card is to stop what it is doing."""

    def __init__(
        self, session: Session, wiring: Wiring, number: int, transport: Transport, check: Callable[[], None]
    ) -> None:
        self.session = session
        self.number = number
        self.replica, place = divmod(number, wiring.cards)
        self.clock = CardClock(number, self.replica)
        self._transport = transport
        self._check = check
        self._first = number - place  # of its replica's cards
        self._peers = range(place, wiring.devices, wiring.cards)  # the same card of each replica
        self._incoming = {crossing.name: crossing for crossing in wiring.crossings if place in crossing.destinations}
        self._outgoing = {crossing.name: crossing for crossing in wiring.crossings if crossing.source == place}
        self._collectives = [collective for collective in wiring.collectives if collective.card == place]

        self._described = {name: (own.label, self._first + own.source) for name, own in self._incoming.items()}
        self._described |= {
            name: (own.label, self._first + own.destinations[0]) for name, own in self._outgoing.items()
        }
        streams: dict[str, Stream] = {name: _endlessly(self._receive, name) for name in self._incoming}
        streams |= {name: partial(self._send, name) for name in self._outgoing}
        for collective in self._collectives:
            streams[collective.sent] = partial(self._contribute, collective)
            streams[collective.received] = _endlessly(self._collect, collective)
            self._described |= dict.fromkeys((collective.sent, collective.received), (collective.label, REPLICAS))
        self._streams = {name: stream for name, stream in streams.items() if name in session._stream_kinds}

    def run(self, call: CardCall) -> tuple[dict[str, AnyArray], Moment]:
        """The user's outputs that this card has, and when it has finished."""
        session = self.session
        clock = self.clock
        signature = session._signatures[call.entry]
        clock.begin(call.number, call.entry, call.made_at)
        inputs = {
            name: self._receive(name) if name in self._incoming else call.inputs[name] for name in signature.declared
        }
        clock.transfer("receive", len(signature.call.input_batch_ends), self._parts(signature.inputs))
        host = session._host({**call.streams, **self._streams}, call.on_checkpoint)
        outputs = session._run(call.entry, inputs, host, call.timeout, _TimedHost(host, clock, self._part))
        if not signature.makes_requests:
            clock.compute(session.cycles or 0)
        clock.transfer("send", len(signature.call.output_batch_ends), self._parts(signature.outputs))
        for name in self._outgoing.keys() & outputs.keys():
            self._send(name, outputs.pop(name))
        if self._collectives:
            self._send_to_peers(_END_OF_CALL, [np.zeros(0)] * len(self._peers))
            self._receive_from_peers(_END_OF_CALL)
        return outputs, clock.now

    def _part(self, name: str, size: int) -> TransferPart:
        return TransferPart(*self._described.get(name, (name, HOST)), size)

    def _parts(self, packers: Mapping[str, Packer]) -> list[TransferPart]:
        return [self._part(name, packer.size) for name, packer in packers.items()]

    def _send(self, name: str, array: AnyArray) -> None:
        for destination in self._outgoing[name].destinations:
            route = Route(self.number, self._first + destination, name)
            self._transport.send(route, CardMessage(name, array, self.clock.now))

    def _receive(self, name: str) -> AnyArray:
        route = Route(self._first + self._incoming[name].source, self.number, name)
        message = self._transport.receive(route, self._check)
        self.clock.wait_for(message.ready)
        return message.array

    def _contribute(self, collective: Collective, array: AnyArray) -> None:
        if collective.pattern == "gather":
            self._send_to_peers(collective.sent, [array] * len(self._peers))
        else:
            padded = np.pad(array.ravel(), (0, math.prod(collective.shape) - array.size))
            self._send_to_peers(collective.sent, np.split(padded, len(self._peers)))

    def _collect(self, collective: Collective) -> AnyArray:
        elements = np.concatenate([array.ravel() for array in self._receive_from_peers(collective.sent)])
        return elements[: math.prod(collective.shape)].reshape(collective.shape)

    def _send_to_peers(self, name: str, arrays: Sequence[AnyArray]) -> None:
        for peer, array in zip(self._peers, arrays, strict=True):
            self._transport.send(Route(self.number, peer, _COLLECTIVES), CardMessage(name, array, self.clock.now))

    def _receive_from_peers(self, name: str) -> list[AnyArray]:
        arrays = []
        for replica, peer in enumerate(self._peers):
            message = self._transport.receive(Route(peer, self.number, _COLLECTIVES), self._check)
            if message.name != name:
                raise DivergenceError(
                    f"replica {self.replica} has reached {self._place(name)}, and replica {replica} has reached "
                    f"{self._place(message.name)}; a loop or a branch with a collective in it must go the same way on "
                    "all replicas, so give its condition to ipu.ops.all_reduce first"
                )
            if name != _END_OF_CALL:
                self.clock.wait_for(message.ready)
            arrays.append(message.array)
        return arrays

    def _place(self, name: str) -> str:
        if name == _END_OF_CALL:
            return "the end of the call"
        extension = self.session._package.ipuflow
        node = next(request.node for request in extension.requests if request.binding.name == name)
        return f"{self._described[name][0]} ({extension.source_of(node)})"


def _endlessly(function: Callable[..., AnyArray], argument: object) -> Iterator[AnyArray]:
    return map(function, itertools.repeat(argument))


@dataclass(frozen=True)
class _TimedHost:
    """It puts what happens in the middle of a call on the card's clock."""

    host: Server
    clock: CardClock
    part: Callable[[str, int], TransferPart]

    def note_request(self, seconds: float) -> None:
        self.clock.compute(round(seconds * chip.CLOCK_HZ))
        self.clock.transfer("send", 1, [])  # the request is a batch of its own

    def supply(self, request: Request, index: int) -> Bytes:
        data = self.host.supply(request, index)
        self.clock.transfer("receive", len(request.call.input_batch_ends), [self.part(request.binding.name, len(data))])
        return data

    def accept(self, request: Request, index: int, data: Bytes) -> None:
        self.clock.transfer("send", len(request.call.output_batch_ends), [self.part(request.binding.name, len(data))])
        self.host.accept(request, index, data)
