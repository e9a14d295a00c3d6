"""Causal attention in bands of queries, against its definition in float64."""

import pytest
from attention_cases import attend
from helpers import normal


def test_causal_attention_skips_most_of_the_keys_that_it_hides(rng):
    q, k, v = normal(rng, (3, 1, 1536, 32))
    causal, full = (attend(q, k, v, 96, causal=causal).cycles for causal in (True, False))
    assert causal < 0.76 * full


@pytest.mark.parametrize(
    ("queries", "keys", "mask_rows"),
    [
        (333, 333, 333),
        pytest.param(600, 500, 1, marks=pytest.mark.slow),
        pytest.param(250, 700, 1, marks=pytest.mark.slow),
    ],
)
def test_bands_take_masks_shared_heads_and_ragged_sizes(rng, queries, keys, mask_rows):
    q, (k, v) = normal(rng, (4, queries, 24)), normal(rng, (2, 2, keys, 24))
    result = attend(q, k, v, 11, mask=normal(rng, (mask_rows, keys)) > -1, causal=True, prepare=lambda x: x + 0.0)
    assert "join the bands" in set(result.profile.steps.cause)
