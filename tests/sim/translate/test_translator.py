"""Translated code against the interpreter: the same memory, registers, cycles and faults."""

import gc
import weakref

import numpy as np
import pytest
import vectors
from interpreter_agreement import check_agreement

from ipuflow.asm import decode
from ipuflow.sim import Tile, translations
from ipuflow.sim.core.cpu import MEANINGS
from ipuflow.sim.machine import Machine
from ipuflow.target import amp
from ipuflow.target.isa.forms import BUNDLED, all_forms

pytestmark = pytest.mark.filterwarnings("ignore:.*both halves of the bundle write")

DATA = range(0x60000, 0xC0000)
PLAIN = [form for form in all_forms() if form.runs_in("worker") and form.can_repeat and form.mnemonic in MEANINGS]
MAIN, AUX = ([form for form in PLAIN if form.is_aux == is_aux] for is_aux in (False, True))


def random_word(rng, form):
    """Registers $m0 to $m3 are pointers, $m4 a delta and $m5 a stride. Results go to the others."""
    roles = {"base": 2, "pointer": 3, "pointers": 0, "delta": 4, "strides": 5, "stride": 5, "offset": 5}
    values = []
    for operand in form.operands:
        if operand.kind.startswith("m"):
            value = roles.get(operand.name, rng.choice([6, 8, 14] if operand.kind == "m2" else [6, 7, 8, 9, 15]))
        elif operand.is_register:
            value = rng.choice([each for each in operand.values if each < 8 or each == operand.values[-1]])
        elif form.mnemonic.endswith("amp"):
            value = rng.choice(list(amp.steps("F16V4")))
        elif operand.name in ("flags", "mode"):
            value = rng.integers(2) * (form.mnemonic != "f32v2aop")
        else:
            value = 4 * rng.integers(2) if operand.name in roles else rng.choice(operand.values[:4096])
        values.append(int(value))
    if "d2" in [operand.name for operand in form.operands]:
        values[:2] = 0, 2
    return form.encode(*values)


def random_kernel(rng, mains, auxes):
    """A `rpt` within a loop, whose every pass starts from fresh, mostly ordinary numbers."""
    bundles = [
        decode([random_word(rng, main) | BUNDLED, random_word(rng, aux) | BUNDLED], "worker")
        for main, aux in zip(mains, auxes, strict=True)
    ]
    body = "\n".join(bundles)
    return f"""
    .worker
    .warn_on_invalid_bundles
    entry: setzi $m10, 40
        setzi $m11, 0x60000
    1:  setzi $m0, 0x68000; setzi $m1, 0x90000; setzi $m2, 0x98000; setzi $m3, 0xa0000; setzi $m4, 0; setzi $m5, 4
        tapack $m0:1, $m0, $m1, $m2
        setzi $a0, 15; uput $FP_CLR, $a0
        ld64step $a0:1, $mzero, $m11+=, 1; ld64step $a2:3, $mzero, $m11+=, 1
        ld64step $a4:5, $mzero, $m11+=, 1; ld64step $a6:7, $mzero, $m11+=, 1
        ld32step $m6, $mzero, $m11+=, 1; ld32step $m7, $mzero, $m11+=, 1
        uput $TAS, $a7
        get $m8, $COUNT_L
        and $m9, $m10, 3
        .align 8
        {{ rpt $m9, {len(bundles) - 1}; fnop }}
        {body}
        st64step $a0:1, $mzero, $m11+=, 1; st64step $a2:3, $mzero, $m11+=, 1
        st64step $a4:5, $mzero, $m11+=, 1; st64step $a6:7, $mzero, $m11+=, 1
        uget $a0, $FP_STS; st32step $a0, $mzero, $m11+=, 1
        xor $m6, $m6, $m7; add $m6, $m6, $m8; sub $m6, $m6, $m9
        st32step $m6, $mzero, $m11+=, 1
        brnzdec $m10, 1b
        exitz $m6
    """


