"""Starting a loaded program, and making its calls."""

from itertools import pairwise

import numpy as np

from ipuflow.base.arrays import Bytes, Ints
from ipuflow.driver.boot import attach, start
from ipuflow.driver.card import Card, CardError, Ioctl, Register
from ipuflow.driver.halting import step_or_halt
from ipuflow.driver.marks import host_buffer, step, wait
from ipuflow.formats.package import SEED_BYTES, SEED_OFFSET, HostCall, HostExchange, extent
from ipuflow.target import packets

MAX_HOST_BYTES = 8 << 30  # of the pages' offsets, and of one call's data
_STALE = 0xA5


class Program:
    """A running program. Between calls the chip is held at a barrier, and host memory is quiet.

    The calls of a manifest are counted as the SDK counts them: they are never streamed, and the chip is kept one
    barrier `ahead`, at the entry of the next transfer.
    """

    def __init__(self, card: Card, host: HostExchange, ahead: bool = False) -> None:
        ends = [packets.PAGE * page.index + page.size for page in host.pages]
        if max([*ends, *(extent(call.outputs) for call in host.calls)], default=0) > MAX_HOST_BYTES:
            raise CardError(f"the package asks for more than {MAX_HOST_BYTES >> 30} GiB of host memory")
        if not all(page.size for page in host.pages):
            raise CardError("the package has an empty host page")
        self.card = card
        self.host = host
        self.ahead = ahead
        self.pages = {page.index: host_buffer(page.size) for page in host.pages}

        start(card)
        wait(card, Register.HOST_MARK)
        card.ioctl(Ioctl.DETACH_ALL)
        for index in host.attach_order:
            attach(card, index, self.pages[index])
        if ahead:
            step(card, Register.HOST_MARK)

    def call(self, call: HostCall, data: Bytes, seconds: float = 0) -> Bytes:
        """A batch takes two steps: one to its entry barrier, and one to move it. `seconds` allows for computing."""
        if len(data) != extent(call.inputs):
            raise CardError(f'call "{call.name}" takes {extent(call.inputs):,} bytes, not {len(data):,}')
        result = np.zeros(extent(call.outputs), dtype=np.uint8)
        sending = _batches(call.inputs, call.input_batch_ends)
        fetching = _batches(call.outputs, call.output_batch_ends)
        is_streamed = not self.ahead and _overlap(np.concatenate([call.inputs, call.outputs]))
        if not is_streamed:
            self._copy(call.outputs, np.full_like(result, _STALE), to_pages=True)
            self._copy(call.inputs, data, to_pages=True)
        self.set_command(call)

        for phase in range(call.phases):
            wait(self.card, Register.HOST_MARK)
            if is_streamed and phase % 2 == 0:
                if phase // 2 < len(sending):
                    self._copy(sending[phase // 2], data, to_pages=True)
                elif phase // 2 > len(sending) and fetching:
                    self._copy(fetching.pop(0), result, to_pages=False)
            if self.ahead and phase == call.phases - 1:
                step_or_halt(self.card, seconds)
            else:
                step(self.card, Register.HOST_MARK, seconds)
        if call.phases % 2 and len(call.outputs) and not self.ahead:
            step(self.card, Register.HOST_MARK, seconds)
        for slices in fetching:
            self._copy(slices, result, to_pages=False)
        return result

    def set_command(self, call: HostCall) -> None:
        command = self.pages[self.host.command_page][self.host.command_offset :]
        command[:4] = np.array([call.command], "<u4").view(np.uint8)

    def set_seed(self, seed: int) -> None:
        """For the call `initialize` of a package that takes one."""
        self.pages[self.host.command_page][SEED_OFFSET:][:SEED_BYTES] = np.array([seed], "<u8").view(np.uint8)

    def send(self, call: HostCall, data: Bytes, seconds: float) -> None:
        """Only the input batches of a call."""
        for slices in _batches(call.inputs, call.input_batch_ends):
            self._copy(slices, data, to_pages=True)
            self.pass_batch(seconds)

    def fetch(self, call: HostCall, seconds: float) -> Bytes:
        """Only its output batches."""
        result = np.zeros(extent(call.outputs), dtype=np.uint8)
        for slices in _batches(call.outputs, call.output_batch_ends):
            self.pass_batch(seconds)
            self._copy(slices, result, to_pages=False)
        return result

    def pass_batch(self, seconds: float) -> None:
        for _ in range(2):
            step(self.card, Register.HOST_MARK, seconds)

    def _copy(self, slices: Ints, data: Bytes, to_pages: bool) -> None:
        pages = {index: page.data for index, page in self.pages.items()}
        whole = data.data
        for page, first, offset, size in zip(*slices.T.tolist(), strict=True):
            if to_pages:
                pages[page][first : first + size] = whole[offset : offset + size]
            else:
                whole[offset : offset + size] = pages[page][first : first + size]


def _batches(slices: Ints, ends: tuple[int, ...]) -> list[Ints]:
    return [slices[first:end] for first, end in pairwise((0, *ends))]


def _overlap(slices: Ints) -> bool:
    page, first, _, size = slices[np.lexsort((slices[:, 1], slices[:, 0]))].T
    return bool(((page[1:] == page[:-1]) & (first[1:] < (first + size)[:-1])).any())
