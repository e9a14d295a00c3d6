"""The plan for attention with very few queries, as when a language model makes one token.

The tiles share out the keys, so a cache can stay where it lies, with the lines of its keys and of its values both along
their width. Scores are dot products. Each line of the result is then merged on a tile of its own, if there are enough.
"""

import math
from dataclasses import dataclass

import numpy as np

from ipuflow.base.arrays import ceil_div, round_up
from ipuflow.compiler.plan.buffers import WORD, line_bytes
from ipuflow.compiler.plan.spread import share_out
from ipuflow.compiler.products.planner import costs
from ipuflow.compiler.products.planner.schedule import Count, SoftmaxOptions, looped_axes
from ipuflow.compiler.products.planner.slices import sliced
from ipuflow.target import chip
from ipuflow.target.layout import LINE, Cuts, Layout, grid_shape

MOST_QUERIES = 8  # that read one head of keys. With more, the matrix unit is quicker
RECORD_WORDS = LINE + 2  # a line of a tile's sums, its row's greatest score, and the total of its weights


@dataclass(frozen=True)
class FewQueries:
    """The shapes of q, k and v, all at the rank of q."""

    q: tuple[int, ...]
    k: tuple[int, ...]
    v: tuple[int, ...]
    dtype: str

    @property
    def heads(self) -> tuple[int, ...]:
        """The leading axes, up to the last along which the keys differ."""
        return self.k[: looped_axes(self.k[:-2])]

    @property
    def queries(self) -> int:
        """For each head of keys."""
        return math.prod(self.q[len(self.heads) : -1])

    @property
    def key_strips(self) -> int:
        return ceil_div(self.k[-2], LINE)

    @property
    def is_suited(self) -> bool:
        has_own_keys = self.k[:-2] == self.v[:-2] and self.q[: len(self.heads)] == self.heads
        return has_own_keys and self.queries <= MOST_QUERIES

    def cycles(self, heads: Count, queries: Count, strips: Count, parts: Count) -> Count:
        """If a tile has so many heads, queries of each, and strips of keys, and `parts` tiles share those queries."""
        rows = heads * queries
        value_strips = ceil_div(self.v[-1], LINE)
        scoring = heads * costs.VECTOR_KERNELS[self.dtype].cycles(queries, ceil_div(self.q[-1], LINE), strips)
        weighing = 550 + (100 + 150 * rows) * strips
        per_strip = 3 * LINE if self.dtype == "float16" else 12 * LINE
        mixing = round_up(2 * rows * value_strips, chip.WORKERS) * (per_strip * strips + 14)
        records = ceil_div(rows * value_strips, parts)  # that a tile merges
        words = RECORD_WORDS * records * parts
        exchange = np.where(parts > 1, costs.EMPTY_PHASE + costs.exchange_cycles(0, words, parts), 0)
        return 3 * costs.STEP + scoring + weighing + mixing + exchange + self.merging_cycles(records, parts)

    @staticmethod
    def merging_cycles(records: Count, parts: Count) -> Count:
        return 450 + records * (150 + 30 * parts)

    def best_keys(self, tiles: int, most_lines: float, may_copy: bool) -> Layout:
        """The quickest layout of the keys among those whose shards are no larger, or else the one with the smallest.

        With `may_copy`, each query may have a copy of its keys to itself.
        """
        counts = np.unique(share_out([self.key_strips], np.arange(1, min(self.key_strips, tiles) + 1)))
        parts, copies = (grid.ravel() for grid in np.meshgrid(counts, [1, self.queries] if may_copy else [1]))
        is_possible = parts * copies <= tiles
        parts, copies = parts[is_possible], copies[is_possible]
        batch = self.k[:-2]
        head_parts = share_out(batch, tiles // (parts * copies))
        heads = math.prod(map(ceil_div, batch, head_parts))
        strips = ceil_div(self.key_strips, parts)
        excess = np.maximum(0, heads * strips * LINE * ceil_div(self.k[-1], LINE) - most_lines)
        used = parts * copies * math.prod(head_parts)
        score = self.cycles(heads, self.queries // copies, strips, parts) + costs.TILE_PRICE * used
        best = np.lexsort((score, excess))[0]

        cuts = [Cuts.whole(size).split(int(counts[best])) for size, counts in zip(batch, head_parts, strict=True)]
        cuts.append(Cuts.whole(self.key_strips).split(int(parts[best])).in_elements(self.k[-2]))
        grid = np.arange(used[best]).reshape(*grid_shape(cuts), -1)
        return Layout.over(grid, self.k, -1, [*enumerate(cuts), None])


def can_hold_keys(layout: Layout) -> bool:
    """Whether each tile has whole keys, in whole strips."""
    *_, keys, width = layout.cuts
    has_strips = bool((keys.starts % LINE == 0).all()) and keys.block % LINE == 0
    has_no_empty_box = all(cuts.sizes.all() for cuts in layout.cuts)
    return layout.minor == -1 and len(width.starts) == 1 and has_strips and has_no_empty_box


@dataclass(frozen=True)
class SharedKeys:
    """The work of attention whose scores are made in the layout `scores`. Every other layout follows from that."""

    problem: FewQueries
    scores: Layout
    softmax: SoftmaxOptions
    tiles: int

    @staticmethod
    def on(keys: Layout, problem: FewQueries, softmax: SoftmaxOptions, tiles: int) -> "SharedKeys":
        """Where the keys lie. Their copies share out the queries."""
        heads = len(problem.heads)
        sizes = problem.q[heads:-1]
        counts = [int(count) for count in share_out(sizes, keys.copies)]
        by_key = keys.cuts[-2]
        cuts = (
            *keys.cuts[:heads],
            *(Cuts.whole(size).split(count) for size, count in zip(sizes, counts, strict=True)),
            Cuts(by_key.starts // LINE, ceil_div(by_key.stops, LINE), by_key.block // LINE),
        )
        grid = keys.tiles[..., : math.prod(counts)].reshape(*grid_shape(keys.cuts[:heads]), len(by_key.starts), *counts)
        scores = Layout((*problem.q[:-1], problem.k[-2]), -1, cuts, np.moveaxis(grid, heads, -1)[..., None])
        return SharedKeys(problem, scores, softmax, tiles)

    def __str__(self) -> str:
        return f"attention by dot products, with the keys in {self.parts} parts"

    @property
    def parts(self) -> int:
        return len(self.scores.cuts[-1].starts)

    @property
    def heads_on_a_tile(self) -> int:
        return math.prod(self.scores.block[: len(self.problem.heads)])

    @property
    def queries_on_a_tile(self) -> int:
        """Of each of its heads."""
        return math.prod(self.scores.block[len(self.problem.heads) : -1])

    @property
    def cycles(self) -> int:
        return int(self.problem.cycles(self.heads_on_a_tile, self.queries_on_a_tile, self.scores.block[-1], self.parts))

    @property
    def bytes_on_a_tile(self) -> int:
        """Of its operands and its work. The scores are counted thrice, for the weights and for a mask."""
        operands = (self.queries.lines + self.keys.lines + self.values.lines) * line_bytes(self.problem.dtype)
        records = self.sums.lines + self.result.lines * (self.parts + 1)
        return operands + 3 * self.scores.lines * line_bytes("float32") + records * RECORD_WORDS * WORD

    def _by_query(self, width: int) -> Layout:
        """The tiles that share a query each have a copy."""
        scores = self.scores
        return Layout.over(scores.tiles, (*scores.shape[:-1], width), -1, [*enumerate(scores.cuts[:-1]), None])

    def _by_key(self, shape: tuple[int, ...]) -> Layout:
        scores = self.scores
        heads = list(enumerate(scores.cuts[: len(self.problem.heads)]))
        broadcast = [None] * (len(shape) - 2 - len(heads))
        keys = len(shape) - 1, scores.cuts[-1].in_elements(shape[-2])
        return Layout.over(scores.tiles, shape, -1, [*heads, *broadcast, keys, None])

    @property
    def queries(self) -> Layout:
        return self._by_query(self.problem.q[-1])

    @property
    def keys(self) -> Layout:
        return self._by_key(self.problem.k)

    @property
    def values(self) -> Layout:
        return self._by_key(self.problem.v)

    @property
    def sums(self) -> Layout:
        """Each copy is a part."""
        return self._by_query(self.problem.v[-1])

    @property
    def result(self) -> Layout:
        sums = self.sums
        if self.parts == 1:
            return sums
        across = int(share_out([sums.block[-1]], self.parts)[0])
        return sliced(sums, across, self.parts // across, range(self.tiles))
