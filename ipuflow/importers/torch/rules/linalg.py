"""`torch.linalg`, as far as `ipu.ops.linalg` has it."""

from ipuflow.graph.tensor import Tensor
from ipuflow.importers.common.refusals import require
from ipuflow.importers.torch.rules.definition import Rules, Site
from ipuflow.ops import linalg

RULES = Rules()


@RULES.define("linalg_cholesky cholesky")
def _cholesky(site: Site, a: Tensor, upper: bool = False) -> Tensor:
    return linalg.cholesky(a.mT).mT if upper else linalg.cholesky(a)


@RULES.define("cholesky_solve")
def _cholesky_solve(site: Site, b: Tensor, factor: Tensor, upper: bool = False) -> Tensor:
    lower = factor.mT if upper else factor
    return linalg.solve_triangular(lower.mT, linalg.solve_triangular(lower, b, lower=True))


@RULES.define("linalg_solve_triangular")
def _solve_triangular(
    site: Site, a: Tensor, b: Tensor, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    if left:
        return linalg.solve_triangular(a, b, not upper, unit_diagonal=unitriangular)
    return linalg.solve_triangular(a.mT, b.mT, upper, unit_diagonal=unitriangular).mT


@RULES.define("linalg_solve")
def _solve(site: Site, a: Tensor, b: Tensor, left: bool = True) -> Tensor:
    if not left:
        return linalg.solve(a.mT, b.mT).mT
    is_batch_of_vectors = b.shape == a.shape[:-1]
    return linalg.solve(a, b[..., None] if is_batch_of_vectors else b)


@RULES.define("linalg_qr")
def _qr(site: Site, a: Tensor, mode: str = "reduced") -> list[Tensor]:
    require(mode != "complete" or a.shape[-2] <= a.shape[-1], 'only the reduced form is supported; use mode="reduced"')
    return list(linalg.qr(a))


@RULES.define("linalg_eigh")
def _eigh(site: Site, a: Tensor, triangle: str = "L") -> list[Tensor]:
    return list(linalg.eigh(a if triangle.upper() == "L" else a.mT))


@RULES.define("linalg_eigvalsh")
def _eigenvalues(site: Site, a: Tensor, triangle: str = "L") -> Tensor:
    values, _ = _eigh(site, a, triangle)
    return values