def check_random_kernel(seed):
    """Each seed takes the next few forms, so that all are met in turn."""
    rng = np.random.default_rng(seed)
    mains, auxes = ([forms[(3 * seed + each) % len(forms)] for each in range(3)] for forms in (MAIN, AUX))
    source = random_kernel(rng, mains, auxes)
    data = rng.uniform(-0.5, 2, len(DATA) // 2).astype(np.float16)
    data[rng.integers(len(data), size=len(data) // 100)] = rng.choice([np.nan, np.inf, 65000], len(data) // 100)
    data[(0xA0000 - DATA.start) // 2 :][:64] = 0  # the deltas of gathers

    def run(tile):
        tile.write(DATA.start, data)
        tile.set_weights(data[:256].view(np.uint64).tolist())
        return tile.run_worker(source)

    assert check_agreement(run).translations


@pytest.mark.parametrize("seed", range(0, 70, 9))
def test_random_kernels_agree(seed):
    check_random_kernel(seed)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2 * len(AUX) // 3))
def test_random_kernels_of_every_instruction_agree(seed):
    check_random_kernel(seed)


@pytest.mark.slow
@pytest.mark.parametrize("program", vectors.load("tile-programs.json"), ids=lambda program: program["name"])
def test_the_known_programs_agree(program):
    def run(tile):
        tile.set_weights(int(word, 16) for word in program.get("weights", []))
        for address, data in program["memory"].items():
            tile.write(int(address, 0), bytes.fromhex(data))
        return tile.run_worker(program["source"])

    agreement = check_agreement(run)
    assert agreement.translations or agreement.replays


LOOP = """
.worker
entry: setzi $m0, {first}; setzi $m1, {second}; setzi $m2, {third}; setzi $m3, 5000
    tapack $m4:5, $m0, $m1, $m2
    setzi $a0, {control}; uput $FP_CTL, $a0
    setzi $a6, 0x3c01; setzi $a7, 0x3c00
    .align 8
    {{ rpt $m3, 1; fnop }}
    {{ st32step $m3, $mzero, $m0+=, {step}; f16v2mul $a7, $a7, $a6 }}
    {{ ld2xst64pace $a0:3, $a6:7, $m4:5+=, $mzero, 0; fnop }}
    exitz $mzero
"""


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"third": 0xE0000}, "0xe8000 is outside"),
        ({"step": -8}, "holds the running code"),
        ({"second": 0x7C000, "third": 0x80008, "first": 0x78000}, "uses the element"),
        ({"control": 4}, "floating-point trap"),
        ({"control": 1 << 19}, None),
    ],
    ids=["address", "code", "conflict", "overflow", "stochastic"],
)
def test_what_is_unusual_late_in_a_loop_happens_at_the_same_cycle(change, complaint):
    source = LOOP.format(**{"first": 0x60000, "second": 0x90000, "third": 0xA0000, "step": 1, "control": 0} | change)
    source = source.replace("0x3c01", "0x3c04") if "control" in change else source
    outcome, translations, _ = check_agreement(lambda tile: tile.run_worker(source))
    assert translations
    assert complaint in outcome if complaint else isinstance(outcome, int)


def test_loads_see_the_stores_before_them_and_a_fault_undoes_none():
    """The last store of the loop runs off the end of memory, after the first has been read back."""
    source = """.worker
    entry: setzi $m0, 0x60000; setzi $m1, 0xe0000; setzi $m2, 0
    1:  st32 $m1, $m0, 0; ld32 $m3, $m0, 0; add $m2, $m2, $m3
        st32step $m2, $mzero, $m0+=, 1; st32step $m2, $mzero, $m1+=, 1
        bri 1b
    """
    outcome, translations, _ = check_agreement(lambda tile: tile.run_worker(source))
    assert translations
    assert "0xe8000 is outside" in outcome


def test_code_that_moves_keeps_its_translation_and_code_that_changes_does_not():
    def counting(padding, step):
        loop = f"1: add $m1, $m1, {step}; brnzdec $m0, 1b; st32 $m1, $mvertex_base, 0; exitz $mzero"
        return f".worker\n.skip {padding}\nentry: setzi $m0, 99999; zero $m1\n{loop}\n.skip 64"

    machine = Machine(1, warm=1)
    tile, counts = Tile._within(machine, 0), []
    for padding, step in ((8, 3), (8, 3), (404, 3), (404, 5)):
        tile.run_worker(counting(padding, step))
        assert tile.read(0x90000, 4) == (100_000 * step).to_bytes(4, "little")
        counts.append(machine.translator.count)
    assert counts[1] == counts[2] < counts[3]


def test_a_machine_keeps_the_code_that_the_shared_cache_has_let_go(monkeypatch):
    """As happens when two threads translate one region at once."""
    engines, translate = [], translations.translate.__wrapped__

    def uncached(*key):
        code = translate(*key)
        engines.append(weakref.ref(code.engine))
        return code

    monkeypatch.setattr(translations, "translate", uncached)
    tile = Tile._within(Machine(1, warm=1), 0)
    loop = "1: add $m1, $m1, 7; brnzdec $m0, 1b; st32 $m1, $mvertex_base, 0; exitz $mzero"
    tile.run_worker(f".worker\nentry: setzi $m0, 99999; zero $m1\n{loop}")
    gc.collect()
    assert engines
    assert all(engine() for engine in engines)
    assert tile.read(0x90000, 4) == (700_000).to_bytes(4, "little")
