"""Numbering flows by round, so that in each, as far as possible, a tile has one to send and one to receive."""

import numpy as np

from ipuflow.base.arrays import Ints, expand
from ipuflow.jit import I32, I64, Array, Record, compiled, native, pointer_to, record

_MOST_ROUNDS = 2048


@record
class _Flows(Record):
    wave: Array[I64]
    sender: Array[I64]
    receiver: Array[I64]
    length: Array[I64]  # the rounds that the busier of the two needs
    round: Array[I64]  # at first the preferred one
    sending: Array[I32]  # by tile and round: one more than the wave that has taken it
    receiving: Array[I32]
    width: I64


def rounds_of(wave: Ints, sender: Ints, receiver: Ints, shift: Ints, queue_edges: Ints) -> Ints:
    """Flows come in order of wave, sender, and `shift` from the sender to the receiver."""
    counts = np.diff(queue_edges)
    if np.count_nonzero(np.bincount(shift)) <= counts.max():  # all use the same few, as in a halo exchange
        return shift
    if counts.max() == 1:
        return np.zeros_like(shift)
    _, which, heard = np.unique(wave << 16 | receiver, return_inverse=True, return_counts=True)
    length = np.minimum(np.maximum(np.repeat(counts, counts), heard[which]), _MOST_ROUNDS)
    rounds = expand(counts)[1]
    width = int(length.max())
    taken = np.zeros((2, (1 + max(sender.max(), receiver.max())) * width), np.int32)
    flows = _Flows(*map(pointer_to, (wave, sender, receiver, length, rounds, *taken)), width)
    compiled(_take_rounds)(flows, len(rounds))
    return rounds


@native
def _take_rounds(flows: _Flows, count: int) -> None:
    """Each takes the next free round from the one that it prefers, which makes a Latin square of an all-to-all."""
    for flow in range(count):
        sender, receiver = flows.sender[flow] * flows.width, flows.receiver[flow] * flows.width
        stamp = flows.wave[flow] + 1
        length = flows.length[flow]
        tried = flows.round[flow] % length
        flows.round[flow] += length
        for _ in range(length):
            if flows.sending[sender + tried] != stamp and flows.receiving[receiver + tried] != stamp:
                flows.sending[sender + tried] = flows.receiving[receiver + tried] = stamp
                flows.round[flow] = tried
                break
            tried = tried + 1 if tried + 1 < length else 0
