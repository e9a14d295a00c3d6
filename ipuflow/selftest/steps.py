"""The steps, from the safest to the boldest. Each relies only on those before it."""

from collections.abc import Callable
from typing import NamedTuple

from ipuflow.selftest import assumptions, exchanges, instructions, matrix_flags, products, starting
from ipuflow.selftest.card import CardUnderTest


class SelftestStep(NamedTuple):
    name: str
    attempt: Callable[[CardUnderTest], str]  # returns what it saw, or raises an error
    meaning: str  # of a failure


_NO_GRAPHS = "Do not run graphs on this card yet."

STEPS = [
    SelftestStep("open", starting.open_node, "The card cannot be reached at all. Nothing was sent to it."),
    SelftestStep("reset", starting.reset, "The kernel module or the card's controller is not as the driver expects."),
    SelftestStep("files", starting.read_files, "The card answers, but the files that it needs are missing or damaged."),
    SelftestStep(
        "boot",
        starting.boot,
        "The tiles do not run our code, or cannot be read. The bootloader or the configuration may not suit this card.",
    ),
    SelftestStep(
        "host transfers",
        starting.host_transfers,
        "Data does not cross between the tiles and the host. If the card no longer answers, power-cycle it.",
    ),
    SelftestStep(
        "exchange: point to point",
        exchanges.point_to_point,
        "One tile cannot send to another, so our timing of routes or our numbering of tiles is wrong for this card.",
    ),
    SelftestStep("exchange: multicast", exchanges.multicast, "One tile can send to another, but not to several."),
    SelftestStep("exchange: 64-bit", exchanges.paired_multicast, "Words can be sent, but 64-bit items cannot."),
    SelftestStep(
        "exchange: scheduled",
        exchanges.scheduled,
        "Single transfers work, but our schedules pack them more tightly than this card allows.",
    ),
    SelftestStep(
        "exchange: advancing", exchanges.advancing, "An exchange cannot move on in a loop, which most models need."
    ),
    SelftestStep(
        "assumption: no launch before an exchange",
        exchanges.without_a_launch,
        f"An exchange needs the workers to be launched just before it, and our runtime does not do that. {_NO_GRAPHS}",
    ),
    SelftestStep(
        "assumption: a store between sans and sync",
        exchanges.sitting_out,
        f"A tile cannot sit out a barrier in the way that our runtime does. {_NO_GRAPHS}",
    ),
    SelftestStep(
        "instructions",
        instructions.instructions,
        "The simulator is wrong about these instructions, so kernels that use them may give wrong answers on the card.",
    ),
    SelftestStep(
        "assumption: conversions saturate",
        assumptions.conversion_saturates,
        "A cast of a huge number or a NaN to an integer gives another value on the card.",
    ),
    SelftestStep(
        "assumption: a maximum ignores NaN",
        assumptions.maximum_ignores_nan,
        "Kernels that take a maximum or a minimum may give NaN on the card where they should give a number.",
    ),
    SelftestStep(
        "assumption: FP16 saturates",
        assumptions.half_saturates,
        "An FP16 overflow gives something other than 65,504, so one in padding or in a mask may spoil a result.",
    ),
    SelftestStep(
        "assumption: overflow is flagged",
        assumptions.status_flags,
        "An FP16 overflow would go unnoticed on the card, where it should be an error.",
    ),
    SelftestStep(
        "assumption: overflow can give NaN",
        assumptions.nan_on_overflow,
        'With partials="float16", a sum that overflows would go unnoticed on the card.',
    ),
    SelftestStep(
        "errors", assumptions.errors_reach_the_host, "An error on a tile does not reach the host with its cause."
    ),
    SelftestStep(
        "matrix flags",
        matrix_flags.find_flags,
        "The matrix unit's flags are not known, so products cannot run. Try once with --sdk, and once without.",
    ),
    SelftestStep(
        "product",
        products.products,
        "Products are wrong on the card: the matrix unit or its flags are not as we model them. No flags were kept.",
    ),
    SelftestStep(
        "cycles",
        products.cycles,
        "Results are right, so the card can be used. But simulated cycles do not predict its speed.",
    ),
]
