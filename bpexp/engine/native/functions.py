"""Every elementwise op on vectors. exp and its kin are series in +, × and ÷, so processors agree on them."""

import math
import operator
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from fractions import Fraction

from bpexp.engine.native.assembly import Vector


@dataclass(frozen=True)
class Precision:
    integer: str
    """The type with as many bits."""
    mantissa: int
    bias: int
    exp_terms: int
    log_terms: int
    erf_terms: int
    erf_limit: int
    """From here on erf is 1."""
    root_half: int
    """The bits of √½."""


PRECISIONS = {
    "float": Precision("i32", 23, 127, 7, 5, 44, 4, *struct.unpack("i", struct.pack("f", math.sqrt(0.5)))),
    "double": Precision(
        "i64", 52, 1023, 13, 11, 100, 6, *struct.unpack("q", struct.pack("d", math.sqrt(0.5)))
    ),
}
LN2 = 0.6931471805599453
LN2_PARTS = {"float": (0.693359375, -2.1219444005469057e-4), "double": (LN2, 2.3190468138462996e-17)}
FLOAT_EXP = (1, 0.999999707, 0.499991495, 0.166676363, 0.0418979384, 0.00829031318)
"""The quintic through (0, 1) that is nearest to exp on ±½ ln 2, fitted by Lawson's method: off by 1e-7."""
PI_PARTS = (math.pi, 1.2246467991473532e-16, -2.9947698097183397e-33)


def maximum(a: Vector, b: Vector | float) -> Vector:
    """Give NaN if either is NaN, as torch does. With a constant b this is one instruction."""
    return _extreme("ogt", a, a.like(b))


def minimum(a: Vector, b: Vector | float) -> Vector:
    return _extreme("olt", a, a.like(b))


def _extreme(test: str, a: Vector, b: Vector) -> Vector:
    chosen = b.where(b.compare(test, a), a)
    is_a_known_number = b.name.startswith("splat") and "0x7ff8" not in b.name
    return chosen if is_a_known_number else chosen.where(b.compare("ord", b), b)


def polynomial(x: Vector, coefficients: Iterable[float]) -> Vector:
    """Evaluate by Horner's rule. The coefficients go from the constant term up."""
    *lower, highest = coefficients
    total = x.like(highest)
    for coefficient in reversed(lower):
        total = total.fma(x, coefficient)
    return total


def _reduced(x: Vector, sign: int = 1) -> tuple[Vector, Vector]:
    """Return r and 2ⁿ⁻¹, where x = sign · n ln 2 + r. 2ⁿ itself may overflow where the result doesn't."""
    p = PRECISIONS[x.kind]
    low, high = sorted(sign * n * LN2 for n in (0.9 - p.bias, p.bias + 1.4))
    r = x = minimum(maximum(x, low), high)
    shift = 1.5 * 2**p.mantissa + p.bias - 1  # adding this leaves a whole number in the lowest bits
    shifted = x.fma(sign / LN2, shift)
    n = shifted - shift
    for part in LN2_PARTS[x.kind]:
        r = n.fma(-sign * part, r)
    return r, shifted.convert("bitcast", p.integer).binary("shl", p.mantissa).convert("bitcast", x.kind)


def _twice_exp(r: Vector, sign: int = 1) -> Vector:
    terms = FLOAT_EXP if r.kind == "float" else [1 / math.factorial(k) for k in range(14)]
    return polynomial(r, (2 * sign**k * term for k, term in enumerate(terms)))


def exp(x: Vector) -> Vector:
    r, half = _reduced(x)
    return _twice_exp(r) * half


def expm1(x: Vector) -> Vector:
    r, half = _reduced(x)
    rest = r * polynomial(r, (1 / math.factorial(k + 1) for k in range(PRECISIONS[x.kind].exp_terms)))
    return rest.fma(half, half - 0.5) * 2


def sigmoid(x: Vector) -> Vector:
    r, half = _reduced(x, sign=-1)
    return x.like(1) / _twice_exp(r, sign=-1).fma(half, 1)


def tanh(x: Vector) -> Vector:
    t = expm1(minimum(abs(x), 20) * 2)
    return (t / (t + 2)).intrinsic("copysign", x)


