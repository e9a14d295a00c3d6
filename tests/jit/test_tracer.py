import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

from ipuflow.jit import I64, U8, Array, Record, compiled, native, pointer_to, record


@record
class Tally(Record):
    total: I64
    small: U8


@native
def mix(a: int, b: int) -> int:
    return a // 7 + b % 5 if a < b <= 100 or not a & 1 else min(a, -b, 3) ^ abs(b) >> 2


@native
def walk(tally: Tally, values: Array[I64], count: int) -> int:
    for index in range(count - 1, -1, -1):
        if values[index] == 0:
            continue
        if values[index] > 900 and index:
            break
        tally.total += mix(values[index], index)
        tally.small = tally.total
        while values[index] > 10:
            values[index] >>= 1
    return tally.small


@given(st.lists(st.integers(-1000, 1000), max_size=20))
def test_compiled_code_does_what_the_same_python_does(numbers):
    results = []
    for function in (walk, compiled(walk)):
        tally, values = Tally(), np.array(numbers, np.int64)
        results.append((function(tally, pointer_to(values), len(values)), tally.total, values.tolist()))
    assert results[0] == results[1]


def branches_in_python(value):
    return 1 if value else 2


@native
def misuse(value: int) -> int:
    return branches_in_python(value)


def test_a_traced_value_has_no_truth():
    with pytest.raises(TypeError, match="no truth"):
        compiled(misuse)


@pytest.mark.slow
def test_kernels_give_the_same_results_on_a_cpu_with_no_half_conversions():
    command = [sys.executable, "-m", "pytest", "-q", "tests/sim/test_tile_programs.py", "tests/device"]
    result = subprocess.run(
        command, cwd=ROOT, env=os.environ | {"IPUFLOW_GENERIC_CPU": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
