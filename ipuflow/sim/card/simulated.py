"""A simulated C600, behind the same narrow interface as a real one. Its tiles run while the driver pauses."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.base.errors import Error
from ipuflow.driver import card as hardware
from ipuflow.driver.card import Argument, CardError, Event, Ioctl, Register
from ipuflow.driver.faults import ChipError, Stop
from ipuflow.sim.card.bootloader import Bootloader
from ipuflow.sim.card.debug import DebugPort
from ipuflow.sim.core.state import SUPERVISOR, Status
from ipuflow.sim.fabric.barriers import Outcome
from ipuflow.sim.machine import Machine
from ipuflow.target import amp, chip, memory, packets
from ipuflow.target.isa.registers import LINK

_KIB = 1024
_HEAD_START_CYCLES = 10_000


class SimulatedCard:
    """Physical tiles 0 to `tiles` - 1, in whole rows.

    With `fast_start`, the tiles get to their first barrier before the host's next access. Without it they do not begin
    until the host waits for them, which is what a real card usually looks like.
    """

    patience = 1e-3

    def __init__(
        self, tiles: int, amp_flags: amp.Flags = (), fast_start: bool = True, strict_reads: bool = False
    ) -> None:
        self.machine = Machine(tiles, amp_flags, strict_reads)
        self.fast_start = fast_start
        self.is_attached = False
        self.buffers: dict[int, Bytes] = {}
        self.idle_seconds = 0.0
        self.is_pristine = True  # no image was ever loaded, so there is nothing to zero
        self._reset()

    def _reset(self) -> None:
        self.registers: defaultdict[int, int] = defaultdict(int)
        self.debug_ports: dict[int, DebugPort] = {}
        self.autoload_queue: list[int] = []
        self.bootloader: Bootloader | None = None
        self.is_running = self.is_held = self.is_configured = self.has_crashed = False
        self.asked_to_stop: set[DebugPort] = set()
        self.failure: str | None = None  # why the tiles could not go on when they last tried
        self.fault_summary = ""

    def clock(self) -> float:
        return self.machine.now / chip.CLOCK_HZ + self.idle_seconds

    def pause(self, deadline: float) -> None:
        if not self._run():
            self.idle_seconds += max(0, deadline - self.clock()) + 1 / chip.CLOCK_HZ

    def timeout(self, summary: str) -> Error:
        if not self.is_running:
            return CardError(f"{summary}; check the bootloader")
        held = [halt for port in self.debug_ports.values() for halt in port.stops.values()]
        if any(event != Event.REQUESTED for event, _ in held):
            summary = self.fault_summary
        elif self.failure and not held:
            summary = self.failure
        numbers = {stop.physical_tile for _, stop in held}
        others = (stop for stop in self.machine.report(summary).stops if stop.physical_tile not in numbers)
        stops = (*(stop for _, stop in held), *others)
        links = (self.machine.tiles[stop.physical_tile].contexts[SUPERVISOR].m[LINK] for stop in stops)
        return ChipError(summary, tuple(replace(stop, link=link) for stop, link in zip(stops, links, strict=True)))

    def unwritten_reads(self) -> tuple[Stop, ...]:
        return self.machine.unwritten_reads()

    def printed(self) -> list[tuple[int, str]]:
        return self.machine.printed()

    def close(self) -> None:
        self.is_attached = False
        self._map({})
        self._reset()

    def ioctl(self, request: int, argument: Argument = 0) -> list[int]:
        _require(request in set(Ioctl), f"it has no ioctl {request:#x}")
        _require(self.is_attached != (request == Ioctl.ATTACH), "ATTACH must come first, and only once")
        self.is_attached = True
        match request, argument:
            case Ioctl.MAILBOX, [int(command), *_] if command >> 16 == hardware.RESET_REQUEST >> 16:
                self._reset()
                return [command, 0, 0, 0, 0]
            case Ioctl.MAILBOX, _:
                return [0] * 5
            case Ioctl.BUFFER_ATTACH, (int(index), np.ndarray() as buffer):
                self._attach(index, buffer)
            case Ioctl.BUFFER_DETACH, detached:
                self._map({index: buffer for index, buffer in self.buffers.items() if index != detached})
            case Ioctl.DETACH_ALL, _:
                self._map({})
        return []

    def _attach(self, index: int, buffer: Bytes) -> None:
        _require(
            self.registers[Register.WINDOW] == hardware.WINDOW_ON_TRANSLATION_TABLE, "WINDOW is not set for an attach"
        )
        starts = {other: packets.PAGE * (other - index) for other in self.buffers}
        clashes = any(-len(self.buffers[other]) < start < len(buffer) for other, start in starts.items())
        _require(len(buffer) > 0 and not clashes, f"host buffer {index} is empty, or overlaps another")
        self._map(self.buffers | {index: buffer})

    def _map(self, buffers: dict[int, Bytes]) -> None:
        self.buffers = buffers
        self.machine.map_host(buffers)

    def read32(self, offset: int) -> int:
        self._check_access(offset)
        if found := self._debug_register(offset):
            port, register = found
            if (value := port.read(register)) is not None:
                return value
        return self.registers[offset]

    def write32(self, offset: int, value: int) -> None:
        self._check_access(offset)
        self.registers[offset] = value
        if found := self._debug_register(offset):
            port, register = found
            port.write(register, value)
            if port.requests:
                self.asked_to_stop.add(port)
        match offset:
            case Register.AUTOLOAD_DATA:
                self.autoload_queue.append(value)
            case Register.AUTOLOAD_CSR if value & hardware.AUTOLOAD_GO:
                self._autoload(bool(value & hardware.AUTOLOAD_HAS_DATA))
            case Register.AUTOLOAD_CSR:
                self.autoload_queue.clear()
            case Register.BOOT_MARK:
                self._boot()
            case Register.HOST_MARK:
                if value and self.is_held:
                    self._release()
            case _ if offset not in (Register.AUTOLOAD_TARGET, Register.WINDOW):
                self.is_configured = True

    def _debug_register(self, offset: int) -> tuple[DebugPort, int] | None:
        tile, within = divmod(offset - hardware.DEBUG_BASE, hardware.DEBUG_STRIDE)
        if not 0 <= tile < self.machine.count:
            return None
        return self._port(tile), within // 4

    def _port(self, tile: int) -> DebugPort:
        if tile not in self.debug_ports:
            self.debug_ports[tile] = DebugPort(self.machine, tile)
        self.debug_ports[tile].is_started = self.is_running
        return self.debug_ports[tile]

    def _check_access(self, offset: int) -> None:
        _require(self.is_attached, "its registers are used before ATTACH")
        _require(offset % 4 == 0 and 0 <= offset < chip.REGISTER_BYTES, f"it has no register at {offset:#x}")

    def _autoload(self, has_data: bool) -> None:
        _require(self.is_configured, "it was not configured after its reset")
        target = self.registers[Register.AUTOLOAD_TARGET]
        span = self.machine.memory[:, _KIB * (target & 0x3FF) : _KIB * (target >> 10 & 0x3FF)]
        if has_data:
            data = np.array(self.autoload_queue, "<u4").view(np.uint8)[: span.shape[1]]
            span[:, : len(data)] = data
        else:
            for row in () if self.is_pristine else span:
                pages = row.reshape(-1, _KIB)
                pages[pages.any(axis=1)] = 0  # only those, or all of memory would become resident
            self.bootloader = Bootloader(self.machine) if any(self.autoload_queue) else None
        self.registers[Register.AUTOLOAD_CSR] &= ~hardware.AUTOLOAD_GO

    def _boot(self) -> None:
        while self.bootloader and self.registers[Register.BOOT_MARK]:
            if self.bootloader.reads_host:
                parked = any(self.registers[block] == hardware.PARKED for block in list(hardware.EXCHANGE_BLOCKS)[:8])
                blocked = parked or self.registers[Register.CCSR] & hardware.CCSR_OFF_WHILE_LOADING
                _require(0 in self.buffers and not blocked, "its tiles cannot reach the host's transport buffer")
            self.is_pristine = False
            if self.bootloader.release(self.buffers.get(0, np.zeros(0, np.uint8))):
                self.bootloader = None
                self.is_running = True
                self.machine.start(range(self.machine.count), memory.LOAD_BASE)
                head_start = self.machine.now + _HEAD_START_CYCLES
                while self.fast_start and self.machine.now < head_start and self._run():
                    pass
            else:
                self.registers[Register.BOOT_MARK] -= 1

    def _run(self) -> bool:
        """Do a bounded amount of work. Returns False if there was none to do."""
        if not self.is_running or self.is_held or self.has_crashed:
            return False
        self.failure = None
        try:
            outcome = self.machine.advance()
        except ChipError as error:
            return self._fail(error)
        for port in self.asked_to_stop:
            port.grant_requests()
        self.asked_to_stop = {port for port in self.asked_to_stop if port.requests}
        if outcome == Outcome.AT_HOST_BARRIER:
            self.registers[Register.HOST_MARK] = max(0, self.registers[Register.HOST_MARK] - 1)
            self.is_held = True
            if self.registers[Register.HOST_MARK]:
                self._release()
        if outcome == Outcome.HALTED:
            self.failure = "every tile has halted, and the host waits for another barrier"
        return outcome != Outcome.HALTED

    def _fail(self, error: ChipError) -> bool:
        """As on a card, the host learns of it by a timeout. The others go on after a trap, but not after a fault."""
        faults = [stop for stop in error.stops if self.machine.tiles[stop.physical_tile].status == Status.FAULTED]
        if faults:
            self.fault_summary = error.summary
            for stop in faults:
                self.has_crashed |= not self._port(stop.physical_tile).take_fault(stop)
        else:
            self.failure = error.summary
        return bool(faults)

    def _release(self) -> None:
        self.is_held = False
        self.machine.pass_host_barrier()


def _require(holds: object, complaint: str) -> None:
    if not holds:
        raise CardError(f"the simulated card refuses: {complaint}")
