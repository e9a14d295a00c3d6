"""What a row does at each event, read from its words alone. It shares no code with what writes rows."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from ipuflow.exchange.transfers import ExchangeError
from ipuflow.target.isa.forms import form_of
from ipuflow.target.isa.registers import LINK, Zone

Register: TypeAlias = Literal["mux", "pair mux", "pointer", "format"]
_REGISTERS: tuple[Register, ...] = ("mux", "pair mux", "pointer", "format")


class Write(NamedTuple):
    event: int
    register: Register
    value: int  # the pointer's is in bytes


class RowInstruction(NamedTuple):
    """One instruction, which occupies `events` events from `first` on."""

    words: tuple[int, ...]
    first: int
    events: int
    writes: tuple[Write, ...] = ()
    sctl: int = 0  # if it has a direction, one item leaves at each event
    address: int = 0  # of the first, before the outgoing base is added

    @property
    def item_bytes(self) -> int:
        return 8 if self.sctl & 4 else 4


@lru_cache(maxsize=1 << 16)
def _decoded(word: int) -> tuple[str, dict[str, int]]:
    form = form_of(word) if 0 <= word < 1 << 32 else None
    return (form.mnemonic, form.decode(word)) if form else ("", {})


def _write(event: int, selector: int, value: int) -> Write:
    return Write(event, _REGISTERS[selector], 4 * value if selector == 2 else value & 0x1FFF)


def timeline(row: Sequence[int]) -> Iterator[RowInstruction]:
    """The steps of a row that lies on an 8-byte boundary. It may start with `sync 3`, which takes no event."""
    place = 0
    now = 1
    sctl = 0
    cursor = 0
    # Rows are aligned without their sync.
    origin = int(bool(len(row)) and _decoded(row[0]) == ("sync", {"zone": Zone.CHIP}))
    while place < len(row):
        mnemonic, fields = _decoded(row[place])
        length = 2 if mnemonic == "sendpicp" else 1
        step = RowInstruction(tuple(row[place : place + length]), now, fields.get("count", -1) + 1)
        last = now + step.events - 1
        match mnemonic:
            case "br" if fields["target"] == LINK and place == len(row) - 1:
                yield step
                return
            case "delay":
                pass
            case "sync" if place < origin:
                pass
            case "delayxpic" | "delaypic":
                selector = fields["selector"] + 2 if mnemonic == "delaypic" else fields["selector"]
                step = step._replace(writes=(_write(last, selector, fields["value"]),))
            case "sendpic":
                step = step._replace(writes=(_write(now, fields["selector"], fields["value"]),))
            case "sendpicp" if (place - origin) % 2 == 0 and len(step.words) == 2:
                payload = step.words[1]
                both = (payload >> 31, payload >> 18), (2 + fields["pic_selector"], payload & 0x3FFFF)
                step = step._replace(writes=tuple(_write(now, *control) for control in both))
            case "send" | "sendoff" if not fields.get("delta"):
                pass
            case _:
                raise ExchangeError(f"word {place} of the row, {row[place]:#010x}, cannot stand there")
        if mnemonic.startswith("send"):
            sctl = fields.get("sctl", sctl)
            step = step._replace(sctl=sctl)
            cursor = fields["address"] * step.item_bytes if "address" in fields else cursor
            step = step._replace(address=cursor)
            cursor += step.events * step.item_bytes
        yield step
        place = place + len(step.words)
        now = last + 1
    raise ExchangeError("the row does not end with br $m10")
