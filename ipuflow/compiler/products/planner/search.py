"""Finding the best of many schedules. All the grids of a family are priced at once, as one array expression."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ipuflow.base.arrays import Ints, ceil_div, ints, round_up
from ipuflow.compiler.plan.spread import share_out
from ipuflow.compiler.products.planner import costs, estimate
from ipuflow.compiler.products.planner.estimate import TURNS_OF_A_LOOP, Cycles, Footprint
from ipuflow.compiler.products.planner.operands import Place, Unplaced
from ipuflow.compiler.products.planner.schedule import Count, Schedule, select
from ipuflow.compiler.products.planner.supply import Supply, choose_source, price_supply
from ipuflow.target.layout import in_lines

_MEMORY_GRAIN = 4096  # bytes. Schedules that overrun their budget by about as much are ranked by their speed
_LIKELY_TO_FIT = 0.5  # of the budget, as an overrun. A budget is cautious about what else is in memory
_FEW_STAGES = 8  # with more, passes may be the quicker way to save memory
_MOST_UNROLLED_TURNS = 128
_LEAST_STAGE = 8192  # bytes. Smaller stages would spend most of their time at barriers
_TRIED_AS_LOOPS = 64  # of the grids of a family
_RANKED = 5


class Limits(NamedTuple):
    pool: int  # tiles
    budget: int  # bytes on a tile
    stages: int = 0  # if the user has fixed them
    spares_code: bool = False  # whether little memory is left for the code of all the products


class Family(NamedTuple):
    """Candidates that differ only in their counts. Their sources and stages are still to be chosen."""

    schedule: Schedule
    places: tuple[Place, ...]  # by input
    is_transposed_after: bool = False  # whether the reader of the result needs its lines to run the other way
    partner: tuple[int, ...] = ()  # the parts of each axis of a tensor that the result will be combined with


class Rated(NamedTuple):
    schedule: Schedule
    cycles: Cycles
    size: Count  # bytes on a tile
    overrun: Count  # in units of _MEMORY_GRAIN
    score: Count
    is_transposed_after: bool


class Choice(NamedTuple):
    schedule: Schedule
    reasons: str  # a table of it and its runners-up
    cycles: int
    is_within_budget: bool


def search(families: Callable[[int], Iterable[Family]], pass_counts: Iterable[int], limits: Limits) -> list[Rated]:
    """The best few: first those that keep within the budget, and otherwise the leanest.

    `families` gives the candidates with a number of passes. More passes are tried only while memory is short.
    """
    unrolled: list[Rated] = []
    looped: list[Rated] = []
    for passes in pass_counts:
        variants = [variant for family in families(passes) for variant in _with_and_without_copies(family)]
        latest = [_rate(family, limits) for family in variants]
        unrolled += latest
        (best_unrolled,) = _ranked(unrolled, 1)
        for family, ratings in zip(variants, latest, strict=True):
            looped += _as_loops(family, ratings, best_unrolled, limits)
        if limits.stages and any((ratings.overrun == 0).any() for ratings in looped):
            best = _ranked(looped, _RANKED)  # stages that the user has asked for are a loop whenever that fits
        else:
            best = _ranked([*unrolled, *(_worthwhile(ratings, best_unrolled, limits) for ratings in looped)], _RANKED)
        if not best[0].overrun and best[0].schedule.stages <= _FEW_STAGES:
            break
    return best


def _worthwhile(looped: Rated, best_unrolled: Rated, limits: Limits) -> Rated:
    """Without the loops that are over the budget and slower too, if the best unrolled schedule is likely to fit.

    If it turns out not to, the graph is planned again with a smaller budget, and the leanest loop has its chance.
    """
    if best_unrolled.overrun * _MEMORY_GRAIN > _LIKELY_TO_FIT * limits.budget:
        return looped
    worthwhile: Rated = select(looped, np.flatnonzero((looped.overrun == 0) | (looped.score <= best_unrolled.score)))
    return worthwhile


def _with_and_without_copies(family: Family) -> Iterator[Family]:
    """Copies from the host save an exchange, but take memory."""
    yield family
    single = tuple(
        replace(place, may_replicate=False) if isinstance(place, Unplaced) else place for place in family.places
    )
    if single != family.places:
        yield family._replace(places=single)


def _as_loops(family: Family, unrolled: Rated, leader: Rated, limits: Limits) -> Iterator[Rated]:
    """The most promising of the grids that have many stages, with those as a loop."""
    is_promising = unrolled.schedule.stages > TURNS_OF_A_LOOP
    least_score = unrolled.score - estimate.unrolling_price(unrolled.schedule, unrolled.cycles)
    if not leader.overrun:
        is_promising &= least_score <= leader.score
    promising = np.flatnonzero(is_promising)
    if not len(promising):
        return
    chosen = promising[_best(unrolled.overrun[promising], least_score[promising], _TRIED_AS_LOOPS)]
    looped = family._replace(schedule=select(unrolled.schedule, chosen)._replace(stages_loop=True))
    for prefers_stack in (False, True):
        yield _rate(looped, limits, prefers_stack)


def _rate(family: Family, limits: Limits, prefers_stack: bool = False) -> Rated:
    """Make the remaining choices for each candidate, and price it."""

    def with_sources(schedule: Schedule) -> tuple[Schedule, list[Supply]]:
        places = list(enumerate(family.places))
        sources = (choose_source(schedule, number, place, limits.pool, prefers_stack) for number, place in places)
        schedule = schedule._replace(sources=tuple(sources))
        return schedule, [price_supply(schedule, number, place, limits.pool) for number, place in places]

    schedule, supplies = with_sources(family.schedule)
    footprint = estimate.footprint(schedule, supplies)
    schedule = schedule.in_turns(schedule.stage_axis, _stage_count(schedule, supplies, footprint, limits))
    if schedule.stages_loop:  # how a stack is sliced depends on the stages
        schedule, supplies = with_sources(schedule)
        footprint = estimate.footprint(schedule, supplies)
    first, second = estimate.pair_savings(schedule, supplies)
    schedule = schedule._replace(pairs_second_axis=second > first)

    cycles = estimate.cycles(schedule, supplies)
    score = sum(cycles) + estimate.prices(schedule, supplies) + estimate.unrolling_price(schedule, cycles)
    if limits.spares_code:
        score = score + estimate.scarce_code_price(schedule, supplies)
    if family.partner:
        score = score - estimate.partner_saving(schedule, family.partner)
    strips = schedule.axes[schedule.stage_axis].step
    size = footprint.peak(strips)
    if family.is_transposed_after:
        result_bytes = math.prod(in_lines(schedule.result.shape, -1)) * schedule.result.line_bytes
        score = score + costs.transposing_cycles(result_bytes, limits.pool)
        stored = sum(supply.stored for supply in supplies)
        size = np.maximum(size, stored + 3 * result_bytes / limits.pool)  # transposing takes two more copies
    size = size + estimate.code_bytes(schedule, supplies)

    # The budget is only a guide, but the matrix unit's results cannot lie outside interleaved memory at all.
    too_wide = np.maximum(0, footprint.interleaved + strips * footprint.interleaved_per_strip - costs.INTERLEAVED_ROOM)
    excess = np.maximum(0, size - limits.budget) + 8 * too_wide + sum(supply.shortage for supply in supplies)
    return Rated(schedule, cycles, size, np.ceil(excess / _MEMORY_GRAIN), score, family.is_transposed_after)


def _stage_count(schedule: Schedule, supplies: Sequence[Supply], footprint: Footprint, limits: Limits) -> Count:
    """The fewest that fit."""
    if any(step.kernel.is_vector for step in schedule.multiplies):  # those kernels cannot add to their sums
        return 1
    if limits.stages:
        return limits.stages
    strips = schedule.axes[schedule.stage_axis].block
    code = estimate.code_bytes(schedule, supplies) if schedule.stages_loop else _MEMORY_GRAIN
    free = limits.budget - footprint.held - footprint.gathered - code
    at_once = np.minimum(
        _strips_in(free, footprint.per_strip, strips),
        _strips_in(costs.INTERLEAVED_ROOM - footprint.interleaved, footprint.interleaved_per_strip, strips),
    )
    stages = ceil_div(strips, at_once)
    if schedule.stages_loop:  # it comes with the stages that it had when unrolled, and has less memory now
        return np.maximum(stages, schedule.stages)
    unrolled_passes = np.where(schedule.passes_loop, 1, schedule.passes)
    return np.minimum(stages, _MOST_UNROLLED_TURNS // unrolled_passes)


def _strips_in(free: Count, per_strip: Count, strips: Count) -> Ints:
    fitting = np.where(per_strip > 0, np.maximum(free, _LEAST_STAGE) // np.maximum(1, per_strip), strips)
    return ints(np.clip(fitting, 1, strips))


def _best(overrun: Count, score: Count, count: int) -> Ints:
    """The first few candidates, by overrun and then by score. Sorting them all would be a tenth of the search."""
    contenders = np.flatnonzero(overrun == overrun.min(initial=np.inf))
    if len(contenders) > count:
        worst = np.partition(score[contenders], count)[count]
        contenders = contenders[score[contenders] <= worst]
    else:
        contenders = np.arange(len(score))
    return contenders[np.lexsort((score[contenders], overrun[contenders]))[:count]]


def _ranked(rated: Sequence[Rated], count: int) -> list[Rated]:
    """The best few candidates of all the families, each with another grid."""
    entries = [
        (ratings.overrun[candidate], int(ratings.score[candidate]), number, candidate)
        for number, ratings in enumerate(rated)
        for candidate in _best(ratings.overrun, ratings.score, count)
    ]
    best: dict[object, Rated] = {}
    for *_, number, candidate in sorted(entries, key=lambda entry: entry[:3]):
        one = select(rated[number], candidate)
        grid = one.schedule.is_swapped, one.schedule.adopted, tuple(axis.parts for axis in one.schedule.axes)
        best.setdefault(grid, one)
        if len(best) == count:
            break
    return list(best.values())


def choice(ranked: Sequence[Rated], budget: int, terms: dict[str, str], describe: Callable[[Rated], str]) -> Choice:
    """`terms` has a title for each field of `Cycles` that the product spends any on."""
    all_cycles = [[int(getattr(rated.cycles, field)) for field in terms] for rated in ranked]
    lines = [
        f"estimated {sum(all_cycles[0]):,} cycles, by the plan of least score within {budget:,} bytes a tile",
        f"{'score':>11} {'bytes':>8} {'tiles':>5}  cycles = {' + '.join(terms.values())}",
    ]
    for rated, cycles in zip(ranked, all_cycles, strict=True):
        mark = "*" if rated is ranked[0] else " "
        figures = f"{int(rated.score):>10,} {int(rated.size):>8,} {rated.schedule.tiles:>5}"
        addition = f"{sum(cycles):,} = {' + '.join(f'{term:,}' for term in cycles)}"
        warning = ", over the memory budget" if rated.overrun else ""
        lines.append(f"{mark}{figures}  {addition}: {describe(rated)}{warning}")
    return Choice(ranked[0].schedule, "\n".join(lines), sum(all_cycles[0]), not ranked[0].overrun)


def part_counts(size: int, pool: int) -> Ints:
    """The fewest parts that give each size of block, and also even counts, which let pairs of tiles share data."""
    fewest = np.unique(share_out([size], np.arange(1, min(size, pool) + 1)))
    return ints(np.unique(np.append(fewest, np.minimum(round_up(fewest, 2), size))))


def row_counts(sizes: Sequence[int], pool: int) -> Ints:
    """The same for the batch axes and the rows together, by axis and option."""
    fewest = ints(share_out(sizes, np.arange(1, min(math.prod(sizes), pool) + 1)))
    even = np.vstack([fewest[:-1], np.minimum(round_up(fewest[-1], 2), sizes[-1])])
    options = np.hstack([fewest, even])
    bounds = options.max(axis=1) + 1
    return ints(np.unravel_index(np.unique(np.ravel_multi_index(tuple(options), bounds)), bounds))


def grids_within(sizes: Sequence[int], pool: int) -> Ints:
    """Every combination of the `part_counts` of several axes that has at most `pool` boxes, by axis and grid."""
    grids = np.ones((0, 1), np.int64)
    for size in sizes:
        counts = part_counts(size, pool)
        grid, count = np.nonzero(grids.prod(axis=0)[:, None] * counts <= pool)
        grids = np.vstack([grids[:, grid], counts[count]])
    return grids
