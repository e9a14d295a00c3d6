import numpy as np
import pytest

from ipuflow.base.pieces import Pieces


@pytest.mark.parametrize("seed", range(20))
def test_pieces_are_their_padded_parts_end_to_end(seed):
    rng = np.random.default_rng(seed)
    shared = rng.integers(256, size=800, dtype=np.uint8)
    repeated = rng.bytes(1001)
    parts = []
    expected = b""
    for kind in rng.integers(4, size=30):
        spans = 8 * np.sort(rng.integers(100, size=(rng.integers(4), 2)))
        gathered = b"".join(shared[start:end].tobytes() for start, end in spans)
        content = [repeated, rng.bytes(rng.integers(20)), rng.bytes(rng.integers(20)), gathered][kind]
        parts.append([content, content, memoryview(content), Pieces(shared, spans, len(gathered))][kind])
        expected += content + bytes(-len(content) % 8)

    pieces = Pieces.of(parts)
    assert bytes(pieces) == pieces.whole == expected
    assert len(pieces) == len(expected)
    assert len(pieces.data) < len(shared) + 2 * len(repeated)
