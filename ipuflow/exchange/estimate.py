"""How long a phase takes, for cost models that weigh many plans without listing their transfers."""

from typing import Any

import numpy as np

# From the last tile's arrival to the first event of the rows. With a step's stamp and calls, it is a C600's slowest.
PHASE_CYCLES = 241
BASE_CYCLES = 70  # more, to work out the outgoing base for a pass of a loop, set it, and clear it afterwards

LATENCY = 150  # from a send to its store, on a middling route
_CHANGE_OF_PEER = 2  # events lost at each new sender or receiver, since their routes differ


def phase_events(sent: Any, received: Any, peers: Any = 1) -> Any:
    """The horizon of a phase, without `PHASE_CYCLES`. It takes numbers or arrays.

    `sent` and `received` are the most items that any tile's bus carries, and that any tile receives. A multicast is
    sent once. A 64-bit item is two words, and takes up the buses of both tiles of the sender's pair. `peers` is the
    most tiles that one tile hears from or sends to in turn.
    """
    return np.maximum(sent, received) + _CHANGE_OF_PEER * peers + LATENCY
