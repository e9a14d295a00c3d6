"""Compressed data as streams, so that no size in a file decides how much is allocated."""

import io
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

from ipuflow.formats.messages import FormatError

MAX_BYTES = 4 << 30  # that any one layer expands to
_PIECE = 1 << 20


class _Raw(io.RawIOBase):
    def __init__(self, read: Callable[[int], bytes]) -> None:
        self._read = read

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        piece = self._read(min(len(buffer), _PIECE))
        buffer[: len(piece)] = piece
        return len(piece)


class View(io.RawIOBase):
    """Bytes in memory, without the copy that BytesIO would make."""

    def __init__(self, data: memoryview) -> None:
        self._data, self._position = data, 0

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

    def readinto(self, buffer: Any) -> int:
        piece = self._data[self._position : self._position + len(buffer)]
        buffer[: len(piece)] = piece
        self._position += len(piece)
        return len(piece)


def over(data: memoryview) -> IO[bytes]:
    return io.BufferedReader(View(data))


def section(stream: IO[bytes], size: int, what: str) -> IO[bytes]:
    """Exactly the next `size` bytes."""
    if size > MAX_BYTES:
        raise FormatError(f"{what} has {size:,} bytes, and the limit is {MAX_BYTES >> 30} GiB")
    left = size

    def read(count: int) -> bytes:
        nonlocal left
        piece = stream.read(min(count, left))
        if left and not piece:
            raise FormatError(f"{what} ends {left:,} bytes short of its stated size")
        left -= len(piece)
        return piece

    return io.BufferedReader(_Raw(read))


def pieces(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: stream.read(_PIECE), b"")


def drain(stream: IO[bytes]) -> None:
    for _ in pieces(stream):
        pass


def codec_of(start: bytes) -> str | None:
    magics = {b"\x04\x22\x4d\x18": "LZ4", b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x8b": "gzip"}
    is_zlib = len(start) > 1 and start[0] & 15 == 8 and int.from_bytes(start[:2], "big") % 31 == 0
    return next((name for magic, name in magics.items() if start.startswith(magic)), "zlib" if is_zlib else None)


def peek(stream: IO[bytes], count: int) -> tuple[bytes, IO[bytes]]:
    """The first bytes, and a stream that still has them."""
    start = stream.read(count)
    again = io.BytesIO(start)
    return start, io.BufferedReader(_Raw(lambda size: again.read(size) or stream.read(size)))


def decompressed(stream: IO[bytes], codec: str) -> IO[bytes]:
    import lz4.frame
    import zstandard

    if codec == "LZ4":
        read = lz4.frame.open(stream).read
    elif codec == "zstd":
        read = zstandard.ZstdDecompressor().stream_reader(stream, read_across_frames=True).read
    else:
        read = _inflater(stream)
    total = 0

    def checked(count: int) -> bytes:
        nonlocal total
        try:
            piece: bytes = read(count)
        except (RuntimeError, EOFError, zlib.error, zstandard.ZstdError) as error:
            raise FormatError(f"its {codec} data is damaged ({error})") from None
        total += len(piece)
        if total > MAX_BYTES:
            raise FormatError(f"its {codec} data expands past the limit of {MAX_BYTES >> 30} GiB")
        return piece

    return io.BufferedReader(_Raw(checked))


def _inflater(stream: IO[bytes]) -> Callable[[int], bytes]:
    state = zlib.decompressobj(zlib.MAX_WBITS | 32)  # which takes the header of zlib or of gzip

    def read(count: int) -> bytes:
        while not state.eof:
            supplied = state.unconsumed_tail or stream.read(1 << 16)
            if piece := state.decompress(supplied, count):
                return piece
            if not supplied:
                raise EOFError("it is cut short")
        return b""

    return read
