"""When each card would compute and move data. This is a model, and is kept apart from the cards' own cycles.

A batch of a transfer takes the host two steps, and its bytes go at a fixed rate. Both figures are from ipu-stack's
measurements of one C600, from the host to the card. It is assumed that the other way is as fast, and that several cards
do not slow each other.
"""

from collections import deque
from collections.abc import Sequence
from typing import Literal, NamedTuple

from ipuflow.formats.cards.activities import HOST, CardActivity
from ipuflow.target import chip

STEP_SECONDS = 20e-6
BYTES_A_SECOND = 3.9e9
_STEPS_A_BATCH = 2
_MOST_ACTIVITIES = 4096  # that are kept for one card, so that an endless run takes bounded memory


class Moment(NamedTuple):
    seconds: float = 0.0  # by the model, since the session's first call began
    cycles: int = 0  # of the longest chain of computing that leads here within the call. Transfers count for nothing

    def or_later(self, other: "Moment") -> "Moment":
        return Moment(max(self.seconds, other.seconds), max(self.cycles, other.cycles))


class TransferPart(NamedTuple):
    """One tensor of a transfer."""

    tensor: str
    peer: int
    bytes: int


class CardClock:
    """One card's time, and its latest `activities`."""

    def __init__(self, card: int, replica: int) -> None:
        self.now = Moment()
        self.activities: deque[CardActivity] = deque(maxlen=_MOST_ACTIVITIES)
        self._current = CardActivity(0, "", card, replica, "compute", "", HOST, 0, 0, 0.0, 0.0)

    def begin(self, call: int, entry: str, made_at: float) -> None:
        self._current = self._current._replace(call=call, entry=entry)
        self.now = Moment(max(self.now.seconds, made_at))

    def wait_for(self, moment: Moment) -> None:
        self.now = self.now.or_later(moment)

    def compute(self, cycles: int) -> None:
        self._spend(self._current._replace(cycles=cycles, seconds=cycles / chip.CLOCK_HZ))

    def transfer(self, kind: Literal["send", "receive"], batches: int, parts: Sequence[TransferPart]) -> None:
        """The parts go together, and share its time by their sizes."""
        size = sum(part.bytes for part in parts)
        seconds = _STEPS_A_BATCH * batches * STEP_SECONDS + size / BYTES_A_SECOND
        for tensor, peer, own in parts if size else [TransferPart("", HOST, 0)]:
            share = seconds * own / size if size else seconds
            if share:
                self._spend(self._current._replace(kind=kind, tensor=tensor, peer=peer, bytes=own, seconds=share))

    def _spend(self, activity: CardActivity) -> None:
        self.activities.append(activity._replace(start=self.now.seconds))
        self.now = Moment(self.now.seconds + activity.seconds, self.now.cycles + activity.cycles)
