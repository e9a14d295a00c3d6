"""Mistakes are reported at the user's line."""

import importlib.util

import numpy as np
import pytest

import ipuflow as ipu
from ipuflow import lang

HEAD = """import numpy as np
import ipuflow as ipu
from ipuflow import lang
BIG = np.zeros(5000)
def again(x): return again(x)
def faulty(x): return x.real  # in a helper
@ipu.kernel
def k(out: lang.Out[lang.float32], half: lang.Out[lang.float16], x: lang.In[lang.float32], n: lang.int32):
    '''Lines are counted past this.'''

"""
# Each is the kernel's body, whose last line is at fault unless another is marked, and part of the message.
MISTAKES = {
    "out[0] = [1, 2]": "no lists",
    "out[0] = sum(x[i] for i in range(n))": "no generators",
    "print(x)": "cannot be printed whole",
    'print(f"{n:.2q}")': "no format",
    "input()": "cannot call input",
    "out[0] = np.dot(x, x)": "cannot call np.dot",
    "out[0] = BIG[n]": "pass an array",
    "out[0] = missing": '"missing" is not defined',
    "out[0] = sqrt(x[0])": "write lang.sqrt",
    "out[0] = lang.sqr(x[0])": "did you mean sqrt?",
    "out[0] = lang.tan(x[0])": "write lang.sin(x) / lang.cos(x)",
    "out[0] = round(x[0])": "write lang.rint(x)",
    "out[0] = lang.sinh(x[0])": 'has no "sinh"; docs/reference/kernels.md lists',
    "out[0] = lang.sine(1)": 'no "sine"',
    "out[0] = lang.exp(1, 2)": "exp: too many",
    "out[0] = len(x)": "has no length",
    "out[0] = x.shape[0]": "pass its length",
    "out[0] = x[1, 2]": "one index",
    "out[0] = x[x[0]]": "must be an integer",
    "out[0] = x": "a number is needed",
    "out[0] = x[0] & 1": "bit operations need integers",
    "out[0] = 1 // 0": "no value",
    "out[0] = n + 2**40": "does not fit",
    "out[0] = 10**400": "too large",
    "out[0] = lang.f32v2(1)": "another number of lanes",
    "out[0] = lang.f32v2(1)[2]": "below 2",
    "out[0] = sum(lang.f32v2(1) + lang.f16v4(1))": "different numbers of lanes",
    "out[0] = (x + 1).view(lang.f32v2)[0][0]": "multiple of 8",
    "out[0] = lang.bitcast(x[0], lang.f16v4)[0]": "4 bytes",
    "out[0] = x[-1]": "count from its end",
    "z = x[2:4]\nout[0] = z[-1]": "count from its end",
    "last = -1\nout[0] = x.view(lang.int32)[last]": "count from its end",
    "out[0] = lang.local(lang.float32, 4)[1 - 2]": "count from its end",
    "out[-1] += 1": "count from its end",
    "out[0] = x[-2:][0]": "count from its end",
    "out += 1": "assign to out[i]",
    "half[0] = 1\nout = x[0]": "assign to out[i]",
    "out[0] = (1, 2)[n]": "as an In array",
    "out[:] = 0": "one element",
    "x[0] = 1": "declared In",
    "lang.local(lang.float32, 100)": "256 bytes",
    "assert n": "no assert",
    "raise ValueError('no')": "no raise",
    "try: pass  # here\nfinally: pass": "no try",
    "for v in x: pass": "goes over range",
    "for i in range(0, 9, n): pass": "constant integer",
    "for i in lang.unrolled(5000): pass": "1,024",
    "for i in range(n): pass  # here\nelse: pass": "no else",
    "if lang.f32v2(x[0]) > 0: out[0] = 1": "use where, any or all",
    "if n: v = x[n]\nout[0] = v": "not set on every path",
    "v = 1\nif n: v = x\nout[0] = v": "one type on every path",
    "for i in lang.parallel(n):\n    for j in lang.parallel(n): pass": "do not nest",
    "for i in lang.parallel(n):  # here\n    if x[i]: break": "cannot be left",
    "for i in lang.parallel(n):\n    lang.barrier()": "inside a parallel loop",
    "if lang.worker() == 0:\n    lang.barrier()": "all six workers must reach",
    "s = 0.0\nfor i in lang.parallel(n): s += x[i]\nout[0] = s": "all_sum",
    "out[0] += lang.all_sum(1)": "both read and write",
    "for i in lang.parallel(n): out[0] += x[i]": "all_sum",
    "for i in lang.parallel(1, n): out[i] += out[i - 1]": "another pass writes",
    "out[0] = n < 2**31": "outside the range of int32",
    "half[lang.worker()] = 1": "halves of one word",
    "if lang.worker() == 1: half[1] = 1  # here\nif lang.worker() == 0: half[0] = 1": "halves of one word",
    "lang.asm('f32ad {0}, {1}, {1}', x[0], returns=lang.float32)": "did you mean f32add",
    "lang.asm('add {0}, {1}, {1}', x[0], returns=lang.int32)": "must be an $m register",
    "lang.asm('zero $a0')": "the compiler owns $a0",
    "lang.asm('brz {0}, 0', n)": "no branches",
    "lang.asm('nop', returns=lang.int32)": "no instruction writes",
    "lang.asm('popc {0}, {3}', returns=lang.int32)": "there is no {3}",
    "out[0] = again(n)": "use a loop",
    "out[0] = faulty(n)": 'no "real"',
}


