"""Attention's definition in float64, and a run on the simulated card that is compared with it."""

import numpy as np
from helpers import relative_rms, run_on_chip
from scipy.special import softmax

import ipuflow as ipu

# The RMS errors that the manual promises.
TOLERANCE = {("float32", "float32"): 1e-5, ("float16", "float32"): 2e-3, ("float16", "float16"): 1e-2}


def expected(q, k, v, causal=False, scale=None, mask=None):
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    if q.ndim > 2 and k.ndim > 2 and q.shape[-3] > k.shape[-3]:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], axis=-3) for x in (k, v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        scores = scores + (np.where(mask, 0, -np.inf) if mask.dtype == bool else mask)
    if causal:
        scores = scores + np.where(np.tri(*scores.shape[-2:]), 0, -np.inf)
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(softmax(scores, axis=-1)) @ v


def attend(q, k, v, tiles, partials="float32", mask=None, prepare=lambda x: x, **how):
    def function(q, k, v, mask=None):
        return ipu.ops.attention(*map(prepare, (q, k, v)), partials=partials, mask=mask, **how)

    result = run_on_chip(function, {"q": q, "k": k, "v": v} | ({} if mask is None else {"mask": mask}), tiles=tiles)
    wanted = expected(q, k, v, mask=mask, **how)
    assert (result.outputs["result"].shape, result.outputs["result"].dtype) == (wanted.shape, q.dtype)
    assert relative_rms(result.outputs["result"], wanted) <= TOLERANCE[q.dtype.name, partials]
    assert result.check.passed
    return result
