"""`Session`: a package that is loaded on a card."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from ipuflow.base.arguments import whole_number
from ipuflow.base.arrays import AnyArray, Bytes
from ipuflow.driver.debug import Debugger
from ipuflow.driver.faults import ChipError
from ipuflow.driver.streams import Server
from ipuflow.formats import FormatError
from ipuflow.formats.package import INITIALIZE, RUN, SEED_BYTES, Package
from ipuflow.formats.stamps import COUNTS, DONE, RESTORE, STAMPS, STATES, Stamps
from ipuflow.session.calling import BaseSession, Record, check_call, entries_of
from ipuflow.session.connection import Connect, LocalConnection
from ipuflow.session.devices import SEEDS, Device, checked_seed
from ipuflow.session.packing import unpack_all
from ipuflow.session.requests import Host, Stream, new_buffer, stream_kinds
from ipuflow.session.signatures import Signature, signatures
from ipuflow.target.dtypes import DataError

if TYPE_CHECKING:
    from ipuflow.session.saved_runs import CardState, StateTypes

_Port = TypeVar("_Port")

_IF_ONLY_SLOW = (
    "if it only needs longer, give run a timeout= in seconds, or the command --timeout, "
    "or say how long a kernel takes with ipu.tiles.map(..., cycles=)"
)
_FIRST_VERSION_WITH_SEEDS = 2


def _seed_for(package: Package, given: object) -> int | None:
    seed = secrets.randbelow(SEEDS.stop) if given is None else checked_seed(given)
    if given is not None and package.ipuflow.version < _FIRST_VERSION_WITH_SEEDS:
        raise FormatError("it was built before packages took a seed; build it again, or leave out the seed")
    return seed if package.ipuflow.takes_seed else None


def _seed_of_call(seed: int, entry: str, calls_before: int) -> int:
    """A program that trains starts its generators anew in each call, so that a saved run needs none of their state."""
    return int.from_bytes(hashlib.blake2b(f"{seed} {calls_before} {entry}".encode(), digest_size=SEED_BYTES).digest())


def _under(entry: str, ports: Mapping[str, _Port]) -> dict[str, _Port]:
    """The inputs or the outputs of `STATES` or `RESTORE`, by the names of their states."""
    return {name.removeprefix(f"{entry}."): port for name, port in ports.items() if name.startswith(f"{entry}.")}


class Session(BaseSession):
    """Made by `load`, or handed to a pipeline's `drive` function. Close it, or use it in a `with` block.

    `cycles` is what the latest call took, or None without stamps. `buffers` holds each host buffer by name: zeros at
    first. Fill one, or put another array of the same shape and dtype in its place, such as a `np.memmap`.
    `seed` is that of the tiles' random numbers, or None if the program takes none.
    """

    def __init__(
        self,
        package: Package,
        parameters: Mapping[str, AnyArray],
        device: Device,
        batches: Sequence[Bytes] | None = None,
        seed: int | None = None,
        connect: Connect = LocalConnection,
    ) -> None:
        self._package = package
        self._signatures = signatures(package)
        initialize = self._signatures.pop(INITIALIZE)
        self.entries = entries_of(package)
        self.buffers = {buffer.name: new_buffer(buffer) for buffer in package.ipuflow.host_buffers}
        self.seed = _seed_for(package, seed)
        self.cycles = None
        self.simulated = device.is_simulated
        self._total_cycles: int | None = None
        self._stamps: dict[str, Stamps] = {}  # of each entry point's latest call
        self._host_bytes = int(initialize.call.inputs[:, 3].sum())
        self._calls: Counter[str] = Counter()  # by entry point
        self._listing = {name: (name, array) for name, array in parameters.items()}
        self._stream_kinds = stream_kinds(package.ipuflow)

        data = initialize.pack(parameters)
        self._running = connect(device, package, batches)
        if self.seed is not None:
            self._running.set_seed(self.seed)
        self._call(initialize, data, self._host({}, None), None)

    def run(
        self,
        inputs: Mapping[str, AnyArray] | None = None,
        *,
        entry: str = RUN,
        streams: Mapping[str, Stream] | None = None,
        on_checkpoint: Callable[[int], object] | None = None,
        timeout: float | None = None,
    ) -> dict[str, AnyArray]:
        """Send the inputs, run one entry point, and return its outputs by name.

        `streams` gives each stream to the tiles an iterable, and each from them a function that takes an item. With
        no function, the items are stacked and returned with the outputs. `timeout` is how many seconds of the card's
        time the tiles may compute without a word to the host; it is otherwise set from the compiler's estimate.
        """
        check_call(self.entries, entry, inputs, on_checkpoint, timeout)
        return self._run(entry, inputs or {}, self._host({} if streams is None else streams, on_checkpoint), timeout)

    def _run(
        self,
        entry: str,
        inputs: Mapping[str, AnyArray],
        host: Host,
        timeout: float | None,
        server: Server | None = None,
    ) -> dict[str, AnyArray]:
        """A `server` stands between the tiles and `host`."""
        signature = self._signatures[entry]
        packed = signature.pack(inputs)
        if self.seed is not None and RESTORE in self._signatures:
            self._running.set_seed(_seed_of_call(self.seed, entry, self._calls[entry]))
        self._calls[entry] += 1
        data = self._call(signature, packed, server or host, timeout)
        self._host_bytes += int(signature.call.inputs[:, 3].sum()) + host.bytes_sent

        outputs = unpack_all(signature.outputs, data)
        outputs.pop(DONE, None)
        if STAMPS in outputs and COUNTS in outputs:
            self._stamps[entry] = Stamps(outputs.pop(STAMPS), outputs.pop(COUNTS))
            self.cycles = self._stamps[entry].cycles
            self._total_cycles = (self._total_cycles or 0) + self.cycles
        return outputs | {name: np.stack(items) for name, items in host.collected.items()}

    def tile(self, number: int) -> Debugger:
        """The debugger of a tile, by its number in the build."""
        physical = self._package.ipuflow.tiles
        if whole_number("a tile", number) not in range(len(physical)):
            raise DataError(f"there is no tile {number!r}; they are numbered 0 to {len(physical) - 1}")
        return self._running.tile(physical[number])

    def _host(self, streams: Mapping[str, Stream], on_checkpoint: Callable[[int], object] | None) -> Host:
        return Host(self._package.ipuflow, streams, self.buffers, on_checkpoint)

    def _call(self, signature: Signature, data: Bytes, server: Server, timeout: float | None) -> Bytes:
        try:
            return self._running.serve(signature.call.name, data, server, timeout)
        except ChipError as error:
            if not error.summary.startswith("timeout"):
                raise
            raise ChipError(f"{error.summary}; {_IF_ONLY_SLOW}", error.stops) from None

    def _record(self) -> Record:
        return Record(dict(self._stamps), self._total_cycles, self._package.ipuflow.tiles_used, self._host_bytes)

    def _states(self) -> dict[str, AnyArray]:
        if STATES not in self._signatures:
            return {}
        signature = self._signatures[STATES]
        outputs = unpack_all(signature.outputs, self._call(signature, signature.pack({}), self._host({}, None), None))
        return _under(STATES, outputs)

    def _first_replicas_states(self) -> dict[str, AnyArray]:
        return self._states()

    def _cards(self) -> list["Session"]:
        return [self]

    def _restorable_types(self) -> "StateTypes":
        return _under(RESTORE, self._signatures[RESTORE].declared) if RESTORE in self._signatures else {}

    def _card_state(self) -> "CardState":
        from ipuflow.session.saved_runs import CardState

        return CardState(self._states(), self.seed, self._calls)

    def _restore_card(self, saved: "CardState") -> None:
        if saved.states:
            signature = self._signatures[RESTORE]
            data = signature.pack({f"{RESTORE}.{name}": array for name, array in saved.states.items()})
            self._call(signature, data, self._host({}, None), None)
        if self.seed is not None and saved.seed is not None:
            self.seed = saved.seed
        self._calls = Counter(saved.calls)

    def close(self) -> None:
        """Release the card."""
        self._running.close()