def compiled(path):
    spec = importlib.util.spec_from_file_location("mine", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.k.assembly


@pytest.mark.parametrize("body", MISTAKES)
def test_a_mistake_names_its_line(body, tmp_path):
    text = HEAD + "".join(f"    {line}\n" for line in body.split("\n"))
    lines = text.splitlines()
    mark = "def again" if "again" in body else "# in a helper" if "faulty" in body else "# here"
    line = next((number for number, each in enumerate(lines, 1) if mark in each), len(lines))
    (tmp_path / "mine.py").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    with pytest.raises(ipu.Error) as caught:
        compiled(tmp_path / "mine.py")
    assert f"mine.py:{line}: " in str(caught.value)
    assert MISTAKES[body] in str(caught.value)
    assert lines[line - 1].strip() in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def k(x): pass", '<k>:1: "x" needs the type'),
        ("def k(x: f32v2): pass", "needs the type"),
        ("def k(x: In[f16v4, 4]): pass", "alignment"),
        (f"def k({', '.join(f'a{n}: int' for n in range(33))}): pass", "at most 32"),
        ("def k(n: int): return n", "returns nothing"),
        ("def k(n: int):\n while True: pass", "no way out"),
        ("def k(n: int:", "<kernel>:1: "),
        ("import os\nos.remove('x')\ndef k(): pass", "<k>:2: only constants and functions"),
        ("def k(x: Out[int]): x[0] = " + "x[1] + " * 2000 + "1", "nested too deeply"),
        ("def k(x: Out[int]):\n for i in unrolled(999):\n  for j in unrolled(999): x[j] += x[i]", "unroll less"),
        ("def k(n: int):\n for i in unrolled(999):\n  for j in unrolled(999): pass", "250,000 statements"),
        ("add $m0, $m0, 1", "<kernel>:1: "),
    ],
    ids=lambda each: each[:30],
)
def test_bad_source_text(text, message):
    with pytest.raises(ipu.Error) as caught:
        _ = ipu.kernel(text).assembly
    assert message in str(caught.value)


def test_bad_uses_of_a_good_kernel():
    @ipu.kernel
    def fill(out: lang.Out[lang.float32], n: lang.int32):
        for i in range(n):
            out[i] = 1

    tile, out = ipu.sim.Tile(), np.zeros(4, np.float32)
    attempts = {
        "cannot be called": lambda: fill([0.0], 1),
        "takes 2 arguments": lambda: fill.run(tile, out),
        "needs a tile": lambda: fill.run(out, 4),
        "astype": lambda: fill.run(tile, np.zeros(4), 4),
        "an integer from": lambda: fill.run(tile, out, 4.5),
        "multiple of 8": lambda: fill.run(tile, 0x90004, 4),
        "has room for": lambda: fill.run(tile, np.zeros(200_000, np.float32), 4),
        'index 4 is outside "out"': lambda: fill.run(tile, out, 5),
        "only in an @ipu.kernel": lambda: lang.exp(1),
        "needs the type": lambda: ipu.kernel.from_assembly("nop\n", "f", x=str),
    }
    for message, attempt in attempts.items():
        with pytest.raises(ipu.Error, match=f"test_mistakes.py:.*{message}"):
            attempt()
    with pytest.raises(ipu.Error, match='no routine "f"'):
        ipu.kernel.from_assembly("g: nop\n", "f").run(tile)
