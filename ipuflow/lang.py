"""The names that kernels use. They mean something only inside an `@ipu.kernel`; see docs/reference/kernels.md."""

from ipuflow.kernels import types as _types

In, Out, InOut = _types.ArrayKind("In"), _types.ArrayKind("Out"), _types.ArrayKind("InOut")

float32, float16 = _types.TYPES["float32"], _types.TYPES["float16"]
int32, uint32 = _types.TYPES["int32"], _types.TYPES["uint32"]
f16v2, f16v4 = _types.TYPES["f16v2"], _types.TYPES["f16v4"]
f32v2, f32v4 = _types.TYPES["f32v2"], _types.TYPES["f32v4"]
i32v2, i32v4 = _types.TYPES["i32v2"], _types.TYPES["i32v4"]

int8, uint8 = _types.TYPES["int8"], _types.TYPES["uint8"]
int16, uint16 = _types.TYPES["int16"], _types.TYPES["uint16"]
float8_e4m3fnuz, float8_e5m2fnuz = _types.TYPES["float8_e4m3fnuz"], _types.TYPES["float8_e5m2fnuz"]
i8v2, i8v4 = _types.TYPES["i8v2"], _types.TYPES["i8v4"]
u8v2, u8v4 = _types.TYPES["u8v2"], _types.TYPES["u8v4"]
i16v2, i16v4 = _types.TYPES["i16v2"], _types.TYPES["i16v4"]
u16v2, u16v4 = _types.TYPES["u16v2"], _types.TYPES["u16v4"]
f143v2, f143v4, f143v8 = _types.TYPES["f143v2"], _types.TYPES["f143v4"], _types.TYPES["f143v8"]
f152v2, f152v4, f152v8 = _types.TYPES["f152v2"], _types.TYPES["f152v4"], _types.TYPES["f152v8"]

parallel = _types.Intrinsic(
    "parallel",
    "A range whose passes are shared among the six workers. With independent=True, you promise that they cannot race.",
)
unrolled = _types.Intrinsic("unrolled", "A range of constants, whose loop is written out in full.")
worker = _types.Intrinsic("worker", "This worker's number, from 0 to 5.")
barrier = _types.Intrinsic("barrier", "Wait for all six workers.")
all_sum = _types.Intrinsic("all_sum", "The sum of the six workers' values.")
all_max = _types.Intrinsic("all_max", "The largest of the six workers' values.")
all_min = _types.Intrinsic("all_min", "The smallest of the six workers' values.")

local = _types.Intrinsic("local", "local(type, length): a small array of this worker's own.")
multiple_of = _types.Intrinsic("multiple_of", "multiple_of(n, factor): n, with a promise about it.")
bitcast = _types.Intrinsic("bitcast", "bitcast(x, type): the same bits as another type.")
asm = _types.Intrinsic("asm", "asm(text, *arguments, returns=type): inline assembly.")

where = _types.Intrinsic("where", "where(test, a, b): a or b, lane by lane.")
maximum = _types.Intrinsic("maximum", "The larger of two values, or NaN if either is.")
minimum = _types.Intrinsic("minimum", "The smaller of two values, or NaN if either is.")
copysign = _types.Intrinsic("copysign", "copysign(x, y): x with the sign of y.")
isnan = _types.Intrinsic("isnan", "Whether a float is a NaN.")
floor = _types.Intrinsic("floor", "Round down, to a float.")
ceil = _types.Intrinsic("ceil", "Round up, to a float.")
trunc = _types.Intrinsic("trunc", "Round towards zero, to a float.")
rint = _types.Intrinsic("rint", "Round to the nearest whole float, with ties to even.")

exp = _types.Intrinsic("exp", "e to the power x.")
exp2 = _types.Intrinsic("exp2", "2 to the power x.")
log = _types.Intrinsic("log", "The natural logarithm.")
log2 = _types.Intrinsic("log2", "The logarithm to base 2.")
pow = _types.Intrinsic("pow", "pow(x, y): x ** y.")
sqrt = _types.Intrinsic("sqrt", "The square root.")
rsqrt = _types.Intrinsic("rsqrt", "1 / sqrt(x).")
tanh = _types.Intrinsic("tanh", "The hyperbolic tangent.")
sigmoid = _types.Intrinsic("sigmoid", "1 / (1 + exp(-x)).")
erf = _types.Intrinsic("erf", "The error function.")
erfc = _types.Intrinsic("erfc", "1 - erf(x), accurate where that is small.")
sin = _types.Intrinsic("sin", "The sine of an angle in radians.")
cos = _types.Intrinsic("cos", "The cosine of an angle in radians.")

uniform = _types.Intrinsic("uniform", "uniform(type=float32): random floats in [0, 1).")
normal = _types.Intrinsic("normal", "normal(type=float32): random floats of mean 0 and variance 1.")
random_bits = _types.Intrinsic("random_bits", "A random uint32.")
seed = _types.Intrinsic("seed", "seed(value, stream=the physical tile): restart this worker's generator.")
