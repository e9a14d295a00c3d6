"""The exchange fabric: its limits, and the timing of a route between two physical tiles.

The functions have no branches, so they take integers, arrays and traced values alike.
"""

from typing import Any

MAX_ITEMS = 4148  # in one message

# Values of a tile's incoming mux, besides the number of a sender.
HOST_PORT = 0x600
NEUTRAL = 0x640

# Bits of a send's control field.
EAST, WEST, WIDE = 1, 2, 4
BOTH_WAYS = EAST | WEST

# A tile and the one whose physical number differs in this bit are a pair. They move 64-bit items together.
PAIR_BIT = 2
PAIRED_LATENCY = 1  # a 64-bit item is stored this much later than a word would be
FORMAT_LEAD = 2  # a change of format counts for the items that are stored this many events later

# The selector bits that make an XPIC set the pair's mux, and a PIC set the format instead of the pointer.
PAIR_MUX, FORMAT = 1 << 13, 1 << 18

# A tile may send from an element only this many events after the last word was stored in it.
STORE_SHADOW = 6


def _position(tile: Any) -> tuple[Any, Any, Any]:
    """The half of the chip, the place from west to east, and the side of the column."""
    column = tile >> 2 & 15
    half = column >> 3
    return half, column ^ 15 * half, half ^ tile & 1


def _distance(sender: Any, receiver: Any) -> Any:
    """From where the sender drives its bus to where the receiver taps it. Positive is east."""
    _, sender_place, sender_side = _position(sender)
    _, place, side = _position(receiver)
    member = receiver >> 1 & 1
    return 6 * place + 1 + member + side * (4 - 2 * member) - 6 * (sender_place + sender_side)


def direction(sender: Any, receiver: Any) -> Any:
    return EAST + (_distance(sender, receiver) < 0)


def send_to_select(sender: Any, receiver: Any) -> Any:
    """Events from a send to the moment when the receiver must select the sender. It can be negative."""
    sender_half, sender_place, _ = _position(sender)
    half, place, _ = _position(receiver)
    across = (5 - 2 * half) * (sender_place - place) + abs(_distance(sender, receiver))
    return across + 2 * ((sender >> 6) - (receiver >> 6)) + 16 * (sender_half > half) - 30


def early_member(sender: Any, receiver: Any) -> Any:
    """The tile of the receiver's pair that the sender's bus reaches first."""
    return receiver ^ PAIR_BIT * (abs(_distance(sender, receiver ^ PAIR_BIT)) < abs(_distance(sender, receiver)))


def select_to_store(receiver: Any) -> Any:
    """Events from selecting a word to storing it."""
    return 52 + 2 * (receiver >> 6)


def port_owner(tile: Any) -> Any:
    """The tile that owns this tile's host port. The port has the same number."""
    return tile & 0x3D


def port_bit(tile: Any) -> Any:
    """The bit that stands for this tile in its owner's request."""
    position = 2 * (tile >> 6) + (tile >> 1 & 1)
    return position + 8 * (position >= 24)
