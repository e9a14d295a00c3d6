"""The tile debug interface. Registers and memory are reached by injecting instructions into a quiet context."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ipuflow.base import arguments
from ipuflow.driver import card as hardware
from ipuflow.driver.card import CONTEXTS, Card, CardError, ContextState, Debug, Event
from ipuflow.driver.marks import poll
from ipuflow.target import memory
from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import ZERO, WorkerCsr

# A supervisor that waits at a sync cannot be injected, but an idle worker always can.
_FIRST_WORKER = 1
_MAIN = [f"m{number}" for number in range(12)]
_AUX = [f"a{number}" for number in range(8)]
# Of $m0, at the address in $m1.
_LOAD = form("ld32", "m m m u").encode(0, ZERO, 1, 0)
_STORE = form("st32", "m m m u").encode(0, 1, ZERO, 0)
_NOP = form("setzi", "m u").encode(14, 0)
_HASTE = 100  # the debug interface answers this much sooner than a barrier


class Debugger:
    """One tile of a card. Context 0 is its supervisor, and 1 to 6 are its workers."""

    def __init__(self, card: Card, tile: int) -> None:
        self._card = card
        self._tile = tile

    def states(self) -> list[str]:
        """Of each context: "waiting" (which an idle worker is too), "running", "stopped" or "faulted"."""
        return [state.name.lower() for state in self._states()]

    def stop(self, context: int = 0) -> None:
        """Stop a running context after its next instruction."""
        if not self._try_to_stop(_checked(context)):
            raise CardError(f"{self._name(context)} is idle or waits at a sync, so it cannot be stopped")

    def resume(self, context: int = 0) -> None:
        """Let a stopped context go on. A `trap` that stopped it is overwritten with `nop`, or it would trap again."""
        if (state := self._states()[_checked(context)]) != ContextState.STOPPED:
            raise CardError(f"{self._name(context)} is {state.name.lower()}, and only a stopped context can resume")
        pc, event = self._where(context)
        if event in hardware.TRAPS:
            self.write(pc, _NOP.to_bytes(4, "little"))
        self._request_stop(context, False)
        self._write(Debug.RESUME, 1 << context)

    def registers(self, context: int = 0) -> dict[str, int]:
        """By name: pc, m0 to m11, and a worker's a0 to a7. The context must be stopped, faulted or an idle worker."""
        values = {"pc": self._where(_checked(context))[0]}
        values |= {name: self._get(context, number) for number, name in enumerate(_MAIN)}
        with self._borrowing(context, 1):
            for number, name in enumerate(_AUX if context else []):
                self._inject(context, form("atom").encode(0, number))
                values[name] = self._get(context, 0)
        return values

    def set_register(self, name: str, value: int, context: int = 0) -> None:
        if name not in _MAIN:
            raise CardError(f'only "m0" to "m11" can be set, not {name!r}')
        bits = arguments.word("a register's value", value, CardError) & 0xFFFFFFFF
        self._set(_checked(context), _MAIN.index(name), bits)

    def read(self, address: int, size: int) -> bytes:
        """Whole words. If the tile is running, one of its contexts is stopped meanwhile."""
        words = []
        addresses = _word_addresses(address, size)
        with self._quiet_context() as context, self._borrowing(context, 2):
            for word_address in addresses:
                self._set(context, 1, word_address)
                self._inject(context, _LOAD)
                words.append(self._get(context, 0))
        return np.array(words, "<u4").tobytes()

    def write(self, address: int, data: bytes) -> None:
        raw = raw_bytes(data)
        addresses = _word_addresses(address, len(raw))
        with self._quiet_context() as context, self._borrowing(context, 2):
            for word_address, word in zip(addresses, np.frombuffer(raw, "<u4").tolist(), strict=True):
                self._set(context, 1, word_address)
                self._set(context, 0, word)
                self._inject(context, _STORE)

    def _word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def _states(self) -> list[ContextState]:
        bits = self._read(Debug.CONTEXTS)
        return [ContextState(bits >> 2 * context & 3) for context in CONTEXTS]

    def _where(self, context: int) -> tuple[int, Event]:
        """The PC of a quiet context, and what has stopped it."""
        with self._borrowing(context, 1):
            pc, status = (self._control_register(context, csr) for csr in (WorkerCsr.PC, WorkerCsr.WSR))
        return pc, Event(status >> 4 & 15)

    def _control_register(self, context: int, csr: int) -> int:
        self._inject(context, form("get").encode(0, csr))
        return self._get(context, 0)

    def _try_to_stop(self, context: int) -> bool:
        if (state := self._states()[context]) != ContextState.RUNNING:
            return state != ContextState.WAITING
        self._request_stop(context, True)
        if poll(self._card, lambda: self._states()[context] >= ContextState.STOPPED, self._card.patience / _HASTE):
            return True
        self._request_stop(context, False)
        return False

    def _request_stop(self, context: int, wanted: bool) -> None:
        others = self._read(Debug.BREAK) & ~(1 << context)
        self._write(Debug.BREAK, others | wanted << context | hardware.BREAK_IN_EXCHANGE)

    @contextmanager
    def _quiet_context(self) -> Iterator[int]:
        """An idle worker could be launched while we use it, so it is the last choice."""
        states = self._states()
        context = foremost_context(states)
        if states[context] >= ContextState.STOPPED:
            yield context
        elif states[context] == ContextState.RUNNING and self._try_to_stop(context):
            try:
                yield context
            finally:
                if self._where(context)[1] == Event.REQUESTED:
                    self.resume(context)
                else:  # it met a trap or a fault first
                    self._request_stop(context, False)
        else:
            yield _FIRST_WORKER

    @contextmanager
    def _borrowing(self, context: int, count: int) -> Iterator[None]:
        saved = [self._get(context, number) for number in range(count)]
        try:
            yield
        finally:
            for number, value in enumerate(saved):
                self._set(context, number, value)

    def _get(self, context: int, number: int) -> int:
        self._inject(context, form("put").encode(WorkerCsr.DBG_DATA, number))
        return self._read(Debug.DATA)

    def _set(self, context: int, number: int, value: int) -> None:
        self._write(Debug.DATA, value)
        self._inject(context, form("get").encode(number, WorkerCsr.DBG_DATA))

    def _inject(self, context: int, word: int) -> None:
        for register, value in ((Debug.CLEAR, hardware.DEBUG_FAILED), (Debug.OWNER, context), (Debug.EXECUTE, word)):
            self._write(register, value)
        patience = self._card.patience / _HASTE
        if not poll(self._card, lambda: not self._read(Debug.STATUS) & hardware.DEBUG_BUSY, patience):
            raise CardError(f"{self._name(context)} does not answer the debug interface; load the program again")
        if self._read(Debug.STATUS) & hardware.DEBUG_FAILED:
            raise CardError(f"{self._name(context)} refuses an injected instruction; stop it first")

    def _read(self, register: Debug) -> int:
        return self._card.read32(hardware.debug_register(self._tile, register))

    def _write(self, register: Debug, value: int) -> None:
        self._card.write32(hardware.debug_register(self._tile, register), value)

    def _name(self, context: int) -> str:
        return f"{f'worker {context - 1}' if context else 'the supervisor'} of physical tile {self._tile}"


def foremost_context(states: list[ContextState]) -> int:
    """The first in the gravest state, but a running worker first: six leave the supervisor no cycle to stop in."""
    if max(states) == ContextState.RUNNING and ContextState.RUNNING in states[_FIRST_WORKER:]:
        return states.index(ContextState.RUNNING, _FIRST_WORKER)
    return states.index(max(states))


def raw_bytes(data: bytes) -> bytes:
    try:
        return memoryview(data).tobytes()
    except TypeError:
        raise CardError(f"data must be bytes or a NumPy array, not a {type(data).__name__}") from None


def _checked(context: int) -> int:
    if context not in CONTEXTS:
        raise CardError(f"there is no context {context!r}: 0 is the supervisor, and 1 to 6 are the workers")
    return int(context)


def _word_addresses(address: int, size: int) -> range:
    address = arguments.whole_number("an address", address, error=CardError)
    size = arguments.whole_number("a size", size, error=CardError)
    if (address | size) % 4 or size < 0 or not memory.BASE <= address <= memory.END - size:
        raise CardError(
            f"{size} bytes at {address:#x} are not whole words of a tile's memory, {memory.BASE:#x}..{memory.END:#x}"
        )
    return range(address, address + size, 4)