def log(x: Vector) -> Vector:
    return _log(x, None)


def log1p(x: Vector) -> Vector:
    return _log(x + 1, x)


def _log(x: Vector, less_one: Vector | None) -> Vector:
    """Write x = 2ⁿ (1 + f) with f near 0. Then log(1 + f) = 2 artanh s, where s = f / (2 + f)."""
    p = PRECISIONS[x.kind]
    bits = x.convert("bitcast", p.integer)
    exponent = bits.binary("sub", p.root_half).binary("ashr", p.mantissa)
    m = bits.binary("sub", exponent.binary("shl", p.mantissa)).convert("bitcast", x.kind)
    n = (exponent if p.integer == "i32" else exponent.convert("trunc", "i32")).convert("sitofp", x.kind)
    f = m - 1 if less_one is None else less_one.where(n.compare("oeq", 0), m - 1)
    s = f / (f + 2)
    value = n.fma(LN2, s * polynomial(s * s, (2 / (2 * k + 1) for k in range(p.log_terms))))
    outside = x.like(-math.inf).where(x.compare("oeq", 0), math.nan)
    return value.where(x.compare("olt", math.inf), x).where(x.compare("ogt", 0), outside)


def erf(x: Vector) -> Vector:
    """Sum 2 / √π · x exp(−x²) Σ (2x²)ᵏ / (2k + 1)!!, whose terms never cancel."""
    p = PRECISIONS[x.kind]
    size = minimum(abs(x), p.erf_limit)
    scale = 32  # which keeps the coefficients within float32's range
    terms = (Fraction((2 * scale) ** k, math.prod(range(1, 2 * k + 2, 2))) for k in range(p.erf_terms))
    square = size * size
    total = polynomial(square * (1 / scale), map(float, terms)) * exp(-square)
    return minimum(total * size * (2 / math.sqrt(math.pi)), 1).intrinsic("copysign", x)


def _wave(x: Vector, offset: float) -> Vector:
    """Compute sin(x + offset · π) in float64, which is exact up to |x| = 1e15."""
    r = wide = cast(x, "double")
    n = wide.fma(1 / math.pi, offset).intrinsic("roundeven")
    for part in PI_PARTS:
        r = (n - offset).fma(-part, r)
    r = minimum(maximum(r, -2), 2)
    value = r * polynomial(r * r, ((-1) ** k / math.factorial(2 * k + 1) for k in range(12)))
    is_even = ((n * 0.5).intrinsic("floor") * 2).compare("oeq", n)
    return cast(value.where(is_even, -value), x.kind)


def sign(x: Vector) -> Vector:
    return x.like(1).where(x.compare("ogt", 0), x.like(-1).where(x.compare("olt", 0), 0))


def cast(x: Vector, kind: str) -> Vector:
    if x.kind in ("i1", "i8"):
        return x.convert("zext", "i32").convert("sitofp", kind)
    ops = {"float": "fpext", "double": "fptrunc", "i32": "sitofp", "i64": "sitofp"}
    return x if x.kind == kind else x.convert(ops[x.kind], kind)


def _comparison(test: str) -> Callable[[Vector, Vector], Vector]:
    return lambda a, b: a.compare(test, b)


FUNCTIONS: dict[str, Callable[..., Vector]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "abs")},
    **{f.__name__: f for f in (maximum, minimum, exp, expm1, sigmoid, tanh, log, log1p, erf, sign)},
    **{name: _comparison(f"o{name}") for name in ("lt", "le", "gt", "ge", "eq")},
    "ne": _comparison("une"),
    "div": operator.truediv,
    "plus_product": lambda term, a, b: a.fma(b, term),
    "minus_product": lambda term, a, b: (-a).fma(b, term),
    "expand": lambda x: x,
    "where": lambda condition, a, b: a.where(condition, b),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rsqrt": lambda x: x.like(1) / x.intrinsic("sqrt"),
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("roundeven"),
    "sin": lambda x: _wave(x, 0),
    "cos": lambda x: _wave(x, 0.5),
    "logical_and": lambda a, b: a.binary("and", b),
    "logical_or": lambda a, b: a.binary("or", b),
    "logical_not": lambda a: a.binary("xor", 1),
}
