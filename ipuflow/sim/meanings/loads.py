"""Loads and stores. Offsets and strides count in units of the access; bases and deltas count bytes."""

from collections.abc import Callable
from functools import partial

from ipuflow.jit.vectors import WORD, Vector
from ipuflow.sim.core.causes import Cause
from ipuflow.sim.core.cpu import MEANINGS, Cpu, Value, means, pack_pointers


def _spread(item: Vector) -> Vector:
    return item.take([0] * (32 // item.bits))


# The size of each kind of load, and how what it reads fills the register.
_LOADS: dict[str, tuple[int, Callable[[Vector], Vector]]] = {
    "ldz8": (1, lambda item: item.convert("zext", WORD)),
    "lds8": (1, lambda item: item.convert("sext", WORD)),
    "ldb8": (1, _spread),
    "ldz16": (2, lambda item: item.convert("zext", WORD)),
    "lds16": (2, lambda item: item.convert("sext", WORD)),
    "ldb16": (2, _spread),
    "ld32": (4, lambda item: item),
    "ld64": (8, lambda item: item),
    "ld128": (16, lambda item: item),
}


def _load(kind: str, cpu: Cpu, base: int, delta: int, offset: int) -> Vector:
    size, widen = _LOADS[kind]
    return widen(cpu.load(base + delta + size * offset, size))


def _load_and_step(kind: str, cpu: Cpu, base: int, delta: int, stride: int) -> Vector:
    value = _load(kind, cpu, base, delta, 0)
    cpu.write("delta", delta + _LOADS[kind][0] * stride)
    return value


def _store(size: int, cpu: Cpu, src: Value, base: int, offset: int, delta: int = 0) -> None:
    cpu.store(base + delta + size * offset, src)


def _store_and_step(size: int, cpu: Cpu, src: Value, base: int, delta: int, stride: int) -> None:
    cpu.store(base + delta, src)
    cpu.write("delta", delta + size * stride)


MEANINGS |= {kind: partial(_load, kind) for kind in _LOADS}
MEANINGS |= {f"{kind}step": partial(_load_and_step, kind) for kind in _LOADS}
MEANINGS |= {"st32": partial(_store, 4), "st64": partial(_store, 8), "stm32": partial(_store, 4)}
MEANINGS |= {"st32step": partial(_store_and_step, 4), "st64step": partial(_store_and_step, 8)}


@means("stm32step")
def _store_and_step_base(cpu: Cpu, src: int, base: int, stride: int) -> None:
    cpu.store(base, src)
    cpu.write("base", base + 4 * stride)


MEANINGS["tapack"] = lambda a, b, c: pack_pointers([a, b, c])


def _pace(cpu: Cpu, *accesses: tuple[int, int]) -> list[int]:
    """The addresses of some (packed pointer, size) accesses. Each pointer that is used moves on."""
    pointers = cpu.read_pointers()
    strides = cpu.read("strides")
    select = cpu.read("select")
    addresses = [pointers[which] for which, _ in accesses]
    cpu.require_apart(*addresses)
    # With a stride of one below the three fields, every selector is a shift.
    fields = strides << 10 | 1
    for turn, (which, size) in enumerate(accesses):
        stride = (fields >> 10 * (select >> 2 * turn & 3) & 0x3FF ^ 0x200) - 0x200
        pointers[which] += size * stride
    cpu.write_pointers(pointers)
    return addresses


def _load_two(kind: str, cpu: Cpu) -> Vector:
    size, widen = _LOADS[kind]
    pair = cpu.field("d") >> 1
    other = cpu.field("d2") >> 1
    cpu.require((pair != other) | (pair >= 4), Cause.BAD_OPERAND, cpu.word)
    first, second = _pace(cpu, (0, 8), (1, size))
    loaded = cpu.load(first, 8)
    cpu.write("d2", widen(cpu.load(second, size)))
    return loaded


MEANINGS["ld2x64pace"] = partial(_load_two, "ld64")
MEANINGS["ld64a32pace"] = partial(_load_two, "ld32")
MEANINGS["ld64b16pace"] = partial(_load_two, "ldb16")


@means("ldst64pace")
def _load_and_store(cpu: Cpu, src: Vector) -> Vector:
    source, target = _pace(cpu, (0, 8), (2, 8))
    loaded = cpu.load(source, 8)
    cpu.store(target, src)
    return loaded


@means("ld2xst64pace")
def _load_two_and_store(cpu: Cpu, src: Vector) -> Vector:
    first, second, target = _pace(cpu, (0, 8), (1, 8), (2, 8))
    loaded = cpu.load(first, 8).join(cpu.load(second, 8))
    cpu.store(target, src)
    return loaded


@means("st64pace")
def _store_paced(cpu: Cpu, src: Vector) -> None:
    cpu.store(_pace(cpu, (2, 8))[0], src)


def _gather(kind: str, delta_size: int, cpu: Cpu, pointer: int, base: int, delta: int) -> Vector:
    """Load through one delta, and fetch the next."""
    address = base + (delta & 0xFFFF if delta_size == 2 else delta >> 16)
    cpu.require_apart(address, pointer)
    value = _load(kind, cpu, address, 0, 0)
    cpu.write("delta", cpu.load(pointer, delta_size).as_integer())
    cpu.write("pointer", pointer + delta_size)
    return value


MEANINGS["ldd16a32"] = partial(_gather, "ld32", 2)
MEANINGS["ldd16a64"] = partial(_gather, "ld64", 2)
MEANINGS["ldd16b16"] = partial(_gather, "ldb16", 2)
MEANINGS["ldd16v2a32"] = partial(_gather, "ld32", 4)


@means("ld64a32")
def _load_dense_and_sparse(cpu: Cpu, d: Vector, pointer: int, base: int, delta: int) -> Vector:
    address = base + (delta & 0xFFFF)
    cpu.require_apart(address, pointer)
    value = d[0].join(cpu.load(address, 4)).join(cpu.load(pointer, 8))
    cpu.write("pointer", pointer + 8)
    return value
