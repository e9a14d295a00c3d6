"""What we write is a tree, as Cap'n Proto's encoding demands."""

import pytest
from helpers import ROOT

from ipuflow.formats import messages
from ipuflow.formats.package_file import parse_package, write_package
from ipuflow.formats.profile_file import parse_profile, write_profile


@pytest.mark.parametrize(
    ("file", "schema", "root", "rewritten"),
    [
        ("application.ipuexe", "package.capnp", "Application", lambda data: write_package(parse_package(data))),
        ("profile.capnp", "profile.capnp", "Profile", lambda data: write_profile(parse_profile(data))),
    ],
    ids=["package", "profile"],
)
def test_no_two_pointers_lead_to_one_object(file, schema, root, rewritten):
    """Release 0.1.0 shared its texts, so that pycapnp walks more words of its files than they have."""

    def words_walked(data):
        with getattr(messages.schema(schema), root).from_bytes(data) as message:
            return message.total_size.word_count

    old = (ROOT / "tests/fixtures/0.1.0" / file).read_bytes()
    new = rewritten(old)
    assert words_walked(old) > len(old) // 8
    assert words_walked(new) == len(new) // 8 - 2  # all but the table of segments and the root's pointer
