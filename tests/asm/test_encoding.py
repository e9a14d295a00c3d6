import json

import pytest
import vectors
from hypothesis import given
from hypothesis import strategies as st

from ipuflow.asm import AsmError, decode, encode
from ipuflow.asm.assembler import assemble
from ipuflow.target.isa.forms import BUNDLED, all_forms, form_of


def test_every_known_case_encodes_to_its_words_and_back():
    cases = json.loads(vectors.outside("asm-cases.json").read_text())
    assert len(cases) > 1000
    for case in cases:
        assert encode(case["asm"], case["mode"]) == case["words"], case["asm"]
        assert encode(decode(case["words"], case["mode"]), case["mode"]) == case["words"], case["asm"]


def test_every_known_mistake_is_refused_with_its_line():
    for case in json.loads(vectors.outside("asm-rejects.json").read_text()):
        with pytest.raises(AsmError, match=r"^wrong\.S:\d+: "):
            assemble(f".{case['mode']}\n{case['asm']}", "wrong.S")


@pytest.mark.parametrize(
    ("text", "mode", "words"),
    [
        ("and $m0, $m8, 1", "supervisor", [0x42808001]),
        ("nop", "worker", [0x19E00000]),
        ("br $m10", "supervisor", [0x43A00000]),
        ("put 0xa6, $m8", "supervisor", [0x438080A6]),
        ("st32 $m0, $m1, $m15, 0", "supervisor", [0x4F10F000]),
    ],
)
def test_words_that_were_seen_on_hardware(text, mode, words):
    assert encode(text, mode) == words


def test_no_two_forms_overlap():
    forms = all_forms()
    assert len(forms) == 368
    for index, one in enumerate(forms):
        assert all((one.match ^ other.match) & one.mask & other.mask for other in forms[:index]), one


@st.composite
def words_of(draw, forms):
    form = draw(st.sampled_from(forms))
    return form.encode(*(each.values[draw(st.integers(0, len(each.values) - 1))] for each in form.operands))


@pytest.mark.parametrize("mode", ["worker", "supervisor"])
@given(st.data())
def test_words_and_text_round_trip(mode, data):
    words = data.draw(st.lists(words_of([each for each in all_forms() if each.runs_in(mode)]), min_size=1, max_size=30))
    assert encode(decode(words, mode), mode) == words


@given(st.integers(0, 2**32 - 1))
def test_any_word_is_decoded_or_refused(word):
    form = form_of(word)
    if form and form.runs_in("worker") and not word & BUNDLED:
        assert encode(decode([word], "worker"), "worker") == [word]
    else:
        with pytest.raises(AsmError):
            decode([word], "worker")
