"""What traced code needs to share work with other threads."""

from ipuflow.jit.builder import call, do
from ipuflow.jit.integers import operand, traced
from ipuflow.jit.records import Record, field_pointer


def fetch_and_add(owner: Record, name: str, amount: int) -> int:
    """Add to a 64-bit field, and give its old value. This both acquires and releases."""
    return traced(f"atomicrmw add ptr {field_pointer(owner, name)}, i64 {operand(amount)} acq_rel")


def acquire(owner: Record, name: str) -> int:
    """Read a 64-bit field, and see all that its writer had done before it released that value."""
    return traced(f"load atomic i64, ptr {field_pointer(owner, name)} acquire, align 8")


def release(owner: Record, name: str, value: int) -> None:
    do(f"store atomic i64 {operand(value)}, ptr {field_pointer(owner, name)} release, align 8")


def sleep(microseconds: int) -> None:
    call("i32", "usleep", ("i32", str(microseconds)))
