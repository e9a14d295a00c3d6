"""The figures of an operation: the one name, meaning and format that each has wherever it is shown."""

import json

from ipuflow.profile.findings import percent, scaled
from ipuflow.profile.report.tables import Column

# FLOP for each tile and cycle.
PEAKS = {
    256: "the matrix unit in FP8",
    128: "the matrix unit in FP16",
    64: "the matrix unit in FP16, with FP32 sums",
    32: "the matrix unit in FP32",
    8: "FP16 without the matrix unit",
    4: "FP32 without the matrix unit",
}


def _flops(value: float) -> str:
    return scaled(value, "FLOP")


FIGURES = (
    Column("cycles", "Cycles", "How much it adds to the run, in all its passes. These add up to the run's cycles."),
    Column("share", "Share", "Its cycles over the run's.", percent),
    Column("exchange_cycles", "Exchange", "The part of its cycles that is spent on moving data."),
    Column(
        "waiting",
        "Waiting",
        "The part of its cycles in which the average tile neither computes nor exchanges: it is at a barrier, or has "
        "no work. It is not in addition to Exchange and Compute, which follow the slowest tile.",
    ),
    Column(
        "imbalance",
        "Imbalance",
        "The busiest tile's cycles in its kernels over the average tile's, so 1 is even.",
        "{:.2f}\N{MULTIPLICATION SIGN}".format,
        is_wide=True,
    ),
    Column("flops", "Work", "The floating-point operations that it needs. Padding does not count.", _flops),
    Column(
        "share_of_peak", "Of peak", "Its work over what all the tiles could do in its cycles, at its peak.", percent
    ),
    Column("exchanged_bytes", "Received", "The bytes that tiles receive for it.", lambda size: scaled(size, "B"), True),
)
# These are in an operation's details, and not in the table.
DETAILS = (
    Column("compute_cycles", "Compute", "The rest of its cycles, which is spent on kernels."),
    Column(
        "peak",
        "Peak",
        "What one tile can do in a cycle. For ipuflow's operators it is the matrix unit's rate in their dtype. For "
        "your own kernels, and the numerical library's, it is the rate without that unit. A mixture has a mean.",
    ),
    Column(
        "padded_flops", "Work with padding", "What the tiles do, on operands that are padded to whole blocks.", _flops
    ),
    Column("tiles", "Tiles at work", "How many tiles run its kernels."),
    Column("passes", "Passes", "How often it ran."),
)
OPERATION = Column("operation", "Operation", "Its name, within the scopes of your model", is_text=True)
SOURCE = Column("source", "Source", "The line or the node that made it", is_text=True)


def quantities_json() -> str:
    """What quantities.js reads."""
    return json.dumps({"headings": {column.field: column.heading for column in FIGURES + DETAILS}, "peaks": PEAKS})
