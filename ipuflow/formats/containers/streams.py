"""Compressed data as streams, so that no size in a file decides how much is allocated."""

import io
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, TypeAlias

from ipuflow.formats.messages import FormatError

MAX_BYTES = 4 << 30  # that any one layer expands to
PIECE = 1 << 20

Piece: TypeAlias = bytes | memoryview


class Stream:
    """Bytes that come in pieces. Layers hand those on without copying them, since an image can be a gigabyte."""

    def __init__(self, pieces: Iterable[Piece]) -> None:
        self._pieces = filter(None, pieces)
        self._held = memoryview(b"")

    def take(self, most: int = PIECE) -> memoryview:
        """Some bytes, or none at the end."""
        if not self._held:
            self._held = memoryview(next(self._pieces, b""))
        piece = self._held[:most]
        self._held = self._held[most:]
        return piece

    def up_to(self, size: int) -> Iterator[memoryview]:
        while size > 0 and (piece := self.take(size)):
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        return b"".join(self.up_to(size))

    def peek(self, size: int) -> bytes:
        start = self.read(size)
        self._pieces = filter(None, chain([self._held], self._pieces))
        self._held = memoryview(start)
        return start

    def section(self, size: int, what: str) -> "Stream":
        """Exactly the next `size` bytes."""
        if size > MAX_BYTES:
            raise FormatError(f"{what} has {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")

        def pieces(left: int) -> Iterator[Piece]:
            for piece in self.up_to(left):
                left -= len(piece)
                yield piece
            if left:
                raise FormatError(f"{what} ends {left:,} bytes short of its stated size")

        return Stream(pieces(size))

    def drain(self) -> None:
        while self.take():
            pass


class Seekable(io.RawIOBase):
    """Bytes in memory as a file, without the copy that BytesIO would make."""

    def __init__(self, data: memoryview) -> None:
        self._data = data
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, len(self._data))[whence]
        if position < 0:
            raise OSError("a seek before the start")
        self._position = position
        return position

    def read(self, size: int = -1, /) -> bytes:
        piece = self._data[self._position :][: size if size >= 0 else None]
        self._position += len(piece)
        return bytes(piece)


def codec_of(start: bytes) -> str | None:
    magics = {b"\x04\x22\x4d\x18": "LZ4", b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x8b": "gzip"}
    is_zlib = len(start) > 1 and start[0] & 15 == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    return next((name for magic, name in magics.items() if start.startswith(magic)), "zlib" if is_zlib else None)


def decompressed(stream: Stream, codec: str) -> Stream:
    import zstandard

    def pieces(total: int) -> Iterator[Piece]:
        try:
            for piece in {"LZ4": _from_lz4, "zstd": _from_zstd}.get(codec, _inflated)(stream):
                total += len(piece)
                if total > MAX_BYTES:
                    raise FormatError(f"its {codec} data expands past the limit of {MAX_BYTES >> 30} GiB")
                yield piece
        except (RuntimeError, EOFError, zlib.error, zstandard.ZstdError) as error:
            raise FormatError(f"its {codec} data is damaged ({error})") from None

    return Stream(pieces(0))


def _from_lz4(stream: Stream) -> Iterator[Piece]:
    """One frame or more."""
    import lz4.frame

    state = lz4.frame.create_decompression_context()
    is_whole = False
    while stored := stream.take():
        while stored:
            piece, used, is_whole = lz4.frame.decompress_chunk(state, stored, PIECE)
            stored = stored[used:]
            yield piece
    if not is_whole:
        raise EOFError("it is cut short")


def _from_zstd(stream: Stream) -> Iterator[Piece]:
    import zstandard

    source: Any = stream
    reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)
    return iter(lambda: reader.read(PIECE), b"")


def _inflated(stream: Stream) -> Iterator[Piece]:
    state = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which takes the header of zlib or of gzip
    while not state.eof:
        stored = state.unconsumed_tail or stream.take(1 << 16)
        piece = state.decompress(stored, PIECE)
        if not (stored or piece):
            raise EOFError("it is cut short")
        yield piece
