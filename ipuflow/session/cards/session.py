"""`CardsSession`: several cards, called as one."""

import secrets
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.driver.debug import Debugger
from ipuflow.formats.cards.card_set import CardSet
from ipuflow.formats.package import INITIALIZE, RUN, extent
from ipuflow.session.calling import BaseSession, Record, check_call, entries_of
from ipuflow.session.cards.runner import CardCall, CardRunner
from ipuflow.session.cards.tensors import Tensors
from ipuflow.session.cards.threads import CardThreads
from ipuflow.session.cards.time_model import Moment
from ipuflow.session.cards.transport import HostTransport
from ipuflow.session.connection import Connection, LocalConnection
from ipuflow.session.devices import SEEDS, Device, checked_seed
from ipuflow.session.loaded import Session
from ipuflow.session.requests import Stream, check_buffers, check_streams, new_buffer, stream_kinds
from ipuflow.session.signatures import signatures
from ipuflow.target.dtypes import DataError

_Pending: TypeAlias = list[Future[tuple[dict[str, AnyArray], Moment]]]  # a call, by card

_CALLS_RECORDED = 64
_MOST_BYTES_LOADING = 1 << 30


class CardsSession(BaseSession):
    """The session of a program that has several cards. It is used as a `Session` is.

    With replicas, inputs, outputs and host buffers have a first axis for them.

    Attributes:
        cards: How many cards one replica has.
        replicas: How many replicas there are, or None if none were asked for.
        cycles: Of the latest call: the longest chain of computing through its cards. Transfers are not in it.
        modelled_seconds: From the start of the first call to the end of the latest, with the transfers through the
            host. This comes from a model, and is never measured. Both are None if profiling is off.
    """

    def __init__(
        self,
        program: CardSet,
        parameters: Mapping[str, AnyArray],
        device: Device,
        batches: Sequence[Sequence[Bytes]] | None = None,
        seed: int | None = None,
        scheduler: Any = None,
    ) -> None:
        wiring, packages = program
        self._wiring = wiring
        self._packages = packages
        self._tensors = Tensors(wiring, [signatures(package) for package in packages])
        self.cards = wiring.cards
        self.replicas = wiring.replicas
        self.entries = entries_of(packages[0])
        self.buffers = {
            buffer.name: new_buffer(buffer, self._tensors.axis)
            for package in packages
            for buffer in package.ipuflow.host_buffers
        }
        seed = secrets.randbelow(SEEDS.stop) if seed is None else checked_seed(seed)
        self.seed = seed if any(package.ipuflow.takes_seed for package in packages) else None
        self.simulated = device.is_simulated
        self.cycles = None
        self.modelled_seconds: float | None = None
        self._now = 0.0  # by the time model
        self._total_cycles: int | None = None
        self._calls = 0
        self._runners: dict[int, CardRunner] = {}
        self._resources = ExitStack()

        ours = {crossing.name for crossing in wiring.crossings}
        ours |= {name for collective in wiring.collectives for name in (collective.sent, collective.received)}
        kinds = [stream_kinds(package.ipuflow) for package in packages]
        self._stream_kinds = {name: kind for own in kinds for name, kind in own.items() if name not in ours}
        parameters = self._tensors.checked(INITIALIZE, parameters)
        self._listing = {name: (name, array) for name, array in parameters.items()}
        self._boot(parameters, device.cards(wiring.devices), batches, seed, scheduler)

    def _boot(
        self,
        parameters: Mapping[str, AnyArray],
        devices: Sequence[Device],
        batches: Sequence[Sequence[Bytes]] | None,
        seed: int,
        scheduler: Any,
    ) -> None:
        starters: Sequence[Callable[..., Connection]] = [LocalConnection] * len(devices)
        places = [None if device.is_simulated else device.name for device in devices]
        if scheduler is not None and self.simulated:
            from ipuflow.session.cards.remote import on_workers

            workers = self._resources.enter_context(on_workers(scheduler, len(devices)))
            starters = [worker.start for worker in workers]
            places = [f"on Dask worker {worker.address}" for worker in workers]
        self._threads = CardThreads([self._name(number, place) for number, place in enumerate(places)], self._release)
        transport = HostTransport()
        # A card's parameters are packed whole before they are sent, so full cards load one at a time.
        largest = max(sum(extent(binding.slices) for binding in package.weights) for package in self._packages)
        loading = threading.Semaphore(max(1, _MOST_BYTES_LOADING // max(1, largest)))

        def boot(number: int) -> None:
            replica, card = divmod(number, self.cards)
            check = partial(self._threads.check, number)
            own = self._tensors.parameters_of(card, replica, parameters)
            start = partial(starters[number], check=check)
            with loading:
                check()
                frames = batches[card] if batches else None
                session = Session(self._packages[card], own, devices[number], frames, _seed_of(seed, number), start)
            self._runners[number] = CardRunner(session, self._wiring, number, transport, check)

        self._results(self._threads.start(boot))

    def _name(self, number: int, place: str | None) -> str:
        replica, card = divmod(number, self.cards)
        details = [f"replica {replica}"] if self.replicas else []
        if self.replicas and self.cards > 1:
            details = [f"card {card} of replica {replica}"]
        if place:
            details.append(place)
        return f"card {number} ({', '.join(details)})" if details else f"card {number}"

    def _release(self, number: int) -> None:
        if number in self._runners:
            self._runners[number].session.close()

    def _results(self, futures: Sequence[Future[Any]]) -> list[Any]:
        try:
            return self._threads.results(futures)
        except BaseException:
            self.close()
            raise

    def run(
        self,
        inputs: Mapping[str, AnyArray] | None = None,
        *,
        entry: str = RUN,
        streams: Mapping[str, Any] | None = None,
        on_checkpoint: Callable[[int], object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, AnyArray]:
        """As `Session.run`. With replicas, a stream is given a list, with an iterable or a function for each."""
        return self._finish(self._start(inputs, entry, streams, on_checkpoint, timeout))

    def _map(self, items: Iterator[Any], entry: str, timeout: float | None) -> Iterator[dict[str, AnyArray]]:
        """One call more than there are cards is under way, so that the first card never waits for the caller."""
        under_way: deque[_Pending] = deque()
        try:
            while True:
                try:
                    under_way.append(self._start(next(items), entry, None, None, timeout))
                except Exception as error:
                    while under_way:  # the calls before a bad item have their results, as they do on one card
                        yield self._finish(under_way.popleft())
                    if isinstance(error, StopIteration):
                        return
                    raise
                if len(under_way) > self.cards:
                    yield self._finish(under_way.popleft())
        except KeyboardInterrupt:
            self.close()
            raise

    def _start(
        self,
        inputs: Mapping[str, AnyArray] | None,
        entry: str,
        streams: Mapping[str, Any] | None,
        on_checkpoint: Callable[[int], object] | None,
        timeout: float | None,
    ) -> _Pending:
        """Whatever can be checked is checked before any card starts, so that the session goes on."""
        check_call(self.entries, entry, inputs, on_checkpoint, timeout)
        # They are copied, since the caller may fill the same arrays again for the next call.
        arrays = {name: np.array(array) for name, array in self._tensors.checked(entry, inputs or {}).items()}
        by_replica = self._streams_by_replica({} if streams is None else streams)
        for package in self._packages:
            check_buffers(package.ipuflow, self.buffers, self._tensors.axis)
        buffers = dict(self.buffers)
        call = CardCall(self._calls, entry, self._now, {}, {}, on_checkpoint, timeout)
        self._calls += 1

        def run(number: int) -> tuple[dict[str, AnyArray], Moment]:
            runner = self._runners[number]
            runner.session.buffers = dict(self._tensors.of_replica(runner.replica, buffers))
            given = by_replica[runner.replica]
            own = {name: stream for name, stream in given.items() if name in runner.session._stream_kinds}
            return runner.run(replace(call, inputs=self._tensors.of_replica(runner.replica, arrays), streams=own))

        return self._threads.start(run)

    def _streams_by_replica(self, streams: Mapping[str, Any]) -> list[Mapping[str, Stream]]:
        by_replica = [streams] * (self.replicas or 1)
        if self.replicas and isinstance(streams, Mapping):
            for name, given in streams.items():
                if not isinstance(given, Sequence | np.ndarray) or len(given) != self.replicas:
                    raise DataError(f'give stream "{name}" a list of {self.replicas}, with one stream for each replica')
            by_replica = [{name: given[replica] for name, given in streams.items()} for replica in range(self.replicas)]
        for own in by_replica:
            check_streams(own, self._stream_kinds)
        return by_replica

    def _finish(self, pending: _Pending) -> dict[str, AnyArray]:
        outputs, ends = zip(*self._results(pending), strict=True)
        self._now = max(self._now, *(end.seconds for end in ends))
        if self._runners[0].session.cycles is not None:
            self.modelled_seconds = self._now
            self.cycles = max(end.cycles for end in ends)
            self._total_cycles = (self._total_cycles or 0) + self.cycles
        return self._tensors.stacked(outputs)

    def _on_each_card(self, function: Callable[[Session], Any]) -> list[Any]:
        """Once the calls that are under way have ended."""
        return self._results(self._threads.start(lambda number: function(self._runners[number].session)))

    def tile(self, number: int, card: int = 0) -> Debugger:
        """The debugger of a tile of one card, by its number in the build."""
        return self._runners[whole_number("card", card, range(len(self._runners)))].session.tile(number)

    def _record(self) -> Record:
        cards: list[Record] = self._on_each_card(Session._record)
        activities = (row for runner in self._runners.values() for row in runner.clock.activities)
        recent = sorted(
            (row for row in activities if row.call >= self._calls - _CALLS_RECORDED), key=lambda row: row.card
        )
        if self._total_cycles is None:  # the model needs the cards' cycles
            recent = []
        tiles = sum(card.tiles_used for card in cards)
        host_bytes = sum(card.host_bytes for card in cards)
        return Record({}, self._total_cycles, tiles, host_bytes, tuple(cards), tuple(recent), self.modelled_seconds)

    def _states(self) -> dict[str, AnyArray]:
        return self._tensors.stacked(self._on_each_card(Session._states))

    def _first_replicas_states(self) -> dict[str, AnyArray]:
        return self._tensors.joined(card._states() for card in self._cards()[: self.cards])

    def _cards(self) -> list[Session]:
        return self._on_each_card(lambda session: session)

    def close(self) -> None:
        """Release all the cards. Calls that are under way are given up."""
        self._threads.close()
        self._resources.close()


def _seed_of(seed: int, card: int) -> int:
    """Each card draws other numbers. The first draws those that a lone card would."""
    return int(np.random.SeedSequence([seed, card]).generate_state(1, np.uint64)[0]) if card else seed
