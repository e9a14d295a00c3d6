"""PyTorch's own operator samples. docs/reference/pytorch.md gives the counts."""

import re

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("expecttest")  # which PyTorch's database imports

from torch_samples import batch_of, entries, samples_of

import ipuflow as ipu

SAMPLES = 2  # of each entry
BATCHES = 16
# The entries that are refused, for all their samples or for some.
REFUSED = {
    "other decompositions of matrices, and what needs them": r"""
        linalg\.(?!cross|diagonal|vecdot|multi_dot|vector_norm|vander|cholesky$|solve$|solve_triangular|qr|eigvalsh).*
        | cholesky_inverse | lu | lu_.* | svd | qr | geqrf | ormqr | pinverse | logdet | matrix_exp
        | triangular_solve | norm\.nuc""",
    "special functions": r"""
        special\.(?!ndtr$|xlog1py|entr).* | (polygamma|mvlgamma)\..* | igammac? | i0 | digamma | lgamma | erfinv""",
    "shapes or branches that depend on the data": r"""
        unique.* | nonzero | argwhere | masked_select | bincount | repeat_interleave | combinations | corrcoef | cov
        | narrow | tensor_split | nn\.functional\.(ctc_loss|one_hot|gaussian_nll_loss)""",
    "others": r"""
        sparse\..* | to_sparse | hist.* | _segment_reduce.* | hash_tensor | frexp | nextafter | gcd | lcm | mode
        | nanmedian | masked\.median | angle | logcumsumexp | nonzero_static | as_strided\.partial_views
        | _upsample_bilinear2d_aa | max_pool2d_with_indices_backward | nn\.functional\.embedding(_bag)?
        | nn\.functional\.linear_cross_entropy\.chunked.*""",
}


def refused(kind):
    return [name for name in entries() if re.fullmatch(REFUSED[kind], name, re.VERBOSE)]


def expected_to_pass():
    left_out = {name for kind in REFUSED for name in refused(kind)}
    return [name for name in entries() if name not in left_out]


@pytest.mark.slow
@pytest.mark.parametrize("number", range(BATCHES))
@pytest.mark.filterwarnings("ignore")
def test_on_simulated_tiles(number):
    names = expected_to_pass()[number::BATCHES]
    tiles = 64 if "grid_sampler_3d" in names else 4  # its samples are by far the largest
    batch = batch_of(names, SAMPLES)
    graph = ipu.from_torch(batch, (), batch.arguments())
    outputs = ipu.Pipeline(graph, batch.inputs(), tiles=tiles, profiling="off").run(check=False).outputs
    assert batch.mismatches(outputs) == []


@pytest.mark.slow
def test_the_published_counts():
    counts = [count for name in expected_to_pass() if (count := len(samples_of(name, SAMPLES)))]
    assert (len(counts), sum(counts)) == (495, 948)
    assert [len(refused(kind)) for kind in REFUSED] == [46, 46, 15, 26]
