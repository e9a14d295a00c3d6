"""The verifier checks each node against its primitive's record, and against the rules of regions."""

import pytest

import ipuflow as ipu
from ipuflow.ir.parsing import from_text

START = """
entry(name='run')
  %x = input(name='x'): float32[4]
  %h = input(name='h'): float16[3, 4]
"""


@pytest.mark.parametrize(
    ("lines", "complaint"),
    [
        (["%y = exp(%x): float32[5]"], r"%3, exp, is malformed: its type is float32\[5\], where float32\[4\] follows"),
        (["%y = add(%x, %h): float32[3, 4]"], "operands of add differ in dtype"),
        (["%y = add(%x): float32[4]"], "add takes 2 operands"),
        (["%y = matmul(%h, %h): float16[3, 4]"], "the first has 4 columns and the second has 3 rows"),
        (["%y = matmul(%h): float16[3, 4]"], "does not take these inputs"),
        (["%y = slice(%x, axis=0, kept=range(2, 6)): float32[4]"], "outside its axis"),
        (["%y = sum(%h, axes=(0,)): float16[1, 4]"], "cannot reduce"),
        (["%y = read(%x): float32[4]"], "no variable"),
        (["%y = row(%h): float16[4]"], "its region is no repeat"),
        (["repeat(count=4)", "  %y = row(%h): float16[4]"], "fewer rows than its loop has passes"),
        (["repeat(count=2)", "  %y = exp(%x): float32[4]", "%z = exp(%y): float32[4]"], "a node of another region"),
        (["%y = exp(%x): float32[4]", "  %z = exp(%y): float32[4]"], "does not follow its region"),
        (["while()", "  %y = exp(%x): float32[4]"], "exactly one test"),
        (["%c = call(name='f'): {float32[4]}", "  return(%h)"], "its call has other results"),
        (["%w = parameter(name='w'): float32[4]"], "inside a region"),
    ],
)
def test_a_malformed_node_is_named(lines, complaint):
    from_text(START)
    with pytest.raises(ipu.Error, match=complaint):
        from_text(START + "".join(f"  {line}\n" for line in lines))
