"""The product of a constant sparse matrix and a dense one.

Each tile gets some rows, as tables, and one exchange brings it the entries of the dense operand that those rows need.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ipuflow.base.arrays import AnyArray, Ints, bounds, ceil_div, expand, ints, round_up
from ipuflow.graph.tensor import Tensor
from ipuflow.ir.primitives.library import SparseMatrix
from ipuflow.ops.movement import select
from ipuflow.passes.library.calls import kernel
from ipuflow.passes.library.layouts import padded
from ipuflow.target.layout import LINE

_ROW_WORK = 4  # starting a row takes as long as this many of its entries
_LEAST_WORK = 256  # in entries, that makes it worth using another tile
_MESSAGE_WORDS = 2  # what a message costs, besides its own words

_MULTIPLY = kernel(
    "sparse_rows",
    """
    def row_times(x, starts, columns, values, row, total):
        for entry in range(starts[row], starts[row + 1]):
            total += values[entry] * x[columns[entry]]
        return total

    def kernel(y: Out[float32], x: In[float32], starts: In[int32], columns: In[int32], values: In[float32]):
        for row in range(worker(), ROWS, WORKERS):
            if WIDTH == 1:
                y[row] = row_times(x, starts, columns, values, row, 0.0)
            else:
                for pair in range(WIDTH // 2):
                    total = row_times(x.view(f32v2) + pair, starts, columns, values, row, f32v2(0.0))
                    y.view(f32v2)[row * (WIDTH // 2) + pair] = total
    """,
)


def sparse_matmul(options: SparseMatrix, x: Tensor, tiles: int) -> Tensor:
    matrix = options.for_scipy()
    return _product(matrix, x.reshape(len(x), -1), tiles).reshape(matrix.shape[0], *x.shape[1:])


def _product(matrix: Any, x: Tensor, tiles: int) -> Tensor:
    """The tiles form a grid, in which each has a part of the matrix's rows and a strip of x's columns."""
    height = matrix.shape[0]
    width = _strip_width(matrix, x.shape[1], tiles)
    strips = ceil_div(x.shape[1], width)
    work = np.diff(matrix.indptr) + _ROW_WORK
    parts = int(min(tiles // strips, ceil_div(work.sum() * width, _LEAST_WORK)))
    longest = max(_LEAST_WORK, int(work.sum()) // parts // 2)
    if work.max() > 2 * longest:
        pieces, adding_up = _with_rows_cut(matrix, longest)
        return _product(adding_up, _product(pieces, x, tiles), tiles)

    parts = min(parts, height)
    choices = [_in_order(work, parts), _by_bisection(matrix, work, parts)]
    owners = min(choices, key=lambda owners: _exchange_words(matrix, owners, width))
    order = np.argsort(owners, kind="stable")
    rows = matrix[order]
    _, slots = expand(ints(np.bincount(owners, minlength=parts)))
    most_rows = int(slots.max()) + 1
    entry_owners = np.repeat(owners[order], np.diff(rows.indptr))
    needing, needed, columns = _needs(entry_owners, rows.indices, len(x))

    def on_every_strip(table: Any) -> Any:
        return np.repeat(table, strips, axis=0)

    lengths = _as_table(owners[order], np.diff(rows.indptr), parts)
    starts = np.pad(lengths.cumsum(axis=1), [(0, 0), (1, 0)])
    offsets = _as_table(entry_owners, columns * ceil_div(width, 2), parts)  # in pairs, unless x is a vector
    (y,) = _MULTIPLY.given(ROWS=most_rows, WIDTH=width)(
        parts * strips,
        (parts * strips, most_rows * width),
        _gathered(x, _as_table(needing, needed, parts, fill=len(x)), width),
        on_every_strip(starts),
        on_every_strip(offsets),
        on_every_strip(_as_table(entry_owners, rows.data, parts)),
        cycles=20 * width * (offsets.shape[1] + _ROW_WORK * most_rows),
        flops=2 * matrix.nnz * x.shape[1],
    )
    places = np.empty(height, np.int64)
    places[order] = owners[order] * most_rows + slots
    y = y.reshape(parts, strips, most_rows, width).transpose(0, 2, 1, 3).reshape(parts * most_rows, -1)
    if width == 1:
        return select(y.reshape(-1), 0, places).reshape(-1, 1)
    return select(y, 0, places)[:, : x.shape[1]]


def _as_table(owners: Ints, entries: AnyArray, count: int, fill: int = 0) -> AnyArray:
    """A row for each of `count` owners, with its entries and then `fill`. The owners are in ascending order."""
    sizes = np.bincount(owners, minlength=count)
    table = np.full((count, max(1, sizes.max())), fill, entries.dtype)
    table[np.arange(table.shape[1]) < sizes[:, None]] = entries
    return table


def _gathered(x: Tensor, needed: Ints, width: int) -> Tensor:
    """For each part and strip, those rows of x. The row past its end is zeros, which need no exchange."""
    parts, count = needed.shape
    if width == 1:
        return select(padded(x.reshape(-1), 0, len(x) + 1), 0, needed)
    rows = select(padded(padded(x, 1, round_up(x.shape[1], width)), 0, len(x) + 1), 0, needed)
    return rows.reshape(parts, count, -1, width).transpose(0, 2, 1, 3).reshape(-1, count * width)


def _strip_width(matrix: Any, columns: int, tiles: int) -> int:
    """Narrow strips need less of x on a tile, but more of the matrix. This takes the least of both together."""
    if columns <= LINE:
        return 1 if columns == 1 else round_up(columns, 2)

    def words(width: int) -> float:
        parts = min(tiles // ceil_div(columns, width), matrix.shape[0])
        entries = matrix.nnz / parts
        return float(2 * entries + width * (min(entries, matrix.shape[1]) + matrix.shape[0] / parts))

    return min(range(round_up(ceil_div(columns, tiles), LINE), columns + LINE, LINE), key=words)


def _with_rows_cut(matrix: Any, longest: int) -> tuple[Any, Any]:
    """A matrix whose rows are pieces of this one's, and the matrix that adds up each row's pieces."""
    counts = ints(ceil_div(np.diff(matrix.indptr), longest))
    row, piece = expand(counts)
    starts = np.append(matrix.indptr[row] + piece * longest, matrix.nnz)
    pieces = sparse.csr_array((matrix.data, matrix.indices, starts), (len(row), matrix.shape[1]))
    adding_up = sparse.csr_array((np.ones(len(row)), np.arange(len(row)), bounds(counts)), (len(counts), len(row)))
    return pieces, adding_up


def _needs(owners: Ints, columns: Ints, width: int) -> tuple[Ints, Ints, Ints]:
    """The distinct (owner, column) pairs of some entries, and the place of each entry's among its owner's."""
    pairs, numbers = np.unique(ints(owners) * width + columns, return_inverse=True)
    needing, needed = np.divmod(pairs, width)
    return needing, needed, numbers - np.searchsorted(needing, owners)


def _exchange_words(matrix: Any, owners: Ints, width: int) -> float:
    """What the busiest tile receives of x, and sends of the result, if both lie in their own order."""

    def busiest(tiles: Ints, positions: Ints) -> float:
        starts_message = np.diff(positions, prepend=-2) != 1
        return float(np.bincount(tiles, width + _MESSAGE_WORDS * starts_message).max(initial=0))

    needing, needed, _ = _needs(np.repeat(owners, np.diff(matrix.indptr)), matrix.indices, matrix.shape[1])
    order = np.argsort(owners, kind="stable")
    return busiest(needing, needed) + busiest(owners[order], order)


def _in_order(work: Ints, parts: int) -> Ints:
    """The part of each row, if they are cut as they come into parts of equal work."""
    return ints(bounds(ints(work))[:-1] * parts // work.sum())


def _by_bisection(matrix: Any, work: Ints, parts: int) -> Ints:
    """The part of each row, such that rows which share columns tend to share a part.

    Each set of rows is put in the order of a breadth-first search from one end, and cut in two. All the sets of a level
    are searched at once, as one graph that links each row to its own set's copy of its columns.
    """
    height, width = matrix.shape
    entry_rows = np.repeat(np.arange(height), np.diff(matrix.indptr))
    first = np.zeros(height, np.int64)  # of the parts that each row's set is to fill
    count = np.full(height, parts)
    while matrix.nnz and (count > 1).any():
        copies, links = np.unique(first[entry_rows] * width + matrix.indices, return_inverse=True)
        size = height + len(copies)
        graph = sparse.csr_array((np.ones(matrix.nnz, np.int8), (entry_rows, height + links)), (size, size))
        visited = reverse_cuthill_mckee(graph)
        order = visited[visited < height]
        order = order[np.argsort(first[order], kind="stable")]
        totals = np.bincount(first, work, parts)
        before = np.empty(height)
        before[order] = bounds(ints(work[order]))[:-1] - (np.cumsum(totals) - totals)[first[order]]
        half = ceil_div(count, 2)
        is_later = before * count >= totals[first] * half
        first = np.where(is_later, first + half, first)
        count = np.where(is_later, count - half, half)
    return first
