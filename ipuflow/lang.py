"""The names that kernels use. docs/kernels.md defines them; they mean something only inside an `@ipu.kernel`."""

from ipuflow.kernels.types import TYPES, ArrayKind, Intrinsic

In, Out, InOut = ArrayKind("In"), ArrayKind("Out"), ArrayKind("InOut")

float32, float16, int32, uint32 = TYPES["float32"], TYPES["float16"], TYPES["int32"], TYPES["uint32"]
f16v2, f16v4 = TYPES["f16v2"], TYPES["f16v4"]
f32v2, f32v4 = TYPES["f32v2"], TYPES["f32v4"]
i32v2, i32v4 = TYPES["i32v2"], TYPES["i32v4"]

parallel = Intrinsic("parallel", "A range whose passes are shared among the six workers.")
unrolled = Intrinsic("unrolled", "A range of constants, whose loop is written out in full.")
worker = Intrinsic("worker", "This worker's number, from 0 to 5.")
barrier = Intrinsic("barrier", "Wait for all six workers.")
all_sum = Intrinsic("all_sum", "The sum of the six workers' values.")
all_max = Intrinsic("all_max", "The largest of the six workers' values.")
all_min = Intrinsic("all_min", "The smallest of the six workers' values.")

local = Intrinsic("local", "local(type, length): a small array of this worker's own.")
multiple_of = Intrinsic("multiple_of", "multiple_of(n, factor): n, with a promise about it.")
bitcast = Intrinsic("bitcast", "bitcast(x, type): the same bits as another type.")
asm = Intrinsic("asm", "asm(text, *arguments, returns=type): inline assembly.")

where = Intrinsic("where", "where(test, a, b): a or b, lane by lane.")
maximum = Intrinsic("maximum", "The larger of two values, or NaN if either is.")
minimum = Intrinsic("minimum", "The smaller of two values, or NaN if either is.")
copysign = Intrinsic("copysign", "copysign(x, y): x with the sign of y.")
isnan = Intrinsic("isnan", "Whether a float is a NaN.")
floor = Intrinsic("floor", "Round down, to a float.")
ceil = Intrinsic("ceil", "Round up, to a float.")
trunc = Intrinsic("trunc", "Round towards zero, to a float.")
rint = Intrinsic("rint", "Round to the nearest whole float, with ties to even.")

exp = Intrinsic("exp", "e to the power x.")
exp2 = Intrinsic("exp2", "2 to the power x.")
log = Intrinsic("log", "The natural logarithm.")
log2 = Intrinsic("log2", "The logarithm to base 2.")
pow = Intrinsic("pow", "pow(x, y): x ** y.")
sqrt = Intrinsic("sqrt", "The square root.")
rsqrt = Intrinsic("rsqrt", "1 / sqrt(x).")
tanh = Intrinsic("tanh", "The hyperbolic tangent.")
sigmoid = Intrinsic("sigmoid", "1 / (1 + exp(-x)).")
erf = Intrinsic("erf", "The error function.")
erfc = Intrinsic("erfc", "1 - erf(x), accurate where that is small.")
sin = Intrinsic("sin", "The sine of an angle in radians.")
cos = Intrinsic("cos", "The cosine of an angle in radians.")

uniform = Intrinsic("uniform", "uniform(type=float32): random floats in [0, 1).")
normal = Intrinsic("normal", "normal(type=float32): random floats of mean 0 and variance 1.")
random_bits = Intrinsic("random_bits", "A random uint32.")
seed = Intrinsic("seed", "seed(value, stream=the physical tile): restart this worker's generator.")
