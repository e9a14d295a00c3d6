"""Names from files stay text in a terminal, in HTML and in SVG."""

from xml.dom import minidom

from hypothesis import given, settings, strategies

import ipuflow as ipu
from ipuflow.base.diagram import Box, diagram
from ipuflow.base.text import counted, one_line, printable


def test_control_characters_are_escaped_and_other_text_is_kept():
    assert printable("a\x1b[31m\x9b\r\u202eb") == r"a\x1b[31m\x9b\r\u202eb"
    assert printable("é\t漢\r\n\xa0") == "é\t漢\r\n\xa0"
    assert one_line("a\tb\r\n") == r"a\tb\r\n"
    assert str(ipu.Error("no \x1b]0;title\x07")) == r"no \x1b]0;title\x07"


def test_counts():
    assert [counted(1, "tile"), counted(1472, "tile"), counted(0, "entry", "entries")] == [
        "1 tile",
        "1,472 tiles",
        "0 entries",
    ]


@settings(derandomize=True, max_examples=50, deadline=None)
@given(strategies.text(strategies.characters(max_codepoint=0xFF) | strategies.sampled_from("\ud800\uffff<&")))
def test_a_diagram_is_well_formed_whatever_its_names(name):
    svg = diagram([Box(name, name, "red", []), Box("b", "", "red", [0])])
    assert len(minidom.parseString(svg.encode()).getElementsByTagName("rect")) == 2


def test_each_box_lies_beneath_those_that_it_reads():
    reads = [[], [0], [], [1, 2], [0, 3]]
    drawn = minidom.parseString(diagram([Box("", "", "red", sources) for sources in reads]))
    corners = [(int(box.getAttribute("x")), int(box.getAttribute("y"))) for box in drawn.getElementsByTagName("rect")]
    assert len(set(corners)) == len(reads)
    assert all(corners[source][1] < corners[box][1] for box, sources in enumerate(reads) for source in sources)
