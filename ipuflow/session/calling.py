"""What the sessions of one card and of several have in common."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import TracebackType
from typing import Any, NamedTuple, Self

from ipuflow.base.arrays import AnyArray
from ipuflow.formats.cards.activities import CardActivity
from ipuflow.formats.package import RUN, Package
from ipuflow.formats.stamps import RESTORE, STATES, Stamps
from ipuflow.session.devices import check_timeout
from ipuflow.session.saving import Saving
from ipuflow.target.dtypes import DataError


class Record(NamedTuple):
    """What a session's calls have taken so far."""

    stamps: dict[str, Stamps]  # of each entry point's latest call
    cycles: int | None  # of all the calls
    tiles_used: int
    host_bytes: int
    # Only a session of several cards has these.
    cards: tuple["Record", ...] = ()
    activities: tuple[CardActivity, ...] = ()
    modelled_seconds: float | None = None


class BaseSession(Saving):
    entries: tuple[str, ...]
    buffers: dict[str, AnyArray]
    cycles: int | None
    seed: int | None
    simulated: bool

    @abstractmethod
    def run(
        self,
        inputs: Mapping[str, AnyArray] | None = None,
        *,
        entry: str = RUN,
        streams: Mapping[str, Any] | None = None,
        on_checkpoint: Callable[[int], object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, AnyArray]: ...

    def map(
        self, inputs: Iterable[Mapping[str, AnyArray]], *, entry: str = RUN, timeout: float | None = None
    ) -> Iterator[dict[str, AnyArray]]:
        """Make a call for each dict of inputs, and yield each call's outputs, in order.

        On several cards the calls overlap, so that every card is busy: with N cards in a replica, up to N items are
        taken and started beyond the one whose outputs have been yielded. `inputs` may be endless.
        """
        check_call(self.entries, entry, None, None, timeout)
        if isinstance(inputs, Mapping) or not isinstance(inputs, Iterable):
            raise DataError('map takes a dict of inputs for each call, as in session.map({"x": x} for x in batches)')
        return self._map(iter(inputs), entry, timeout)

    def _map(self, items: Iterator[Any], entry: str, timeout: float | None) -> Iterator[dict[str, AnyArray]]:
        for inputs in items:
            yield self.run(inputs, entry=entry, timeout=timeout)

    @abstractmethod
    def _record(self) -> Record: ...

    @abstractmethod
    def _states(self) -> dict[str, AnyArray]:
        """Those that are updated, if the program can give them out. This is no part of the session's figures."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def entries_of(package: Package) -> tuple[str, ...]:
    """The user's entry points."""
    return tuple(entry.name for entry in package.ipuflow.entries if entry.name not in (STATES, RESTORE))


def check_call(entries: Collection[str], entry: object, inputs: object, on_checkpoint: object, timeout: object) -> None:
    if not isinstance(entry, str) or entry not in entries:
        known = ", ".join(f'"{name}"' for name in entries)
        raise DataError(f'there is no entry point "{entry}"; give entry= one of {known}')
    if not isinstance(inputs, Mapping | None):
        raise DataError('inputs must be a dict, such as {"x": array}')
    check_timeout(timeout)
    if on_checkpoint is not None and not callable(on_checkpoint):
        raise DataError(f"on_checkpoint must be a function, not {on_checkpoint!r:.40}")
