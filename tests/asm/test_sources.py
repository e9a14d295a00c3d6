import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ipuflow.asm import AsmError, encode
from ipuflow.asm.assembler import assemble


def code(source, **includes):
    return assemble(source, "k.S", {f"{name}.h": text for name, text in includes.items()}).sections[0].data


def plain(*instructions):
    return b"".join(word.to_bytes(4, "little") for text in instructions for word in encode(text, "worker"))


def test_macros_repeats_and_conditions():
    source = """
    .macro BUMP register, by=1
        .if \\by > 1
            add $\\register, $\\register, \\by
        .else
            nop
        .endif
    .endm
    .rept 2 ; BUMP m1 (1 + 2) ; .endr
    .irp r, m2, m3
        BUMP \\r
    .endr
    BUMP by=5, register=m4
    """
    assert code(source) == plain(*["add $m1, $m1, 3"] * 2, "nop", "nop", "add $m4, $m4, 5")


def test_the_preprocessor():
    source = """
    #include "names.h"
    #include "names.h"
    #if defined(__IPU__) && TWICE(3) == 6 | 0
    setzi $pointer, TWICE(JOIN(1, 0)) /* a comment
    over two lines */
    #else
    #error no
    #endif
    """
    names = "#pragma once\n#define pointer m3\n#define TWICE(x) (2 * \\\n (x))\n#define JOIN(a, b) a ## b\nnop\n"
    assert code(source, names=names) == plain("nop", "setzi $m3, 20")


def test_a_number_is_a_word_address_and_a_label_is_relocated():
    obj = assemble(
        "1: bri 0x13000\nbri 1b\ncall $lr, elsewhere + 8\nrpt 3, (3f - 2f) / 8 - 1\n.align 8\n2: {nop; fnop}\n3:"
    )
    (text,) = obj.sections
    assert text.data[:4] == plain("bri 0x13000")
    assert text.data[12:16] == plain("rpt 3, 0")
    assert [(each.offset, each.type, obj.symbols[each.symbol].name, each.addend) for each in text.relocations] == [
        (4, 8, "", 0),
        (8, 8, "elsewhere", 8),
    ]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(newline):
    source = "\ufeff#define N \\\n 3\nentry:\tadd\t$m0,\t$m0, N // é\n\n  nop"
    assert code(source.replace("\n", newline)) == plain("add $m0, $m0, 3", "nop")


def test_an_error_shows_its_line_a_caret_and_the_macros_that_led_there():
    with pytest.raises(AsmError) as caught:
        code("/* one\ntwo */\n.macro SET value\n  setzi $m0, \\value\n.endm\nSET 0x100000\n")
    assert str(caught.value).splitlines() == [
        "k.S:4: operand 2 must be from 0 to 1048575, not 1048576",
        "    setzi $m0, 0x100000",
        "               ^~~~~~~~",
        "  expanded from k.S:6: SET 0x100000",
    ]


@pytest.mark.parametrize(
    ("source", "complaint"),
    [
        (".macro M\nM\n.endm\nM", "nest more than"),
        (".rept 1000000000\nnop\n.endr", "limit of"),
        ('#include "loop.h"', "includes nest"),
        (".space 1 << 40", "a tile's memory"),
        ("setzi $m0, " + "(" * 1000, "at most 200 operators"),
        pytest.param(
            "".join(f"#define A{i} A{i + 1} A{i + 1}\n" for i in range(60)) + "A0", "tokens", marks=pytest.mark.slow
        ),
        ("bri 7f", 'label "7" is never defined'),
        (".set a, a + 1\nsetzi $m0, a", "defined by itself"),
        (".if 1\nnop", "has no .endif"),
    ],
    ids=lambda value: value[:12],
)
def test_runaway_and_unfinished_sources_meet_a_limit(source, complaint):
    with pytest.raises(AsmError, match=complaint):
        code(source, loop='#include "loop.h"')


PIECES = [
    *(
        "add",
        "ld64",
        "rpt",
        "nop",
        "$m1",
        "$a0:1",
        "+=",
        ",",
        "{",
        "}",
        ";",
        "\n",
        "1:",
        "1b",
        "2f",
        "x",
        ".",
        "(",
        ")",
    ),
    *("-", "7", "1.0h", ".set", ".if", ".endif", ".macro", ".endm", "\\x", ".align", ".long", "#define"),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=12))
def test_any_text_is_assembled_or_refused_with_a_line(pieces):
    try:
        assemble(" ".join(pieces), "k.S")
    except AsmError as error:
        complaint = str(error)
    else:
        complaint = "k.S"
    assert complaint.startswith("k.S")
