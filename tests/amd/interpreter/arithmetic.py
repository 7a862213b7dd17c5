"""What each scalar and vector ALU instruction computes.

A signature gives the types of the results, then of the sources, in the assembly's order. One that
the assembly does not show is `name:type`, where `result` names the first result's old value and
`lane` a lane's number. `T` stands for each of the types that follow the definition, and a name's
`{}` for the same. Where CDNA 3 and RDNA 3 name an instruction differently, both names stand.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .numerics import (
    bit_field,
    division_fixup,
    division_fma,
    division_scale,
    fma,
    is_of_class,
    leading_zeros,
    low_24,
    maximum,
    median,
    minimum,
    permuted,
    reversed_bits,
    shift,
    trailing_zeros,
    transcendental,
    truncated,
    unsigned,
    wide,
)


class Definition(NamedTuple):
    results: list[str]
    sources: list[str]
    compute: Callable


DEFINITIONS = {}


def define(names, signature, compute, types="-"):
    for kind in types.split():
        results, sources = signature.replace("scc", "scc:u32").replace("T", kind).split("<-")
        for name in names.split():
            DEFINITIONS[name.format(kind)] = Definition(results.split(), sources.split(), compute)


def same(x):
    return x


def tested(compute):
    """The result, and whether it is not zero."""
    return lambda *sources: (result := compute(*sources), result != 0)


def carried(total):
    """A sum or difference of unsigned words, and its carry or borrow."""
    return total, total >> 32 != 0


def overflowed(total):
    return total, total != total.astype(np.int32)


def saving(combine):
    """The old exec, the new one, and whether any lane is left."""
    return lambda a, old: (old, new := combine(a, old), new != 0)


def multiply_add_64(a, b, c):
    """Bit 64 of the 65-bit sum goes with it."""
    product = wide(a) * b
    total = product + c
    return total, (unsigned(total) < unsigned(c)) ^ (product < 0) ^ (c < 0)


def of_lane(x, lane, lanes):
    x, lane, _ = np.broadcast_arrays(x, lane, lanes)
    return np.take_along_axis(x, lane[:, :1] % lanes.size, 1)


BITS, WORDS, FLOATS = "b32 b64", "i32 u32", "f16 f32 f64"
SHORTS, INTEGERS = "i16 u16", "i16 u16 i32 u32 i64 u64"
LOGIC = {
    "and": lambda a, b: a & b,
    "or": lambda a, b: a | b,
    "xor": lambda a, b: a ^ b,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "andn2": lambda a, b: a & ~b,
    "and_not1": lambda a, b: a & ~b,
    "orn2": lambda a, b: a | ~b,
    "or_not1": lambda a, b: a | ~b,
}
ORDERS = {name: getattr(operator, name) for name in ("lt", "eq", "le", "gt", "ge")}
FLOAT_ORDERS = ORDERS | {"lg": lambda a, b: (a < b) | (a > b)}
FLOAT_ORDERS |= {f"n{name}": lambda a, b, f=f: ~f(a, b) for name, f in FLOAT_ORDERS.items()}
FLOAT_ORDERS |= {"o": lambda a, b: (a == a) & (b == b), "u": lambda a, b: (a != a) | (b != b)}

# fmt: off

# Scalar
define("s_mov_{}", "T <- T", same, BITS)
define("s_movk_i32", "i32 <- i16", same)
define("s_sext_i32_i16", "i32 <- i16", same)
define("s_sext_i32_i8", "i32 <- i32", lambda a: a.astype(np.int8))
define("s_cselect_{}", "T <- T T scc", lambda a, b, scc: np.where(scc, a, b), BITS)
define("s_add_u32", "u32 scc <- u32 u32", lambda a, b: carried(wide(a) + b))
define("s_sub_u32", "u32 scc <- u32 u32", lambda a, b: carried(wide(a) - b))
define("s_addc_u32", "u32 scc <- u32 u32 scc", lambda a, b, c: carried(wide(a) + b + c))
define("s_subb_u32", "u32 scc <- u32 u32 scc", lambda a, b, c: carried(wide(a) - b - c))
define("s_add_i32", "i32 scc <- i32 i32", lambda a, b: overflowed(wide(a) + b))
define("s_sub_i32", "i32 scc <- i32 i32", lambda a, b: overflowed(wide(a) - b))
define("s_addk_i32", "i32 scc <- result:i32 i16", lambda a, b: overflowed(wide(a) + b))
define("s_mul_i32", "i32 <- i32 i32", operator.mul)
define("s_mulk_i32", "i32 <- result:i32 i16", operator.mul)
define("s_mul_hi_{} v_mul_hi_{}", "T <- T T", lambda a, b: wide(a) * b >> 32, WORDS)
define("s_min_{}", "T scc <- T T", lambda a, b: (np.minimum(a, b), a < b), WORDS)
define("s_max_{}", "T scc <- T T", lambda a, b: (np.maximum(a, b), a >= b), WORDS)
define("s_abs_i32", "i32 scc <- i32", tested(abs))
define("s_not_{}", "T scc <- T", tested(operator.invert), BITS)
for name, combine in LOGIC.items():
    define(f"s_{name}_{{}}", "T scc <- T T", tested(combine), BITS)
    define(f"s_{name}_saveexec_b32", "b32 exec_lo:b32 scc <- b32 exec_lo:b32", saving(combine))
    define(f"s_{name}_saveexec_b64", "b64 exec:b64 scc <- b64 exec:b64", saving(combine))
define("s_lshl_{}", "T scc <- T u32", tested(lambda a, n: a << shift(n, a)), BITS)
define("s_lshr_{}", "T scc <- T u32", tested(lambda a, n: a >> shift(n, a)), BITS)
define("s_ashr_{}", "T scc <- T u32", tested(lambda a, n: a >> shift(n, a)), "i32 i64")
define("s_bfe_{}", "T scc <- T u32", tested(lambda a, b: bit_field(a, b, b >> 16 & 127)),
       "i32 u32 i64 u64")
define("s_bfm_b32 v_bfm_b32", "b32 <- u32 u32", lambda n, at: (1 << (n & 31)) - 1 << (at & 31))
define("s_brev_{} v_bfrev_{}", "T <- T", reversed_bits, BITS)
define("s_bcnt1_i32_{}", "i32 scc <- T", tested(np.bitwise_count), BITS)
define("s_ff1_i32_{} s_ctz_i32_{}", "i32 <- T", trailing_zeros, BITS)
define("s_flbit_i32_b32 s_clz_i32_u32 v_ffbh_u32 v_clz_i32_u32", "i32 <- u32", leading_zeros)
define("s_flbit_i32_b64 s_clz_i32_u64", "i32 <- u64", leading_zeros)
define("s_flbit_i32 s_cls_i32 v_ffbh_i32 v_cls_i32", "i32 <- i32",
       lambda a: leading_zeros(unsigned(a ^ a >> 31)))
define("s_bitset0_b32", "b32 <- u32 result:b32", lambda n, a: a & ~(1 << (n & 31)))
define("s_bitset1_b32", "b32 <- u32 result:b32", lambda n, a: a | 1 << (n & 31))
define("s_bitcmp0_{}", "scc <- T u32", lambda a, n: a >> shift(n, a) & 1 == 0, BITS)
define("s_bitcmp1_{}", "scc <- T u32", lambda a, n: a >> shift(n, a) & 1 == 1, BITS)
define("s_pack_ll_b32_b16", "b32 <- b32 b32", lambda a, b: a & 0xFFFF | b << 16)
for name, compare in (ORDERS | {"lg": operator.ne}).items():
    define(f"s_cmp_{name}_{{}}", "scc <- T T", compare, "i32 u32 u64")
    define(f"s_cmpk_{name}_i32", "scc <- i32 i16", compare)
    define(f"s_cmpk_{name}_u32", "scc <- u32 u16", compare)

# Vector: moves, and across lanes
define("v_mov_{} v_accvgpr_read_{} v_accvgpr_write_{} v_accvgpr_mov_{}", "T <- T", same, BITS)
define("v_cndmask_b32", "b32 <- b32 b32 mask", lambda a, b, mask: np.where(mask, b, a))
define("v_readlane_b32", "b32 <- b32 u32 lane:u32", of_lane)
define("v_readfirstlane_b32", "b32 <- b32 exec:mask lane:u32",
       lambda a, mask, lanes: of_lane(a, mask.argmax(1, keepdims=True), lanes))
define("v_writelane_b32", "b32 <- b32 u32 lane:u32 result:b32",
       lambda a, lane, lanes, old: np.where(lanes == lane % lanes.size, a, old))
define("v_mbcnt_lo_u32_b32", "u32 <- b32 u32 lane:u32",
       lambda a, b, lane: b + np.bitwise_count(a & (1 << wide(lane)) - 1))
define("v_mbcnt_hi_u32_b32", "u32 <- b32 u32 lane:u32",
       lambda a, b, lane: b + np.bitwise_count(a & (1 << wide(lane)) - 1 >> 32))

# Vector: comparisons
for prefix, result in (("v_cmp", "mask"), ("v_cmpx", "exec:mask")):
    define(f"{prefix}_class_{{}}", f"{result} <- T u32", is_of_class, FLOATS)
    for name, compare in (ORDERS | {"ne": operator.ne}).items():
        define(f"{prefix}_{name}_{{}}", f"{result} <- T T", compare, INTEGERS)
    for name, compare in FLOAT_ORDERS.items():
        define(f"{prefix}_{name}_{{}}", f"{result} <- T T", compare, FLOATS)

# Vector: integers and floats alike
NUMBERS = f"{SHORTS} {WORDS} {FLOATS}"
define("v_add_{} v_add_nc_{}", "T <- T T", operator.add, NUMBERS)
define("v_sub_{} v_sub_nc_{}", "T <- T T", operator.sub, NUMBERS)
define("v_subrev_{} v_subrev_nc_{}", "T <- T T", lambda a, b: b - a, NUMBERS)
define("v_min_{}", "T <- T T", minimum, NUMBERS)
define("v_max_{}", "T <- T T", maximum, NUMBERS)
define("v_min3_{}", "T <- T T T", lambda a, b, c: minimum(minimum(a, b), c), NUMBERS)
define("v_max3_{}", "T <- T T T", lambda a, b, c: maximum(maximum(a, b), c), NUMBERS)
define("v_minmax_{}", "T <- T T T", lambda a, b, c: maximum(minimum(a, b), c), NUMBERS)
define("v_maxmin_{}", "T <- T T T", lambda a, b, c: minimum(maximum(a, b), c), NUMBERS)
define("v_med3_{}", "T <- T T T", median, NUMBERS)

# Vector: integers
define("v_add_co_u32", "u32 mask <- u32 u32", lambda a, b: (total := a + b, total < a))
define("v_sub_co_u32", "u32 mask <- u32 u32", lambda a, b: (a - b, b > a))
define("v_subrev_co_u32", "u32 mask <- u32 u32", lambda a, b: (b - a, a > b))
define("v_addc_co_u32 v_add_co_ci_u32", "u32 mask <- u32 u32 mask",
       lambda a, b, c: carried(wide(a) + b + c))
define("v_subb_co_u32 v_sub_co_ci_u32", "u32 mask <- u32 u32 mask",
       lambda a, b, c: carried(wide(a) - b - c))
define("v_subbrev_co_u32 v_subrev_co_ci_u32", "u32 mask <- u32 u32 mask",
       lambda a, b, c: carried(wide(b) - a - c))
define("v_add3_u32", "u32 <- u32 u32 u32", lambda a, b, c: a + b + c)
define("v_sad_u32", "u32 <- u32 u32 u32", lambda a, b, c: np.maximum(a, b) - np.minimum(a, b) + c)
define("v_xad_u32", "u32 <- u32 u32 u32", lambda a, b, c: (a ^ b) + c)
define("v_mul_lo_{}", "T <- T T", operator.mul, "u16 u32")
define("v_mad_{} v_mad_legacy_{}", "T <- T T T", lambda a, b, c: a * b + c, SHORTS)
for kind, narrow, wider in (("u32", "u24", "u64"), ("i32", "i24", "i64")):
    define(f"v_mul_{{}}_{narrow}", "T <- T T", lambda a, b: low_24(a) * low_24(b), kind)
    define(f"v_mul_hi_{{}}_{narrow}", "T <- T T",
           lambda a, b: wide(low_24(a)) * low_24(b) >> 32, kind)
    define(f"v_mad_{{}}_{narrow}", "T <- T T T", lambda a, b, c: low_24(a) * low_24(b) + c, kind)
    define(f"v_mad_{wider}_{{}}", f"{wider} mask <- T T {wider}", multiply_add_64, kind)

# Vector: bits
for name in ("and", "or", "xor", "xnor"):
    define(f"v_{name}_{{}}", "T <- T T", LOGIC[name], "b16 b32")
define("v_not_b32", "b32 <- b32", operator.invert)
define("v_or3_b32", "b32 <- b32 b32 b32", lambda a, b, c: a | b | c)
define("v_xor3_b32", "b32 <- b32 b32 b32", lambda a, b, c: a ^ b ^ c)
define("v_and_or_b32", "b32 <- b32 b32 b32", lambda a, b, c: a & b | c)
define("v_lshlrev_{}", "T <- u32 T", lambda n, a: a << shift(n, a), "b16 b32 b64")
define("v_lshrrev_{}", "T <- u32 T", lambda n, a: a >> shift(n, a), "b16 b32 b64")
define("v_ashrrev_{}", "T <- u32 T", lambda n, a: a >> shift(n, a), "i16 i32 i64")
define("v_lshl_or_b32", "b32 <- b32 u32 b32", lambda a, n, c: a << (n & 31) | c)
define("v_lshl_add_u32", "u32 <- u32 u32 u32", lambda a, n, c: (a << (n & 31)) + c)
define("v_lshl_add_u64", "u64 <- u64 u32 u64", lambda a, n, c: (a << (n & 7)) + c)
define("v_add_lshl_u32", "u32 <- u32 u32 u32", lambda a, b, n: a + b << (n & 31))
define("v_bfe_{}", "T <- T u32 u32", lambda a, at, n: bit_field(a, at, n & 31), WORDS)
define("v_bfi_b32", "b32 <- b32 b32 b32", lambda mask, a, b: mask & a | ~mask & b)
define("v_alignbit_b32", "b32 <- b32 b32 u32", lambda a, b, n: (wide(a) << 32 | b) >> (n & 31))
define("v_perm_b32", "b32 <- b32 b32 u32", permuted)
define("v_bcnt_u32_b32", "u32 <- b32 u32", lambda a, b: np.bitwise_count(a) + b)
define("v_ffbl_b32 v_ctz_i32_b32", "i32 <- b32", trailing_zeros)

# Vector: floats
define("v_mul_{}", "T <- T T", operator.mul, FLOATS)
define("v_fma_{} v_fmaak_{} v_fmamk_{}", "T <- T T T", fma, FLOATS)
define("v_fmac_{}", "T <- T T result:T", fma, FLOATS)
define("v_floor_{}", "T <- T", np.floor, FLOATS)
define("v_ceil_{}", "T <- T", np.ceil, FLOATS)
define("v_trunc_{}", "T <- T", np.trunc, FLOATS)
define("v_rndne_{}", "T <- T", np.rint, FLOATS)
define("v_fract_{}", "T <- T",
       lambda a: np.minimum(a - np.floor(a), 1 - np.finfo(a.dtype).epsneg), FLOATS)
define("v_ldexp_{}", "T <- T i32", np.ldexp, "f32 f64")
define("v_frexp_mant_{}", "T <- T", lambda a: np.frexp(a)[0], FLOATS)
define("v_frexp_exp_i32_{}", "i32 <- T", lambda a: np.frexp(a)[1] * np.isfinite(a), "f32 f64")
define("v_rcp_{} v_rcp_iflag_{}", "T <- T", transcendental(np.reciprocal), FLOATS)
define("v_sqrt_{}", "T <- T", transcendental(np.sqrt), FLOATS)
define("v_rsq_{}", "T <- T", transcendental(lambda a: 1 / np.sqrt(a)), FLOATS)
define("v_exp_{}", "T <- T", transcendental(np.exp2), "f16 f32")
define("v_log_{}", "T <- T", transcendental(np.log2), "f16 f32")
define("v_sin_f32", "f32 <- f32", lambda a: np.sin(2 * np.pi * np.fmod(wide(a), 1)))
define("v_cos_f32", "f32 <- f32", lambda a: np.cos(2 * np.pi * np.fmod(wide(a), 1)))
define("v_div_scale_{}", "T mask <- T T T", division_scale, "f32 f64")
define("v_div_fmas_{}", "T <- T T T vcc:mask", division_fma, "f32 f64")
define("v_div_fixup_{}", "T <- T T T", division_fixup, FLOATS)

# Vector: conversions. Writing a result rounds it to its type, to nearest even.
define("v_cvt_f32_{}", "f32 <- T", same, "f16 f64 i32 u32")
define("v_cvt_f64_{}", "f64 <- T", same, "f32 i32 u32")
define("v_cvt_f16_{}", "f16 <- T", same, "f32 i16 u16")
define("v_cvt_i32_{}", "i32 <- T", lambda a: truncated(a, np.int32), "f32 f64")
define("v_cvt_u32_{}", "u32 <- T", lambda a: truncated(a, np.uint32), "f32 f64")
for byte in range(4):
    define(f"v_cvt_f32_ubyte{byte}", "f32 <- u32", lambda a, n=8 * byte: a >> n & 0xFF)
define("v_pack_b32_f16", "b32 <- f16 f16", lambda a, b: wide(unsigned(b)) << 16 | unsigned(a))

# fmt: on
