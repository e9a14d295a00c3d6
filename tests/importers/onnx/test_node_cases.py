"""ONNX's own backend node tests, as tile code."""

import re

import onnx
import pytest
from helpers import ROOT
from onnx_models import with_numpy
from onnx_node_cases import CLAIMED, LIMITS, cases, on_the_chip, outcome

SAMPLE = {
    "conv": "test_conv_with_strides_and_asymmetric_padding",
    "div": "test_div_example",
    "gather": "test_gather_negative_indices",
    "layernormalization": "test_layer_normalization_3d_axis1_epsilon",
}


@pytest.mark.parametrize("module", SAMPLE)
def test_a_sample(module, tmp_path):
    assert outcome(cases([module])[SAMPLE[module]], tmp_path) == "passed"


@pytest.mark.parametrize("run", [with_numpy, pytest.param(on_the_chip, marks=pytest.mark.slow)])
def test_as_many_pass_as_the_manual_says_and_the_rest_are_refused_for_a_stated_limit(run, tmp_path):
    page = (ROOT / "docs/models.md").read_text()
    total, version = re.search(r"Of the (\d+) in onnx (\d+\.\d+)", page).groups()
    promised = int(re.search(r"\| (\d+) \| Passed \|", page)[1])

    every_case = cases().values()
    passed = [case for case in every_case if outcome(case, tmp_path, run) == "passed"]
    operators = {case.model.graph.node[0].op_type for case in every_case}
    assert {case.model.graph.node[0].op_type for case in passed} == operators
    if onnx.__version__.startswith(f"{version}."):
        assert (len(every_case), sorted(operators)) == (int(total), CLAIMED)
        assert len(passed) >= promised
    else:  # it has other cases, so only the share can be held, and loosely
        assert len(passed) / len(every_case) >= 0.9 * promised / int(total)


def test_the_manual_lists_the_operators_and_the_limits():
    page = (ROOT / "docs/models.md").read_text()
    listed = re.findall(r"\b[A-Z]\w+", " ".join(re.findall(r"^\| \w[^|]* \| `(.*)` \|$", page, re.MULTILINE)))
    assert sorted(listed) == CLAIMED
    assert [limit for limit in LIMITS if limit.lower() not in page.lower()] == []
