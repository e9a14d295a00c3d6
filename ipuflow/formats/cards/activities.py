"""How the cards of a program spent their time."""

from typing import Literal, NamedTuple

HOST = -1  # as a peer: the caller's own inputs, outputs, streams and buffers
REPLICAS = -2  # as a peer: the same card of every replica, in a collective


class CardActivity(NamedTuple):
    """A stretch of one card's time. `start` and `seconds` come from the time model, and are never measured."""

    call: int  # counted from 0 in its session
    entry: str
    card: int  # among all the cards: its replica times the cards of a replica, plus its place in the replica
    replica: int
    kind: Literal["compute", "send", "receive"]
    tensor: str  # what is moved
    peer: int  # the card at the other end, `HOST` or `REPLICAS`
    bytes: int
    cycles: int  # on the tiles, if it computes
    start: float
    seconds: float
