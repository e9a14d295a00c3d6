"""The scheduler and the verifier, each against the other."""

import random

import numpy as np
import pytest
import vectors
from exchange_patterns import (
    SOURCE,
    TARGET,
    TILES,
    all_gather,
    all_to_all,
    busiest,
    halo,
    permutation,
    random_transfers,
    rows_and_columns,
)

from ipuflow import exchange
from ipuflow.exchange.estimate import phase_events
from ipuflow.exchange.timeline import timeline

PATTERNS = {
    "permutation": lambda: permutation(256),
    "all-to-all": lambda: all_to_all(256, TILES.reshape(46, 32)[:8]),
    "strided all-to-all": lambda: all_to_all(256, TILES.reshape(32, 46).T[:8]),
    "one group to another": lambda: [(s, SOURCE, {r: TARGET + 1024 * s}, 256) for s in range(9) for r in range(50, 59)],
    "rows and columns": lambda: rows_and_columns(256, TILES.reshape(32, 46)[:20, :20]),
    "halo": lambda: halo(256, TILES.reshape(32, 46)),
}


def verified(transfers, **how):
    phase = exchange.schedule(transfers, **how)
    exchange.verify(phase.rows, transfers, phase.incoming_base)
    assert phase.horizon == max(sum(step.events for step in timeline(row)) for row in phase.rows.values())
    return phase


def check_random_phases(seeds, in_pairs):
    for seed in seeds:
        for row in verified(random_transfers(seed, in_pairs), paired=in_pairs).rows.values():
            steps = list(timeline(row))
            starts = {step.first for step in steps if step.words[0] >> 27 == 0b01111}
            controls = {write.event for step in steps for write in step.writes}
            assert not controls & (starts | {start - 1 for start in starts}), seed


@pytest.mark.parametrize("in_pairs", [False, True])
def test_random_phases_are_proved_right(in_pairs):
    check_random_phases(range(24), in_pairs)


@pytest.mark.slow
@pytest.mark.parametrize("in_pairs", [False, True])
def test_many_more_random_phases_are_proved_right(in_pairs):
    check_random_phases(range(24, 800), in_pairs)


def test_every_short_length_can_go_wide_and_loop_back():
    group = np.array([[0, 1, 40, 41, 44, 45, 1400, 1401]])
    for words in [*range(1, 100), *range(100, 200, 2)]:
        verified(all_gather(words, group, loopback=True)[::3], paired=True)


def test_streams_of_single_words_can_be_encoded():
    for receiver in range(8, 50, 6):
        verified([(n % 7, SOURCE + 4 * n, {receiver: TARGET + 8 * n}, 1) for n in range(700)])


@pytest.mark.parametrize("name", PATTERNS)
def test_common_patterns_keep_the_busiest_tile_busy_however_they_are_listed(name):
    transfers = PATTERNS[name]()
    phase = exchange.schedule(transfers)
    assert phase.horizon <= 1.15 * busiest(transfers) + 300
    random.Random(0).shuffle(transfers)
    assert exchange.schedule([(*each[:2], dict(reversed(each[2].items())), each[3]) for each in transfers]) == phase


@pytest.mark.parametrize(("loopback", "share"), [(True, 0.53), (False, 0.58)])
def test_multicasts_to_whole_pairs_take_half_the_time(loopback, share):
    transfers = all_gather(400, TILES[:64].reshape(2, 32), loopback=loopback)
    assert verified(transfers, paired=True).horizon < share * verified(transfers).horizon


def test_partners_that_serve_different_groups_do_not_hold_each_other_up():
    rng, groups = np.random.default_rng(0), TILES[:240].reshape(-1, 6).tolist()
    transfers = [
        (sender, SOURCE, dict.fromkeys(group, TARGET + 800 * place), 200)
        for group in groups
        for place, sender in enumerate(rng.choice(np.setdiff1d(TILES[:240], group), 30, replace=False).tolist())
    ]
    assert exchange.schedule(transfers, paired=True).horizon < 0.65 * busiest(transfers)


def test_pairs_are_not_used_where_they_would_not_help():
    transfers = all_gather(400, TILES[1:33].reshape(1, 32))
    assert exchange.schedule(transfers, paired=True) == exchange.schedule(transfers)


@pytest.mark.parametrize(("words", "size"), [(16, 32), (256, 32), (500, 8)])
def test_the_estimate_is_near_the_schedule(words, size):
    transfers = all_to_all(words, TILES.reshape(size, -1).T[:4])
    load = busiest(transfers)
    assert phase_events(load, load, size - 1) == pytest.approx(exchange.schedule(transfers).horizon, rel=0.15)


def test_a_tree_beats_serial_sends_and_a_multicast_beats_both():
    destinations = dict.fromkeys(range(1, 200), TARGET)
    horizons = [
        verified(exchange.fan_out(0, SOURCE, destinations, 1024, method)).horizon
        for method in ("multicast", "tree", "serialized")
    ]
    assert 10 * horizons[0] < horizons[1] < horizons[2] / 10


@pytest.mark.parametrize("in_pairs", [False, True])
def test_the_verifier_refuses_rows_that_are_one_event_or_one_word_off(in_pairs):
    transfers = all_gather(100, np.array([[0, 1, 500, 501, 900, 901]]), loopback=True)
    rows = exchange.schedule(transfers, paired=in_pairs).rows
    for tile, row in rows.items():
        late = [0x40A00000, 0x40A00000, *row]
        with pytest.raises(exchange.ExchangeError):
            exchange.verify(rows | {tile: late}, transfers)
        place = next(place for place, word in enumerate(row) if word >> 27 == 0b01111)
        with pytest.raises(exchange.ExchangeError, match="ends up with the word from"):
            exchange.verify(rows | {tile: [*row[:place], row[place] + 8, *row[place + 1 :]]}, transfers)
    with pytest.raises(exchange.ExchangeError, match="ends up with"):
        exchange.verify(rows, transfers[1:])


@pytest.mark.parametrize(
    ("row", "complaint"),
    [("64000007 43a00000", "leaves its mux set"), ("40a00000", "does not end"), ("19800000 43a00000", "word 0")],
)
def test_the_verifier_refuses_malformed_rows(row, complaint):
    with pytest.raises(exchange.ExchangeError, match=complaint):
        exchange.verify({5: vectors.words(row)}, [])


@pytest.mark.parametrize(
    ("transfer", "complaint"),
    [
        ((3, SOURCE, {3: TARGET}, 8), "itself alone"),
        ((3, SOURCE, {3: SOURCE + 64, 4: TARGET}, 8), "different memory elements"),
        ((3, SOURCE, {}, 8), "nobody"),
        ((3, SOURCE, {1472: TARGET}, 8), "no tile 1472"),
        ((3, SOURCE, {4: TARGET}, 0), "at least one word"),
        ((3, SOURCE + 2, {4: TARGET}, 8), "tile 3: 8 words at 0x60002"),
        ((3, SOURCE, {4: 0xE7FF0}, 8), "tile 4: 8 words at 0xe7ff0"),
        ((3, SOURCE, [4], 8), "a transfer is"),
        ((3, SOURCE, {4: TARGET}, 1.5), "in integers"),
    ],
)
def test_impossible_transfers_are_refused(transfer, complaint):
    with pytest.raises(exchange.ExchangeError, match=complaint):
        exchange.schedule([transfer])
