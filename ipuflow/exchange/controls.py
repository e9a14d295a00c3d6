"""A receiver's timeline: the writes to its mux, pointer and format that its deliveries need."""

from ipuflow.exchange.messages import NONE, DeliveryRecord
from ipuflow.jit import I32, I64, Array, Record, native, record
from ipuflow.target import fabric

MOST_CONTROLS = 5  # of one delivery


@record
class Control(Record):
    """What a tile writes at one event. With both an XPIC and a PIC it is a double."""

    event: I64
    xpic: I32
    pic: I32


@record
class ControlRange(Record):
    """A range of an array of controls, in order of time, that has room to grow."""

    first: I64
    end: I64


@native
def first_from(controls: Array[Control], line: ControlRange, event: int) -> int:
    """The first control at or after an event. The search starts at the end, where it nearly always is."""
    high = line.end
    reach = 1
    while high - reach >= line.first and controls[high - reach].event >= event:
        high = high - reach
        reach = 2 * reach
    low = max(line.first, high - reach + 1)
    while low < high:
        middle = low + high >> 1
        if controls[middle].event >= event:
            high = middle
        else:
            low = middle + 1
    return low


def _copy(target: Control, source: Control) -> None:
    target.event = source.event
    target.xpic = source.xpic
    target.pic = source.pic


@native
def entry_at(controls: Array[Control], line: ControlRange, event: int) -> int:
    """The control at an event. If there is none, one that writes nothing is put there."""
    place = first_from(controls, line, event)
    if place == line.end or controls[place].event != event:
        for later in range(line.end, place, -1):
            _copy(controls[later], controls[later - 1])
        controls[place].event = event
        controls[place].xpic = NONE
        controls[place].pic = NONE
        line.end += 1
    return place


@native
def _drop_if_empty(controls: Array[Control], line: ControlRange, place: int) -> None:
    if controls[place].xpic == NONE and controls[place].pic == NONE:
        line.end -= 1
        for later in range(place, line.end):
            _copy(controls[later], controls[later + 1])


@native
def touches(deliveries: Array[DeliveryRecord], delivery: DeliveryRecord) -> bool:
    """Whether a delivery follows the tile's previous one with no gap, and with items of the same kind."""
    if delivery.previous == NONE:
        return False
    previous = deliveries[delivery.previous]
    return previous.select + previous.items == delivery.select and previous.format == delivery.format


@native
def needs_pointer(deliveries: Array[DeliveryRecord], delivery: DeliveryRecord) -> bool:
    """Only 32-bit messages are known to go on where the previous one ended."""
    if delivery.previous == NONE:
        return True
    previous = deliveries[delivery.previous]
    return previous.format | delivery.format != 0 or previous.address + previous.size != delivery.address


@native
def add_controls(
    controls: Array[Control],
    line: ControlRange,
    deliveries: Array[DeliveryRecord],
    delivery: DeliveryRecord,
    reselect: bool,
) -> None:
    """Add the tile's next delivery. Unless `reselect`, a sender that is selected already is not selected again."""
    store = delivery.select + delivery.latency
    is_touching = touches(deliveries, delivery)
    if delivery.mux != NONE:
        stays = is_touching and not reselect and deliveries[delivery.previous].mux == delivery.mux
        opening = entry_at(controls, line, delivery.select)
        controls[opening].xpic = NONE if stays else delivery.mux
        _drop_if_empty(controls, line, opening)
        closing = entry_at(controls, line, delivery.select + delivery.items)
        controls[closing].xpic = delivery.mux & fabric.PAIR_MUX | fabric.NEUTRAL
    if delivery.format:
        opening = entry_at(controls, line, store - fabric.FORMAT_LEAD)
        controls[opening].pic = NONE if is_touching else fabric.FORMAT | delivery.format
        _drop_if_empty(controls, line, opening)
        closing = entry_at(controls, line, store - fabric.FORMAT_LEAD + delivery.items)
        controls[closing].pic = fabric.FORMAT
    if needs_pointer(deliveries, delivery):
        pointing = entry_at(controls, line, store)
        controls[pointing].pic = delivery.address >> 2
