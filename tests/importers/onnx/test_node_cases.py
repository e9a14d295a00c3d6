"""ONNX's own backend node tests."""

import re
from collections import Counter

import onnx
import pytest
from helpers import ROOT
from onnx_models import with_numpy
from onnx_node_cases import cases, outcome

from ipuflow.importers.onnx.rules import ATTENTION, MATMUL_N_BITS, RULES

PAGE = (ROOT / "docs/reference/onnx.md").read_text()
TESTED_ELSEWHERE = "Bernoulli|Erfc|Random|^Sequence|(From|To)Sequence"  # ONNX has no case of these that can be compared
SAMPLE = {
    "conv": "test_conv_with_strides_and_asymmetric_padding",
    "div": "test_div_example",
    "gather": "test_gather_negative_indices",
    "layernormalization": "test_layer_normalization_3d_axis1_epsilon",
}


@pytest.mark.parametrize("module", SAMPLE)
def test_a_sample(module, tmp_path):
    assert outcome(cases([module])[SAMPLE[module]], tmp_path) == "passed"


def operators_under(heading):
    section = PAGE.partition(f"## {heading}\n")[2].partition("\n#")[0]
    return " ".join(re.findall(r"^\|.*\| `([\w ]+)` \|$", section, re.MULTILINE)).split()


def is_the_manuals_version():
    return onnx.__version__.startswith(re.search(r"Cases in onnx (\d+\.\d+)", PAGE)[1] + ".")


@pytest.mark.slow
@pytest.mark.parametrize("expanded", [False, True], ids=["plain", "expanded"])
def test_as_many_pass_as_the_manual_says_and_the_rest_are_refused_for_a_stated_limit(expanded, tmp_path):
    rows = re.findall(r"^\| ([\d,]+) \| ([\d,]+) \| ([\w ]+)", PAGE, re.MULTILINE)
    counts = {name.strip().lower(): of_expanded if expanded else of_plain for of_plain, of_expanded, name in rows}
    promised = Counter({name: int(count.replace(",", "")) for name, count in counts.items()})
    chosen = [case for name, case in cases().items() if ("_expanded" in name) == expanded]
    outcomes = [outcome(case, tmp_path, with_numpy) for case in chosen]
    if not is_the_manuals_version():  # it has other cases, so only the share can be held, and loosely
        assert outcomes.count("passed") / len(chosen) >= 0.9 * promised["passed"] / promised.total()
        return
    assert Counter(map(str.lower, outcomes)) == promised
    if not expanded:
        tried = [(case.model.graph.node, result) for case, result in zip(chosen, outcomes, strict=True)]
        working = {node.op_type for (node, *_), result in tried if result in ("passed", "within rounding")}
        elsewhere = {operator for operator in operators_under("Operators") if re.search(TESTED_ELSEWHERE, operator)}
        assert {operator for operator in working if onnx.defs.has(operator)} | elsewhere == {
            *operators_under("Operators")
        }


def test_the_manual_lists_each_operator_as_imported_or_as_left_out():
    imported, left_out = operators_under("Operators"), operators_under("What is left out")
    assert set(RULES) - {ATTENTION, MATMUL_N_BITS} <= set(imported)
    assert f"{len(imported) - 1} of ONNX's {len(imported) - 1 + len(left_out)} operators" in PAGE  # Erfc is not ONNX's
    if is_the_manuals_version():
        defined = {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}
        assert sorted(imported + left_out) == sorted({*defined, "Erfc"})


@pytest.mark.slow
def test_the_first_case_of_each_operator_that_passes_with_numpy_passes_as_tile_code(tmp_path):
    waiting = {operator for operator in operators_under("Operators") if not re.search(TESTED_ELSEWHERE, operator)}
    for name, case in cases().items():
        operator = case.model.graph.node[0].op_type
        if "_expanded" not in name and operator in waiting and outcome(case, tmp_path, with_numpy) == "passed":
            assert outcome(case, tmp_path) == "passed", name
            waiting.remove(operator)
    assert waiting <= {"STFT"}  # which passes only within rounding
