"""Saying, in the printed plan, why a product was shared out as it was."""

import math
from collections.abc import Sequence

from ipuflow.compiler.products.attention_search import AttentionGrid
from ipuflow.compiler.products.search import Grid


def explain_product(grids: Sequence[Grid], budget: int) -> str:
    def plan(grid: Grid) -> str:
        counts = {"rows": math.prod(grid.rows), "columns": grid.columns, "inner": grid.inner, "stages": grid.stages}
        return str(counts | {"swapped": grid.product.swapped})

    def remarks(grid: Grid) -> list[str]:
        names = ("b", "a") if grid.product.swapped else ("a", "b")
        staying = [name for name, source in zip(names, grid.sources, strict=True) if source.in_place]
        return [
            *[f"{' and '.join(sorted(staying))} in place"] * bool(staying),
            *["dot products"] * grid.kernel.is_vector,
            *[f"columns in {grid.passes} passes"] * (grid.passes > 1),
            *["to be transposed"] * (not grid.product.suits_reader),
        ]

    return _table(grids, budget, "gather + multiply + sum", [", ".join([plan(each), *remarks(each)]) for each in grids])


def explain_attention(grids: Sequence[AttentionGrid], budget: int) -> str:
    plans = [
        f"queries in {math.prod(grid.rows)} parts, keys in {grid.keys}, "
        + ("all scores at once" if grid.stages == 1 else f"online softmax in {grid.stages} stages")
        + f", queries in {grid.passes} passes" * (grid.passes > 1)
        for grid in grids
    ]
    return _table(grids, budget, "gather + multiply + softmax + merge", plans)


def _table(grids: Sequence[Grid | AttentionGrid], budget: int, terms: str, plans: list[str]) -> str:
    lines = [
        f"estimated {sum(grids[0].cycles):,} cycles, by the plan of least score within {budget:,} bytes a tile",
        f"{'score':>11} {'bytes':>8} {'tiles':>5}  cycles = {terms}",
    ]
    for rank, (grid, plan) in enumerate(zip(grids, plans, strict=True)):
        cycles = f"{sum(grid.cycles):,} = {' + '.join(f'{each:,}' for each in grid.cycles)}"
        mark, misfit = " " if rank else "*", ", over the memory budget" * (grid.overrun > 0)
        lines.append(f"{mark}{grid.score:>10,} {grid.size:>8,} {grid.tiles:>5}  {cycles}: {plan}{misfit}")
    return "\n".join(lines)
