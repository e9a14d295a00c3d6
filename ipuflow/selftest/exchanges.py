"""Each kind of exchange that the compiler emits, against the same copies made in NumPy."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np

from ipuflow import exchange
from ipuflow.exchange.words import RETURN
from ipuflow.program import Compute, Exchange, Pointer, Repeat, TileProgram
from ipuflow.program.steps import Step
from ipuflow.selftest.card import CardUnderTest, require_equal, run, source
from ipuflow.selftest.starting import row_on_each_tile
from ipuflow.target import chip

Transfer: TypeAlias = tuple[int, int, dict[int, int], int]

# Each tile has two areas, in different memory elements.
_SOURCE = 0x60000
_TARGET = 0x90000
_AREA_WORDS = 256
_MIDDLE = 368  # a tile that has others both to its east and to its west
_LAUNCH = Compute("launch_workers")
_EVERY_TILE = range(chip.TILES)


def point_to_point(card: CardUnderTest) -> str:
    rows = exchange.point_to_point(512, 1286, 100)
    steps = _proven_phase({})
    steps[512] = [_LAUNCH, Exchange(rows[512], outgoing_base=_SOURCE)]
    steps[1286] = [_LAUNCH, Exchange(rows[1286], incoming_base=_TARGET)]
    _check(card, steps, [(512, _SOURCE, {1286: _TARGET}, 100)])
    return "from tile 512 to tile 1286"


def multicast(card: CardUnderTest) -> str:
    transfer = _MIDDLE, _SOURCE, {tile: _TARGET for tile in _EVERY_TILE if tile != _MIDDLE}, 100
    _check(card, _proven_phase(exchange.multicast(*transfer)), [transfer])
    return f"from tile {_MIDDLE} to all the others"


def paired_multicast(card: CardUnderTest) -> str:
    destinations = dict.fromkeys([*range(64, 96), *range(640, 672)], _TARGET)
    rows = exchange.paired_multicast(_MIDDLE, _SOURCE, destinations, 100)
    _check(card, _proven_phase(rows), [(_MIDDLE, _SOURCE, destinations, 200)])
    return f"from tile {_MIDDLE} to 32 pairs"


def scheduled(card: CardUnderTest) -> str:
    """Every tile sends and receives at once, messages touch, and some senders are among their own receivers."""
    rng = np.random.default_rng(0)
    transfers: list[Transfer] = []
    offset = 0
    for words in (1, 7, 52, 60):
        order = rng.permutation(chip.TILES).tolist()
        for sender, receiver in zip(order, order[1:] + order[:1], strict=True):
            transfers.append((sender, _SOURCE + offset, {receiver: _TARGET + offset}, words))
        offset += 4 * words
    for first in range(0, chip.TILES, 16):
        transfers.append((first, _SOURCE, dict.fromkeys(range(first, first + 16), _TARGET + offset), 128))
    _check(card, _proven_phase(exchange.schedule(transfers, paired=True).rows), transfers)
    return f"{len(transfers):,} transfers in one phase"


def advancing(card: CardUnderTest) -> str:
    """Only the last pass is left to see, and it is right only if the base moved in every pass."""
    passes = 3
    stride = 128
    rows = exchange.point_to_point(3, 1000, 32)
    steps = _proven_phase({})
    steps[3] = [_LAUNCH, Exchange(rows[3], outgoing_base=Pointer(_SOURCE, stride))]
    steps[1000] = [_LAUNCH, Exchange(rows[1000], incoming_base=_TARGET)]
    loops: dict[int, list[Step]] = {tile: [Repeat(passes, body)] for tile, body in steps.items()}
    _check(card, loops, [(3, _SOURCE + (passes - 1) * stride, {1000: _TARGET}, 32)])
    return "one row sends from another address in each pass"


def without_a_launch(card: CardUnderTest) -> str:
    there = 512, _SOURCE, {1286: _TARGET}, 100
    onward = 1286, _TARGET, {7: _TARGET}, 100
    steps = _proven_phase(exchange.multicast(*there))
    rows = exchange.multicast(*onward)
    for tile in _EVERY_TILE:
        steps[tile].append(Exchange(rows.get(tile, [RETURN])))
    _check(card, steps, [there, onward])
    return "two phases follow each other"


def sitting_out(card: CardUnderTest) -> str:
    transfer = 512, _SOURCE, {1286: _TARGET}, 100
    rows = exchange.multicast(*transfer)
    _check(card, {tile: [_LAUNCH, Exchange(rows.get(tile, ()))] for tile in _EVERY_TILE}, [transfer])
    return "all but two tiles sit a phase out"


def _proven_phase(rows: Mapping[int, Sequence[int]]) -> dict[int, list[Step]]:
    """As it has run on a card: the workers are launched first, and no tile sits out."""
    return {tile: [_LAUNCH, Exchange(rows.get(tile, [RETURN]))] for tile in _EVERY_TILE}


def _check(card: CardUnderTest, steps: Mapping[int, Sequence[Step]], transfers: Sequence[Transfer]) -> None:
    """Both areas of every tile are compared, so a word that strays is seen too."""
    areas = {"source": _SOURCE, "target": _TARGET}
    rng = np.random.default_rng(0)
    before = {name: rng.integers(1 << 32, size=(chip.TILES, _AREA_WORDS), dtype=np.uint32) for name in areas}
    program = TileProgram(
        steps,
        assembly=source("routines"),
        inputs=[row_on_each_tile(name, address, _AREA_WORDS) for name, address in areas.items()],
        outputs=[row_on_each_tile(f"{name}_after", address, _AREA_WORDS) for name, address in areas.items()],
    )
    after = run(card.device, program, before)

    expected = {name: words.copy() for name, words in before.items()}

    def span(tile: int, address: int, words: int) -> np.ndarray:
        name = "target" if address >= _TARGET else "source"
        first = (address - areas[name]) // 4
        return expected[name][tile, first : first + words]

    for sender, address, destinations, words in transfers:
        for receiver, destination in destinations.items():
            span(receiver, destination, words)[:] = span(sender, address, words)
    for name in areas:
        require_equal(f"the {name} areas", after[f"{name}_after"], expected[name])
