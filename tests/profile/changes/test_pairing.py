"""Operations are found again after edits that shift their numbers."""

import pytest

from ipuflow.profile.changes.overview import Cost
from ipuflow.profile.changes.pairing import paired


def model(*layers):
    """Each layer is a scope, a kind, a width and perhaps a name. Its amount is its place."""
    return [
        Cost(place, "run", f"{kind}_{place}", kind, scope, f"p.py:{place}", f"float16 [{width}]", "".join(name))
        for place, (scope, kind, width, *name) in enumerate(layers)
    ]


def counterparts(before, after):
    return [old and old.amount for old, new in paired(before, after) if new]


A, B, C = ("", "matmul", 64, "a"), ("", "matmul", 64, "b"), ("", "matmul", 64, "c")
TANH = ("", "tanh", 64)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ([A, C], [A, B, C], [0, None, 1]),
        ([A, TANH, B, TANH, C], [B, TANH, C], [2, 3, 4]),
        ([A, B, C], [C, A, B], [2, 0, 1]),
        ([A, B], [("", "matmul", 128, "a"), ("", "matmul", 128, "b")], [0, 1]),
        ([("up", "matmul", 8), ("down", "matmul", 8)], [("down", "matmul", 16)], [1]),
        ([("old", "matmul", 8)], [("new", "matmul", 8)], [0]),
        ([("old", "matmul", 8)], [("new", "matmul", 9)], [None]),
        (  # a layer is put into a numbered list
            [("0", "matmul", 8, "0.w"), ("1", "matmul", 99, "1.w")],
            [("0", "matmul", 8, "0.w"), ("1", "matmul", 8, "1.w"), ("2", "matmul", 99, "2.w")],
            [0, None, 1],
        ),
    ],
)
def test_edits(before, after, expected):
    assert counterparts(model(*before), model(*after)) == expected


def test_each_operation_appears_once_whatever_the_edit(rng):
    def random_model():
        choices = (["", "a.0", "a.1", "b"], ["matmul", "add"], [8, 16], ["", "", "w", "v"])
        return model(*([str(rng.choice(options)) for options in choices] for _ in range(rng.integers(12))))

    for _ in range(200):
        before, after = random_model(), random_model()
        pairs = paired(before, after)
        assert sorted(old for old, _ in pairs if old) == before
        assert [new for _, new in pairs if new] == after
        assert all(old.kind == new.kind for old, new in pairs if old and new)
        assert paired(before, before) == list(zip(before, before, strict=True))
