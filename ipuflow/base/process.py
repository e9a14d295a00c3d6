"""Settings for a process that is ours alone: the command, or one of its workers."""

import ctypes
import gc
import platform

# The default makes a tenth of start-up a search for cycles that are not there.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 700_000

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_ARENA_MAX = -8


def tune_allocation() -> None:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    if platform.libc_ver()[0] == "glibc":
        # Stages make and drop large arrays all the time. By default each is handed back, or kept for its own thread,
        # and the next costs page faults.
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        mallopt(_M_ARENA_MAX, 1)
