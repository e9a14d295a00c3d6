"""Replayed loops of matrix instructions against the interpreter."""

import numpy as np
import pytest
from interpreter_agreement import check_agreement
from one_tile import call

from ipuflow.sim.core.matrix_runs import MOST_RUNS
from ipuflow.sim.meanings.accumulators import AMPS
from ipuflow.sim.replay.arithmetic import REPLAYED
from ipuflow.sim.translations import WARM
from ipuflow.target.isa.registers import NAN_ON_OVERFLOW, STOCHASTIC, Condition

DATA = range(0x60000, 0xE8000)
TABLE = 0x60000  # the kernel's arguments
NEVER_TRANSLATED = 1000 * WARM


def numbers(rng, instruction, unusual):
    """Bytes that are ordinary as the instruction's inputs and as its partials, but for a share of them."""
    if "f32" in instruction:
        data = (rng.standard_normal(len(DATA) // 4) * rng.choice([1, 1e-19])).astype(np.float32)
    else:
        data = rng.uniform(-1, 1, len(DATA) // 2).astype(np.float16)
    extremes = [np.nan, np.inf, np.finfo(data.dtype).max, np.finfo(data.dtype).smallest_subnormal, -0.0]
    places = rng.integers(len(data), size=int(unusual * len(data)))
    data[places] = rng.choice(extremes, len(places))
    data = data.view(np.uint8)
    if "f8" in instruction and not unusual:
        data[data == 0x80] = 0  # which is NaN
    return data


def step(rng, instruction, phase, engines=4, inputs="$a0:1", partials="$a2:3"):
    kind = AMPS[instruction]
    if kind.operand_type == "F32":
        inputs = rng.choice(["$a0", "$a1"])
    flags = f"TAMP_{kind.operand_type}_E{engines}_P{phase % kind.phases}"
    return f"{instruction} {result(phase)}, {inputs}, {partials}, {flags}"


def result(phase):
    return "$a6:7" if phase % 2 else "$a4:5"


def access(rng, phase):
    """$m0:1 holds three pointers, and $m2 to $m4 the same, each for itself."""
    two = rng.integers(16) if rng.random() < 0.3 else 0
    choices = [
        f"ld2xst64pace $a0:3, {result(phase)}, $m0:1+=, $m5, {two}",
        f"ld2x64pace $a0:1, $a2:3, $m0:1+=, $m5, {two}",
        f"ldst64pace $a0:1, {result(phase)}, $m0:1+=, $m5, {two}",
        f"st64pace {result(phase)}, $m0:1+=, $m5, {two & 3}",
        f"ld64step $a0:1, $mzero, $m2+=, {rng.integers(-2, 5)}",
        f"ld32step $a{rng.integers(4)}, $mzero, $m2+=, 2",
        "ld128 $a0:3, $m3, 1",
        f"st64step {result(phase)}, $mzero, $m4+=, {rng.integers(-1, 3)}",
        f"st32step $a{rng.integers(4, 8)}, $mzero, $m4+=, 2",
        "ld32 $m9, $m11, 5",
        "add $m8, $m8, $m9",
    ]
    return choices[0] if rng.random() < 0.6 else rng.choice(choices)


def obstacle(rng, instruction, phase):
    """A bundle that no run can hold, or one that may fault."""
    usual = step(rng, instruction, phase)
    return rng.choice(
        [
            f"{{ nop ; {step(rng, instruction, phase + 1)} }}",
            f"{{ nop ; {step(rng, instruction, phase, engines=2)} }}",
            f"{{ nop ; {step(rng, instruction, phase, partials=result(phase + 1))} }}",
            f"{{ nop ; {step(rng, rng.choice(REPLAYED), phase)} }}",
            "{ nop ; f16v4add $a0:1, $a0:1, $a2:3 }",
            "{ nop ; setzi $a2, 0x3c00 }",
            f"{{ st32step $m8, $mzero, $m4+=, 2 ; {usual} }}",
            f"{{ st64step $a2:3, $mzero, $m4+=, 1 ; {usual} }}",
            f"{{ ld64 $a2:3, $m4, $mzero, 0 ; {usual} }}",
            f"{{ ld64step $a0:1, $mzero, $m2+=, 120 ; {usual} }}",
            f"{{ ldb16 $a0, $m2, 1 ; {usual} }}",
            f"{{ add $m2, $m2, 1 ; {usual} }}",
        ]
    )


def random_kernel(rng, instruction, obstacles):
    """Some steps, a `rpt` of whole rounds and some more steps, in a loop. Its pointers and counts come from memory."""
    phases = AMPS[instruction].phases
    before = rng.integers(2 * phases)
    body = phases * rng.integers(1, 3)
    first = rng.choice([0, 0, rng.integers(phases)])
    end = first + before + body + (-before % phases if rng.random() < 0.7 else rng.integers(phases))
    bundles = []
    for phase in range(first, end):
        inputs, partials = ("$azeros" if rng.random() < 0.1 else name for name in ("$a0:1", "$a2:3"))
        bundles.append(f"{{ {access(rng, phase)} ; {step(rng, instruction, phase, 4, inputs, partials)} }}")
    for position in rng.integers(len(bundles), size=obstacles):
        bundles[position] = obstacle(rng, instruction, first + position)
    bundles.insert(before, f"{{ rpt $m6, {body - 1} ; fnop }}")
    clearing = "{ nop ; setzi $a0, 15 }; { nop ; uput $FP_CLR, $a0 }" if rng.random() < 0.5 else ""
    lines = "\n".join(bundles)
    return f"""
    #include <arch/gc_tile_defines.h>
    .supervisor
    launch: put $FP_ICTL, $m2; put $FP_INFMT, $m3; put $FP_ISCL, $m4
        setzi $m0, entry; runall $m0, $sp, 0; sync 2; br $lr
    .worker
    .warn_on_invalid_bundles
    entry: setzi $m11, {TABLE}; get $m7, $WSR; and $m7, $m7, 7; shl $m7, $m7, 11
        ld32 $m2, $m11, 0; ld32 $m3, $m11, 1; ld32 $m4, $m11, 2; ld32 $m5, $m11, 3; ld32 $m6, $m11, 4
        add $m2, $m2, $m7; add $m3, $m3, $m7; add $m4, $m4, $m7
        tapack $m0:1, $m2, $m3, $m4
        ldz16 $m10, $m11, 12
        .align 8
    1:  {clearing}
        {lines}
        brnzdec $m10, 1b
        exitz $mzero
    """


def random_arguments(rng):
    """The partials are updated in place, from behind or from ahead, or go elsewhere."""
    inputs = rng.choice([0x68000, 0x7E000, 0xE4000], p=[0.8, 0.1, 0.1])
    partials = 0x90000 + 16 * rng.integers(8)
    results = rng.choice([partials - 72, partials + 72, 0xB0000, partials], p=[0.3, 0.15, 0.5, 0.05])
    strides = sum(int(stride) % 1024 << 10 * field for field, stride in enumerate(rng.choice([1, 1, 3, 21, -1], 3)))
    passes = rng.choice([0, 1, 3, 20, 700], p=[0.1, 0.1, 0.3, 0.4, 0.1])
    return np.array([inputs, partials, results, strides, passes, rng.integers(9), rng.integers(3)], np.uint32)


def check_random_kernel(seed):
    """Each list of arguments is met twice, on other numbers, so that what is recorded must be told apart."""
    rng = np.random.default_rng(seed)
    instruction = REPLAYED[seed % len(REPLAYED)]
    source = random_kernel(rng, instruction, obstacles=rng.choice([0, 0, 1, 2]))
    data = numbers(rng, instruction, unusual=rng.choice([0, 0, 0.001]))
    control = int(rng.choice([0, 0, NAN_ON_OVERFLOW, STOCHASTIC, Condition.OVERFLOW]))
    formats = int(rng.integers(4))
    arguments = [random_arguments(rng) for _ in range(2)]
    arguments.append(arguments[0] ^ np.array([0, 0, 0, 0, 0, 1, 0], np.uint32))
    calls = {}  # by machine

    def run(tile):
        turn = calls[tile._machine] = calls.get(tile._machine, -1) + 1
        tile.write(DATA.start, np.roll(data, 64 * turn))
        tile.write(TABLE, arguments[turn % len(arguments)])
        tile.set_weights(data[512 * turn :][:512].view(np.uint64).tolist())
        return tile.call(source, "launch", control, formats, 56)

    return check_agreement(run, NEVER_TRANSLATED, times=2 * len(arguments))


@pytest.mark.filterwarnings("ignore:.*both halves of the bundle write")
@pytest.mark.parametrize("seeds", [range(32), pytest.param(range(32, 400), marks=pytest.mark.slow)], ids=str)
def test_random_loops_agree(seeds):
    found = []
    for seed in seeds:
        print("seed", seed)
        found.append(check_random_kernel(seed))
    assert sum(agreement.replays > 0 for agreement in found) > len(seeds) / 3
    assert any(agreement.replays and isinstance(agreement.outcome, str) for agreement in found)


@pytest.mark.parametrize("kernel", ["gemm_f16_f16", "gemm_f16_f32_add", "gemm_f32_f32"])
@pytest.mark.parametrize("rows", [4, 31])
def test_each_workers_pass_over_each_panel_of_a_product_is_replayed(kernel, rows):
    data = numbers(np.random.default_rng(0), kernel[:8], unusual=0.0001)

    def run(tile):
        tile.write(DATA.start, data)
        return call(tile, "gemm.S", kernel, 0x90000, 0x68000, 0xB0000, rows, 3, 2, rows | rows << 16, 32)

    panels = 3 * 2 if kernel == "gemm_f16_f16" else 3 * 2 * 2
    assert check_agreement(run, NEVER_TRANSLATED).replays >= 2 * (panels - 4) * min(rows, 6)


def test_code_that_changes_in_place_is_recorded_again():
    def kernel(stride):
        steps = (f"f16v4hihov4amp $a4:5, $a0:1, $azeros, TAMP_F16V4_E4_P{phase}" for phase in range(4))
        bundles = [f"{{ ld64step $a0:1, $mzero, $m0+=, {stride} ; {instruction} }}" for instruction in steps]
        return "\n".join(
            [
                "#include <arch/gc_tile_defines.h>\n.worker\n.align 8\nentry: setzi $m0, 0x68000",
                *["nop"] * 41,
                "{ rpt 9, 3 ; fnop }",
                *bundles,
                "exitz $mzero",
            ]
        )

    data = numbers(np.random.default_rng(0), "f16", unusual=0)

    def run(tile):
        tile.write(DATA.start, data)
        tile.set_weights(data[:512].view(np.uint64).tolist())
        return [tile.run_worker(kernel(stride)) for stride in (1, 2)]

    assert check_agreement(run, NEVER_TRANSLATED).replays == 6


@pytest.mark.parametrize("scale", [2.0**-39, 2.0**-63])
def test_fp32_sums_that_cancel_to_subnormals_are_flushed_as_each_step_would(scale):
    """The smaller scale gives products around the least normal number. The larger must never need flushing."""
    rng = np.random.default_rng(0)
    data = (rng.choice([-scale, scale], len(DATA) // 4) * rng.uniform(0.5, 1.5, len(DATA) // 4)).astype(np.float32)

    def run(tile):
        tile.write(DATA.start, data)
        return call(tile, "gemm.S", "gemm_f32_f32", 0x90000, 0x68000, 0xB0000, 31, 2, 1, 31 | 31 << 16, 16)

    assert check_agreement(run, NEVER_TRANSLATED).replays


def test_a_thread_whose_records_are_full_forgets_them_and_goes_on():
    data = numbers(np.random.default_rng(0), "f16", unusual=0)

    def run(tile):
        runs = tile._machine.cores[0].matrix_runs
        runs.run_count = max(runs.run_count, MOST_RUNS - 20)
        tile.write(DATA.start, data)
        return call(tile, "gemm.S", "gemm_f16_f16", 0x90000, 0x68000, 0xB0000, 31, 3, 2, 31 | 31 << 16, 32)

    assert check_agreement(run, NEVER_TRANSLATED).replays == 3 * 6 * 6


@pytest.mark.parametrize("instruction", ["f16v4sisoamp", "f32sisov2amp"])
def test_subnormals_that_were_put_in_the_accumulators_come_out_flushed(instruction):
    phases = range(AMPS[instruction].phases)
    rng = np.random.default_rng(0)
    steps = [step(rng, instruction, phase, inputs="$azeros", partials="$azeros") for phase in phases]
    bundles = [f"{{ st64step {result(phase + 1)}, $mzero, $m0+=, 1 ; {steps[phase]} }}" for phase in phases]
    filling = [f"f32v2gina $a4:5, $a2:3, {flags}" for flags in range(4) for _ in range(4)]
    source = "\n".join(
        [
            "#include <arch/gc_tile_defines.h>\n.worker\nentry: setzi $m0, 0x68000",
            "setzi $a2, 5; ldconst $a3, 0x80000007; zero $a0:1; zero $a6:7",
            *filling,
            f".align 8\n{{ rpt 6, {len(phases) - 1} ; fnop }}",
            *bundles,
            "exitz $mzero",
        ]
    )

    def run(tile):
        tile.set_weights([0] * 64)
        return tile.run_worker(source)

    assert check_agreement(run, NEVER_TRANSLATED).replays


@pytest.mark.parametrize(
    ("address", "loads", "complaint"),
    [
        (0x90000, ["ld128putcs 4", "ld128putcs 62", "ld64putcs 1", "ld128putcs 8"], "aligned"),
        (0x90000, ["ld64putcs 63", "ld64putcs 0", "ld128putcs 2", "ld128putcs 62"], None),
        (0x60008, ["ld64putcs 7", "ld64putcs 7", "ld64putcs 9", "ld128putcs 0"], "interleaved"),
        (0x90000, ["ld128putcs 0", "ld128putcs 3"], "operand"),
        (0x90000, ["ld64putcs 0", "ld64putcs 64"], "operand"),
        (0xE7FD0, ["ld128putcs 0"] * 4, "outside"),
        (0xE7FE8, ["ld64putcs 0"] * 3, None),
        (0x4BFF8, ["ld64putcs 0"] * 2, "outside"),
        (0x90004, ["ld64putcs 0"] * 2, "aligned"),
    ],
)
def test_rows_of_weight_loads_agree(address, loads, complaint):
    data = numbers(np.random.default_rng(0), "f16", unusual=0)
    source = f".supervisor\nentry: put $CCCSLOAD, $m2; {'; '.join(loads)}; br $lr"

    def run(tile):
        tile.write(DATA.start, data)
        return tile.call(source, "entry", address)

    outcome = check_agreement(run, NEVER_TRANSLATED, times=1).outcome
    assert complaint in outcome if complaint else isinstance(outcome, int)
