"""The instructions that rows are made of, with counts in events. Each gives one word, and can be traced."""

from ipuflow.target.isa.forms import form
from ipuflow.target.isa.registers import LINK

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


def delay_then_xpic(events: int, xpic: int) -> int:
    """An XPIC is a value for the mux, or for the pair's mux."""
    return form("delayxpic").encode(events - 1, xpic >> 13, xpic)


def delay_then_pic(events: int, pic: int) -> int:
    """A PIC is a word address for the pointer, or a format."""
    return form("delaypic").encode(events - 1, pic >> 18, pic)


def send(count: int, address: int, sctl: int) -> int:
    return form("send").encode(count - 1, _in_items(address, sctl), sctl)


def send_on(count: int, sctl: int) -> int:
    return form("sendoff").encode(count - 1, 0, sctl)


def xpic_then_send_on(count: int, xpic: int) -> int:
    return form("sendpic").encode(count - 1, xpic >> 13, xpic & 0x1FFF)


def pic_then_send_on(count: int, pic: int) -> int:
    return form("sendpic").encode(count - 1, 2 | pic >> 18, pic)


def both_then_send(count: int, address: int, sctl: int) -> int:
    """Selects and points in one event. It must lie on an 8-byte boundary, with `both_payload` after it."""
    return form("sendpicp").encode(count - 1, _in_items(address, sctl), sctl, 0)


def both_payload(xpic: int, pic: int) -> int:
    return xpic << 18 | pic


def _in_items(address: int, sctl: int) -> int:
    return address >> 2 + (sctl >> 2)
