"""The arithmetic that takes more than a line."""

import ctypes
import functools

import numpy as np

_libm = ctypes.CDLL("libm.so.6")
_double_fma = np.vectorize(ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", _libm)), "d")


def width(x):
    return 8 * x.itemsize


def unsigned(x):
    return x.view(f"u{x.itemsize}")


def signed(x):
    return x.view(f"i{x.itemsize}")


def wide(x):
    return x.astype(f"{x.dtype.kind}8")


def shift(count, x):
    """Only a count's low bits are used."""
    return (count & (width(x) - 1)).astype(x.dtype)


def bit_field(x, offset, bits):
    """Sign-extended if `x` is signed."""
    spare = width(x) - np.minimum(bits, width(x)).astype(x.dtype)
    return np.where(bits == 0, 0, x >> shift(offset, x) << spare >> spare)


def low_24(x):
    return x << 8 >> 8


def leading_zeros(x):
    """-1 for zero."""
    smeared = functools.reduce(lambda y, n: y | y >> n, (1, 2, 4, 8, 16, 32), x)
    return np.where(x == 0, -1, np.bitwise_count(~smeared).astype(np.int32))


def trailing_zeros(x):
    """-1 for zero."""
    return np.where(x == 0, -1, np.bitwise_count(~x & x - 1).astype(np.int32))


def reversed_bits(x):
    return sum((x >> i & 1) << (width(x) - 1 - i) for i in range(width(x)))


def permuted(high, low, selectors):
    data, result = wide(high) << 32 | low, 0
    for place in (0, 8, 16, 24):
        selector = selectors >> place & 0xFF
        sign = (data >> 16 * (selector & 3) + 15 & 1) * 0xFF
        byte = np.where(selector < 8, data >> 8 * selector & 0xFF, sign)
        byte = np.where(selector > 12, 0xFF, np.where(selector == 12, 0, byte))
        result = result | byte << place
    return result


def _sum_rounded_to_odd(a, b, c):
    """a * b + c as a double that then rounds to a narrower float as the exact value would."""
    product = wide(a) * b
    total = product + c
    from_c = total - product
    lost = ((product - (total - from_c)) + (c - from_c)) * total
    return ((signed(total) - (lost < 0)) | (abs(lost) > 0)).view(np.float64)


def fma(a, b, c):
    if a.dtype == np.float64:
        return _double_fma(a, b, c)
    return _sum_rounded_to_odd(a, b, c).astype(a.dtype)


def is_subnormal(x):
    return (x != 0) & (abs(x) < np.finfo(x.dtype).tiny)


def is_signalling(x):
    return np.isnan(x) & (unsigned(x) >> (np.finfo(x.dtype).nmant - 1) & 1 == 0)


def is_of_class(x, classes):
    sizes = [x == 0, is_subnormal(x), np.isfinite(x)]
    size = np.select(sizes, [0, 1, 2], 3)
    number = np.where(np.isnan(x), ~is_signalling(x), np.where(np.signbit(x), 5 - size, 6 + size))
    return classes >> number.astype(classes.dtype) & 1 == 1


def _extreme(takes_first, a, b):
    """In IEEE mode a quiet NaN loses, and a signalling one wins."""
    if a.dtype.kind == "f" and (np.isnan(a).any() or np.isnan(b).any()):
        chosen = np.where(takes_first | np.isnan(b), a, b)
        return np.where(is_signalling(a) | is_signalling(b), a + b, chosen)
    return np.where(takes_first, a, b)


def maximum(a, b):
    return _extreme((a > b) | (a == b) & np.signbit(b), a, b)


def minimum(a, b):
    return _extreme((a < b) | (a == b) & np.signbit(a), a, b)


def median(a, b, c):
    middle = maximum(minimum(a, b), minimum(maximum(a, b), c))
    return np.where(np.isnan(a) | np.isnan(b) | np.isnan(c), minimum(minimum(a, b), c), middle)


def truncated(x, dtype):
    """To an integer, saturating. NaN gives 0."""
    limits = np.iinfo(dtype)
    return np.clip(np.where(np.isnan(x), 0, wide(x)), limits.min, limits.max).astype(dtype)


def transcendental(function):
    """The hardware is within 1 ulp of this. In float32 it flushes subnormals, in and out."""

    def flushed(x):
        return np.where(is_subnormal(x), 0 * x, x) if x.dtype == np.float32 else x

    return lambda x: flushed(function(wide(flushed(x))).astype(x.dtype))


def _exponent(x):
    """As stored, with its bias."""
    return (unsigned(abs(x)) >> np.finfo(x.dtype).nmant).astype(np.int32)


# A division scales its operands away from the ends of the range, refines a reciprocal, and scales
# back. As the manuals print these steps they do not fit together: v_div_fmas multiplies by 2^32
# after a scale by 2^64 either way, and a denominator near overflow is scaled up. Here the sizes and
# directions are those with which LLVM's sequence rounds correctly, as LLVM's guide says it does.


def division_scale(x, denominator, numerator):
    """`x`, which is one of the other two, scaled; and whether the quotient must be scaled back."""
    gap, tiny, power = (96, 23, 64) if x.dtype == np.float32 else (768, 53, 128)
    limits, spread = np.finfo(x.dtype), _exponent(numerator) - _exponent(denominator)
    tiny_reciprocal = abs(denominator) > 1 / limits.tiny
    tiny_quotient = abs(numerator.astype(np.longdouble) / denominator) < limits.tiny
    is_denominator, is_numerator = x == denominator, x == numerator
    cases = (  # when, the direction of the scale, whether to scale back
        (spread >= gap, 1 * is_denominator, True),
        (is_subnormal(denominator), 1, False),
        (tiny_reciprocal & tiny_quotient, -1 * is_denominator, True),
        (tiny_reciprocal, -1, False),
        (tiny_quotient, 1 * is_numerator, True),
        (_exponent(numerator) <= tiny, 1, False),
    )
    conditions, directions, flags = zip(*cases, strict=True)
    scaled = np.ldexp(x, power * np.select(conditions, directions, 0))
    has_zero = (denominator == 0) | (numerator == 0)
    return np.where(has_zero, np.nan, scaled), np.select(conditions, flags, False) & ~has_zero


def division_fma(a, b, quotient, scales_back):
    """A float32 is rounded once. A double that comes out subnormal is rounded twice."""
    power = np.where(abs(quotient) >= 1, 1, -1) * scales_back
    if a.dtype == np.float64:
        return np.ldexp(fma(a, b, quotient), 128 * power)
    return np.ldexp(_sum_rounded_to_odd(a, b, quotient), 64 * power)


def division_fixup(quotient, denominator, numerator):
    limits, spread = np.finfo(quotient.dtype), _exponent(numerator) - _exponent(denominator)
    is_special = ~np.isfinite(denominator) | ~np.isfinite(numerator)
    is_special |= (denominator == 0) | (numerator == 0)
    size = np.select(
        [is_special, spread < limits.minexp - limits.nmant - 1, ~np.isfinite(quotient)],
        [abs(numerator / denominator), 0, np.inf],
        abs(quotient),
    )
    return np.where(np.signbit(denominator) != np.signbit(numerator), -size, size)
