"""The instructions that rows are made of, with counts in events. Each gives one word, and can be traced."""

from ipuflow.isa.forms import form
from ipuflow.isa.registers import LINK

# The most events that each instruction can last.
MAX_DELAY, MAX_POINTER_DELAY, MAX_SELECT_DELAY, MAX_SEND, MAX_SEND_ON = (
    len(form(mnemonic).operands[0].values) for mnemonic in ("delay", "delaypic", "delayxpic", "send", "sendoff")
)

RETURN = form("br").encode(LINK)
_SCRATCH = 8


def sync(zone: int) -> int:
    return form("sync").encode(zone)


def excuse(barriers: int) -> int:
    """Let the next barriers complete without this tile."""
    return form("sans").encode(barriers - 1)


def set_csr(csr: int, value: int) -> list[int]:
    return [form("setzi", "m u").encode(_SCRATCH, value), form("put").encode(csr, _SCRATCH)]


def delay(events: int) -> int:
    return form("delay").encode(events - 1)


def delay_then_select(events: int, source: int) -> int:
    return form("delayxpic").encode(events - 1, 0, source)


def delay_then_point(events: int, address: int) -> int:
    return form("delaypic").encode(events - 1, 0, address >> 2)


def send(count: int, address: int, directions: int) -> int:
    return form("send").encode(count - 1, address >> 2, directions)


def send_on(count: int, directions: int) -> int:
    return form("sendoff").encode(count - 1, 0, directions)


def select_then_send_on(count: int, source: int) -> int:
    return form("sendpic").encode(count - 1, 0, source)


def point_then_send_on(count: int, address: int) -> int:
    return form("sendpic").encode(count - 1, 2, address >> 2)


def both_then_send(count: int, address: int, directions: int) -> int:
    """Selects and points in one event. It must lie on an 8-byte boundary, with `both_payload` after it."""
    return form("sendpicp").encode(count - 1, address >> 2, directions, 0)


def both_payload(source: int, address: int) -> int:
    return source << 18 | address >> 2
