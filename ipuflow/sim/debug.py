"""The tiles' debug registers: the states of the contexts, and the injection of an instruction into an idle worker."""

from ipuflow.driver.card import ContextState, Debug
from ipuflow.isa.registers import SupervisorCsr
from ipuflow.sim.machine import Machine
from ipuflow.sim.state import SUPERVISOR, Status
from ipuflow.target import chip

_NOT_QUIESCENT = 1


class DebugPort:
    def __init__(self, machine: Machine, number: int) -> None:
        self.machine, self.tile = machine, machine.tiles[number]
        self.owner = self.status = 0

    def read(self, register: int) -> int | None:
        """None for a register that only holds what was written."""
        match register:
            case Debug.CONTEXTS:
                supervisor = {Status.RUNNING: ContextState.RUNNING, Status.HALTED: ContextState.FAULTED}
                workers = sum((self.tile.active >> worker & 1) << 2 * (1 + worker) for worker in range(chip.WORKERS))
                return int(supervisor.get(Status(self.tile.status), ContextState.WAITING) | workers)
            case Debug.DATA:
                return self.tile.csr[SupervisorCsr.DBG_DATA]
            case Debug.STATUS:
                return self.status
        return None

    def write(self, register: int, value: int) -> None:
        match register:
            case Debug.DATA:
                self.tile.csr[SupervisorCsr.DBG_DATA] = value
            case Debug.OWNER:
                self.owner = value
            case Debug.CLEAR:
                self.status &= ~value
            case Debug.EXECUTE if (
                SUPERVISOR < self.owner <= chip.WORKERS and not self.tile.active >> self.owner - 1 & 1
            ):
                self.machine.inject(self.tile.number, self.owner, value)
            case Debug.EXECUTE:
                self.status |= _NOT_QUIESCENT
