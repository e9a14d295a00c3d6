"""`print` in a kernel. Each value is stored in scratch memory, where the simulator notices it and a card does not."""

from dataclasses import dataclass

from ipuflow.formats.watch_tables import PrintedPiece
from ipuflow.kernels import integers
from ipuflow.kernels.errors import MistakeError
from ipuflow.kernels.front.analysis import sharing
from ipuflow.kernels.front.context import Mode, TraceContext
from ipuflow.kernels.front.memory import ArrayValue
from ipuflow.kernels.front.values import LaneValue, convert, lanes_of
from ipuflow.kernels.ir import SsaNode
from ipuflow.kernels.types import FLAG, FLOATS, TRUTHS


@dataclass(frozen=True)
class FormattedText:
    """An f-string."""

    parts: tuple[tuple[object, str], ...]  # each with its format


class _Print:
    def __init__(self, c: TraceContext) -> None:
        self.c = c
        self.text = ""  # since the last value
        self.pieces: list[tuple[PrintedPiece, SsaNode]] = []

    def add(self, thing: object, form: str = "") -> None:
        if isinstance(thing, ArrayValue):
            raise MistakeError("an array has no length, so it cannot be printed whole; print its elements in a loop")
        if isinstance(thing, FormattedText):
            for part in thing.parts:
                self.add(*part)
        elif isinstance(thing, tuple):
            self._add_several("(", list(thing), ")", form)
        elif not isinstance(thing, LaneValue):
            self.text += _formatted(thing, form)
        elif thing.type.lanes > 1:
            self._add_several("[", list(lanes_of(self.c.b, thing)), "]", form)
        else:
            _formatted(0.0 if thing.type.kind in FLOATS else 0, form)
            is_truth = thing.type.kind in TRUTHS
            value = convert(self.c.b, thing, FLAG) if is_truth else thing
            self.pieces.append((PrintedPiece(self.text, "bool" if is_truth else thing.type.kind, form), value.parts[0]))
            self.text = ""

    def _add_several(self, opening: str, things: list[object], closing: str, form: str) -> None:
        self.text += opening
        for position, thing in enumerate(things):
            self.text += ", " if position else ""
            self.add(thing, form)
        self.text += closing

    def emit(self) -> None:
        b = self.c.b
        for piece, word in [*self.pieces, (PrintedPiece(self.text, ""), b.constant(0))]:
            b.effect("print", (word,), data=b.printed.setdefault(piece, len(b.printed)))


def _formatted(thing: object, form: str) -> str:
    try:
        return format(thing, form)
    except (TypeError, ValueError) as error:
        raise MistakeError(f'"{form}" is no format for this value: {error}') from None


def trace_print(c: TraceContext, *things: object, sep: object = " ", end: object = "\n", flush: object = True) -> None:
    if not isinstance(sep, str) or not isinstance(end, str):
        raise MistakeError("the sep and the end of a print must be strings")
    c.note_effect("the kernel prints")
    c.obstacles += 1
    output = _Print(c)
    for position, thing in enumerate(things):
        output.text += sep if position else ""
        output.add(thing)
    output.text += end
    inputs = [*c.memory.guards, *(word for _, word in output.pieces)]
    if c.choices.mode is Mode.SHARED and not c.is_sharing and not sharing.may_differ(c, inputs):
        c.branch(integers.is_zero(c.b, c.worker), output.emit, lambda: None)  # all six would print the same
    else:
        output.emit()
