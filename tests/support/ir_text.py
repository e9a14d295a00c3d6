"""For tests that give a pass a small graph as text."""

import re
import textwrap

from ipuflow.ir.nodes import Computation
from ipuflow.ir.parsing import from_text
from ipuflow.ir.verify import verify


def without_operations(computation):
    return re.sub(r"  @\S+", "", computation.text())


def assert_rewrites(run_pass, before, after):
    """The texts may name their nodes as they like. Operations are compared only if `after` has some."""
    result = run_pass(from_text(textwrap.dedent(before)))
    verify(result)
    show = Computation.text if "@" in after else without_operations
    assert show(result) == show(from_text(textwrap.dedent(after)))
