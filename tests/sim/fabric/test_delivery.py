"""Rows on the simulated fabric: the known ones, scheduled ones, and wrong ones."""

import numpy as np
import pytest
import vectors
from exchange_patterns import random_transfers
from numpy.testing import assert_array_equal

from ipuflow import exchange
from ipuflow.driver.faults import ChipError
from ipuflow.sim import Chip
from ipuflow.sim.power import zeros

LOW, HIGH, ROWS = 0x4C000, 0xE8000, range(0x7C000, 0x80000)
PAGE = 4096


def check_delivery(transfers, rows, **bases):
    """The pages that they touch, and the words beside them, must end up as if the copies were made one by one."""
    exchange.verify(rows, transfers, **bases)
    chip, pages = Chip(), {}
    for source, address, destinations, words in transfers:
        for tile, start in [(source, address), *destinations.items()]:
            near = range(max(LOW, start - 4) // PAGE * PAGE, min(HIGH, start + 4 * words + 4), PAGE)
            pages.setdefault(tile, set()).update(page for page in near if page not in ROWS)
    expected = {}
    for tile in pages:
        expected[tile] = zeros(HIGH).view(np.uint32)  # of which only those pages cost anything
        for page in pages[tile]:
            expected[tile][page // 4 :][: PAGE // 4] = np.arange(page, page + PAGE, 4) + (tile << 20)
            chip.tile(tile).write(page, expected[tile][page // 4 :][: PAGE // 4])
    for source, address, destinations, words in transfers:
        data = expected[source][address // 4 :][:words].copy()
        for tile, target in destinations.items():
            expected[tile][target // 4 :][:words] = data
    cycles = chip.exchange(rows, **bases)
    for tile in pages:
        for page in pages[tile]:
            assert chip.tile(tile).read(page, PAGE) == expected[tile][page // 4 :][: PAGE // 4].tobytes(), tile
    return cycles


def listed(phase):
    return [
        (each["source"], each["source_address"], dict(each["destinations"]), each["words"])
        for each in phase["transfers"]
    ]


PHASES = vectors.load("exchange-phases.json")["phases"]


@pytest.mark.parametrize("phase", PHASES, ids=lambda phase: phase["name"])
def test_known_rows_deliver_in_their_horizon_and_a_barrier(phase):
    rows = {tile["tile"]: vectors.words(tile["row"]) for tile in phase["tiles"]}
    bases = {tile["tile"]: tile["incoming_base"] for tile in phase["tiles"]}
    cycles = check_delivery(listed(phase), rows, incoming_base=bases)
    assert 221 <= cycles - phase["horizon"] <= 256


@pytest.mark.parametrize("phase", PHASES, ids=lambda phase: phase["name"])
def test_our_own_schedule_of_the_known_transfers_delivers(phase):
    scheduled = exchange.schedule(listed(phase))
    check_delivery(listed(phase), scheduled.rows, incoming_base=scheduled.incoming_base)


def test_known_canonical_rows_deliver():
    chip = Chip()
    for number, case in enumerate(vectors.load("exchange-plans.json")["cases"]):
        data = np.random.default_rng(number).bytes((8 if case["kind"] == "paired" else 4) * case["count"])
        sender, source = case["sender"], case["source_address"] or 0x60000
        targets = {
            tile: address or 0x68000
            for tile, address in zip(case["receivers"], case["destination_addresses"], strict=True)
        }
        chip.tile(sender).write(source, data)
        for tile, address in targets.items():
            chip.tile(tile).write(address - 4, bytes(len(data) + 8))
        rows = dict(
            zip([sender, *targets], map(vectors.words, [case["sender_row"], *case["receiver_rows"]]), strict=True)
        )
        is_based = not case["destination_addresses"][0]
        chip.exchange(rows, targets if is_based else {}, {sender: source - case["source_address"]})
        for tile, address in targets.items():
            assert chip.tile(tile).read(address - 4, len(data) + 8) == bytes(4) + data + bytes(4), case["name"]


@pytest.mark.parametrize("seed", range(12))
def test_random_transfers_act_as_if_made_in_order(seed):
    transfers = random_transfers(seed)
    check_delivery(transfers, exchange.schedule(transfers).rows)


@pytest.mark.parametrize("seed", range(12))
def test_a_mixture_of_wide_and_narrow_transfers_is_delivered(seed):
    transfers = random_transfers(seed, in_pairs=True)
    check_delivery(transfers, exchange.schedule(transfers, paired=True).rows)


@pytest.mark.parametrize("method", ["multicast", "serialized", "tree"])
def test_each_fan_out_reaches_every_receiver(method):
    destinations = {tile: 0x68000 + 8 * tile for tile in range(0, 1472, 97)}
    rows = exchange.schedule(exchange.fan_out(736, 0x60000, destinations, 5000, method, branching=3)).rows
    check_delivery([(736, 0x60000, destinations, 5000)], rows)


def sent_with(change):
    chip, rows = Chip(), exchange.multicast(512, 0x60000, {1286: 0x68000}, 8, offset=10)
    chip.tile(512).write(0x60000, np.arange(1, 9, dtype=np.uint32))
    rows[512][1] += change
    chip.exchange(rows)
    return np.frombuffer(chip.tile(1286).read(0x68000, 32), np.uint32)


def test_a_sender_that_is_one_cycle_off_loses_a_word():
    assert_array_equal(sent_with(0), [1, 2, 3, 4, 5, 6, 7, 8])
    assert_array_equal(sent_with(-1), [2, 3, 4, 5, 6, 7, 8, 0])
    assert_array_equal(sent_with(+1), [1, 2, 3, 4, 5, 6, 7, 0])


@pytest.mark.parametrize(
    ("source", "target", "complaint"),
    [
        (0x7D000, 0x68000, r"tile 512 .*supervisor, PC 0x7c00\w .*memory conflict"),
        (0x60000, 0x7D000, r"tile 1286 .*memory conflict"),
        (0x60000, 0xE7FF0, r"tile 1286 .*bad address: 0xe8000"),
    ],
)
def test_rows_fault_where_the_chip_would(source, target, complaint):
    with pytest.raises(ChipError, match=complaint):
        Chip().exchange(exchange.multicast(512, source, {1286: target}, 8))
