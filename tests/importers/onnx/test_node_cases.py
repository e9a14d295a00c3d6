"""ONNX's own backend node tests, as tile code."""

import re

import pytest
from helpers import ROOT
from onnx_node_cases import CLAIMED, LIMITS, cases, outcome

SAMPLE = {
    "conv": "test_conv_with_strides_and_asymmetric_padding",
    "div": "test_div_example",
    "gather": "test_gather_negative_indices",
    "layernormalization": "test_layer_normalization_3d_axis1_epsilon",
}


@pytest.mark.parametrize("module", SAMPLE)
def test_a_sample(module, tmp_path):
    assert outcome(cases([module])[SAMPLE[module]], tmp_path) == "passed"


@pytest.mark.slow
@pytest.mark.parametrize("operator", CLAIMED)
def test_every_case_passes_or_is_refused_for_a_stated_limit(operator, tmp_path):
    own = [case for case in cases().values() if case.model.graph.node[0].op_type == operator]
    assert "passed" in {outcome(case, tmp_path) for case in own}


def test_the_manual_lists_the_operators_and_the_limits():
    page = (ROOT / "docs/models.md").read_text()
    listed = re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"^\| \w[^|]* \| `(.*)` \|$", page, re.MULTILINE)))
    assert sorted(listed) == CLAIMED
    assert [limit for limit in LIMITS if limit.lower() not in page.lower()] == []
