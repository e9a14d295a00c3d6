import re

import pytest
from click.testing import CliRunner

from ipuflow.cli.app import app


def plan(arguments, status=0):
    result = CliRunner().invoke(app, ["exchange-plan", *arguments.split()])
    assert result.exit_code == status, result.output
    return result.output


def test_the_rows_that_were_proven_on_a_card_are_shown_with_their_events():
    text = plan("512 1286 1024")
    sender = "41800003 40a00047 7fe00002 77e38002 43a00000"
    receiver = "41800003 641c04d5 61980000 64f2c640 40a00038 43a00000"
    assert " ".join(re.findall(r"\b[0-9a-f]{8}\b", text)) == f"{sender} {receiver}"
    assert re.search(r"73\.\.136 +7fe00002 +send .* sends 64 words from 0x0, west", text)
    assert "at 113, selects tile 512" in text


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ("736 0,2,100 1024", "both ways"),
        ("736 0-6 5000 --method tree", "selects tile 2"),
        ("736 4-7 400 --paired --destination 0x90000", "selects tile 736 for the pair"),
        ("0 1 9000", "from 0x52ee0"),
    ],
)
def test_other_ways_to_send_are_shown(arguments, shown):
    assert shown in plan(arguments)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("5 5 8", "itself alone"),
        ("5 1472 8", "no tile 1472"),
        ("5 6 0", "not 0"),
        ("5 6,x 8", 'not "x"'),
        ("5 6,4-7 8", "repeats a receiver"),
        ("5 6 8 --method ring", "choose one of"),
        ("5 6 99999999999999999999999", "a transfer is"),
    ],
)
def test_mistakes_are_named(arguments, complaint):
    assert complaint in plan(arguments, status=1)
