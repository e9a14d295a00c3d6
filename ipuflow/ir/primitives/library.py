"""A call of one of the numerical library's own kernels. The pass `expand_routines` makes these."""

from dataclasses import dataclass

from ipuflow.ir.primitives.tiles import Map

TABLE = "Table"  # the access of an argument that is constant, and has its words in `values`, a row for each call


@dataclass(frozen=True)
class LibraryMap(Map):
    text: str = ""  # in the kernel language, where it is called `kernel`. With none, it is a routine of device/
    multiplies: bool = False  # whether its first arrays are C, A and B of products on the matrix unit
