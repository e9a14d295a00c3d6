"""Calls whose length depends on data.

Between such a call's inputs and its outputs the tiles make requests. Each is one batch, in which a tile writes three
words to the command page: the request's number, and two whose sum is an index. The request's own batches follow.
Request 0 says that the outputs come next.
"""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ipuflow.base.arrays import Bytes
from ipuflow.driver.calls import Program
from ipuflow.driver.card import CardError
from ipuflow.formats.package import REQUEST_BYTES, REQUEST_OFFSET, HostCall, Request


class Server(Protocol):
    def note_request(self, seconds: float) -> None:
        """The tiles have computed for so long, by the card's clock, since the last transfer."""

    def supply(self, request: Request, index: int) -> Bytes:
        """What the tiles are to read."""

    def accept(self, request: Request, index: int, data: Bytes) -> None:
        """What they have written."""


def serve(
    program: Program, call: HostCall, data: Bytes, requests: Sequence[Request], server: Server, seconds: float
) -> Bytes:
    """Make a call, given the package's requests if it makes any. `seconds` allows for computing between batches."""
    program.set_command(call)
    program.send(call, data, seconds)
    while requests:
        words = program.pages[program.host.command_page][REQUEST_OFFSET:][:REQUEST_BYTES].view("<i4")
        words[0] = -1
        before = program.card.clock()
        program.pass_batch(seconds)
        server.note_request(program.card.clock() - before)
        number = int(words[0])
        index = int(words[1:].sum(dtype=np.int64))
        if not number:
            break
        if not 0 < number <= len(requests):
            raise CardError(f"the tiles make request {number}, which their package does not have; build it again")
        request = requests[number - 1]
        if len(request.call.inputs):
            program.send(request.call, server.supply(request, index), seconds)
        else:
            server.accept(request, index, program.fetch(request.call, seconds))
    return program.fetch(call, seconds)
