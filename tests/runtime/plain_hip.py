"""Ordinary HIP, and what it must give on any device. Each check takes a handle and a folder."""

import math
import statistics
import struct

import numpy as np

from .kernels import launch, written

H = np.float16
_QUANTILE = statistics.NormalDist().inv_cdf
_IN_PYTHON = {
    **dict.fromkeys("acos asin atan atanh cbrt ceil cos cosh erf erfc exp exp2 expm1".split()),  # noqa: SIM905
    **dict.fromkeys("asinh fabs floor lgamma log log10 log1p log2 sin sinh sqrt tan".split()),  # noqa: SIM905
    **{"tanh": None, "trunc": None, "tgamma": math.gamma, "acosh": math.acosh},
    **{"exp10": lambda x: 10**x, "rsqrt": lambda x: x**-0.5, "rcbrt": lambda x: x ** (-1 / 3)},
    **{"sinpi": lambda x: math.sin(math.pi * x), "cospi": lambda x: math.cos(math.pi * x)},
    **{"normcdf": lambda x: (1 + math.erf(x / 2**0.5)) / 2, "logb": lambda x: -1},
    **dict.fromkeys(("rint", "nearbyint", "round", "lrint", "lround", "llrint", "llround"), round),
    "ilogb": lambda x: -1,
    **{"normcdfinv": _QUANTILE, "erfinv": lambda x: _QUANTILE((x + 1) / 2) / 2**0.5},
    "erfcinv": lambda x: -_QUANTILE(x / 2) / 2**0.5,
}
_BINARY = {
    **{name: getattr(math, name) for name in ("atan2", "copysign", "fmod", "hypot", "pow")},
    **{"remainder": math.remainder, "fmax": max, "fmin": min, "fdim": lambda a, b: max(a - b, 0)},
}


def _functions(suffix, literal):
    """Of x, which is 0.75."""
    for name, function in _IN_PYTHON.items():
        shift = name == "acosh"
        yield (
            f"{name}{suffix}({literal} + {+shift})",
            (function or getattr(math, name))(0.75 + shift),
        )
    for name, function in _BINARY.items():
        yield f"{name}{suffix}({literal}, -2 * {literal})", function(0.75, -1.5)


def _bits(x):
    return struct.unpack("i", struct.pack("f", x))[0]


# The kernel has `float x = 0.75`, `double d = 0.75` and `int n = 7`.
EXPRESSIONS = {
    "floats": {
        **dict(_functions("f", "x")),
        **dict(_functions("", "x")),
        **{"sizeof sqrt(x)": 4, "sizeof fmax(x, x)": 4, "sizeof abs(x)": 4, "sizeof(max(x, x))": 4},
        **{"max(x, 2.0f)": 2, "min(x, 2.0f)": 0.75, "max(x, NAN)": 0.75, "min(NAN, x)": 0.75},
        **{"max(x, 1)": 1, "abs(-x)": 0.75, "fmaf(x, x, 1)": 1.5625, "fma(x, x, x)": 1.3125},
        **{"ldexpf(x, n)": 96, "scalbnf(x, n)": 96, "nextafterf(x, 1) - x": 2**-24},
        **{"isnan(x)": 0, "isnan(NAN)": 1, "isinf(-INFINITY)": 1, "isfinite(x)": 1},
        **{"!!signbit(-x)": 1, "FLT_MAX": float(np.finfo("f").max), "FLT_EPSILON": 2**-23},
        **{"FLT_MIN": 2**-126, "M_PI": math.pi, "M_SQRT1_2": 0.5**0.5, "M_LN2": math.log(2)},
        **{"erfinvf(x - 1)": _QUANTILE(0.375) / 2**0.5, "erfinvf(x - x)": 0, 'isnan(nanf(""))': 1},
        **{"erfinvf(x + 0.25f)": math.inf, "isnan(erfinvf(2 * x))": 1, "rhypotf(x, 1)": 0.8},
        **{"norm3df(x, 1, 3)": 3.25, "normcdfinvf(x * 0x1p-100f)": _QUANTILE(0.75 * 2**-100)},
        "[&] { float s, c; sincospif(x, &s, &c); return s / c; }()": -1,
        "[&] { float s, c; sincosf(x, &s, &c); return s / c; }()": math.tan(0.75),
        "[&] { int e; float m = frexpf(8 * x, &e); return m + e; }()": 3.75,
        "[&] { float whole; float part = modff(9 * x, &whole); return whole - part; }()": 5.25,
    },
    "doubles": {
        **dict(_functions("", "d")),
        **{"sizeof sqrt(d)": 8, "sqrt(n)": 7**0.5, "pow(x, 2)": 0.5625, "max(x, 2 * d)": 1.5},
        **{"__dadd_rn(d, d)": 1.5, "__dmul_rn(d, d)": 0.5625, "__double2int_rn(2 * d)": 2},
        **{"__double2hiint(d)": 0x3FE80000, "__hiloint2double(0x3fe80000, n - 7)": 0.75},
        **{"__longlong_as_double(__double_as_longlong(d))": 0.75, "DBL_EPSILON": 2**-52},
    },
    "intrinsics": {
        **{f"__{f}f(x)": getattr(math, f)(0.75) for f in ("exp", "log", "log2", "log10")},
        **{f"__{f}f(x)": getattr(math, f)(0.75) for f in ("sin", "cos", "tan")},
        **{"__exp10f(x)": 10**0.75, "__powf(x, 3)": 0.75**3, "__fdividef(x, 3)": 0.25},
        **{"__saturatef(2 * x)": 1, "__saturatef(-x)": 0, "__frcp_rn(x)": 4 / 3},
        **{"__fsqrt_rn(x)": 0.75**0.5, "__frsqrt_rn(x)": 0.75**-0.5, "__fmaf_rn(x, x, x)": 1.3125},
        **{"__fadd_rn(x, 1)": 1.75, "__fsub_rn(x, 1)": -0.25, "__fmul_rn(x, 2)": 1.5},
        **{"__fdiv_rn(x, 3)": 0.25, "__float2int_rn(x + 1.75f)": 2, "__float2int_rz(-3 * x)": -2},
        **{"__float2int_rd(-x)": -1, "__float2uint_ru(x)": 1, "__float2ll_rn(2 * x)": 2},
        **{"__int2float_rn(n)": 7, "__float_as_int(x)": _bits(0.75), "__ldg(in + 1)": 7},
        "__uint_as_float(__float_as_uint(x) ^ 1u << 31)": -0.75,
        "[&] { float s, c; __sincosf(x, &s, &c); return s / c; }()": math.tan(0.75),
    },
    "integers": {
        **{"min(n, 3)": 3, "max(-n, -9)": -7, "max(n, 1u)": 7, "min(n * 1ll << 40, 5ll)": 5},
        **{"min(n, 9ll)": 7, "min(size_t(n), size_t(8))": 7, "abs(-n)": 7, "llabs(-n)": 7},
        **{"__popc(n)": 3, "__popcll(-n)": 62, "__clz(n)": 29, "__clz(n - 7)": 32},
        **{"__clzll(n)": 61, "__ffs(8 * n)": 4, "__ffs(n - 7)": 0, "__ffsll(n * 1ll << 40)": 41},
        **{"__brev(n)": 7 << 29, "__brevll(n) >> 60": 14, "__mulhi(-n, 1 << 30)": -2},
        **{"__umulhi(n, 1u << 31)": 3, "__mul64hi(-n, 1ll << 62)": -2, "__mul24(-n, 3)": -21},
        **{"__umul64hi(n, 1ull << 63)": 3, "__umul24(n + (1 << 24), 3)": 21},
        **{"__sad(-n, 3, 1)": 11, "__usad(n, 9, 1)": 3, "__funnelshift_r(0, n, 8)": 7 << 24},
        **{"__funnelshift_l(1u << 31, n, 1)": 15, "__byte_perm(0x33221100, n, 0x5143)": 0x110733},
        **{"sizeof(uint16_t) + sizeof(std::int64_t)": 10, "INT_MAX": 2**31 - 1, "uint(n)": 7},
        **{"INT64_MIN / 4": -(2**61), "hipBlockDim_x + hipGridDim_y + hipThreadIdx_z": 2},
        "[&] { int copy; memcpy(&copy, &x, 4); return copy; }()": _bits(0.75),
        "[&] { const int warpSize = n; return warpSize; }()": 7,
        "dim3(n).x + dim3(n).z": 8,
    },
    "vectors": {
        **{"sizeof(float4) + alignof(float4)": 32, "alignof(float2)": 8, "sizeof(float3)": 12},
        **{"alignof(uchar4)": 4, "alignof(short4)": 8, "alignof(double2)": 16},
        **{"make_float2(x, 2).y": 2, "make_int3(1, 2, n).z": 7, "make_uchar4(1, 2, 3, n).w": 7},
        "(make_float4(x, 1, 2, 3) + make_float4(1, 1, 1, x)).w": 3.75,
        "(2 * make_float2(1, x) * 1.0 - 1.0f).y": 0.5,
        "(-make_float3(1, x, 3) / make_float3(1, 3, 1)).y": -0.25,
        "(make_uint4(1, n, 3, 4) << 2u ^ 1u).y": 29,
        "[&] { float4 v = {x, x, x, x}; v *= 2; v += v; return v.z; }()": 3,
        "make_int2(n, 1) == make_int2(7, 1)": 1,
        "make_int2(n, 1) != make_int2(7, 2)": 1,
        "reinterpret_cast<const float4*>(in)->y": 7,
    },
    "halves": {
        "__half2float(__float2half(x / 7))": float(H(np.float32(0.75) / np.float32(7))),
        "float(half(x) * half(x) + half(n))": 7.5625,
        "float(__hdiv(half(1.0f), half(n)))": float(H(1) / H(7)),
        "__half_as_ushort(__hneg(half(x)))": 0xBA00,
        **{"float(__hfma(half(x), half(n), half(x)))": 6, "float(__hmax(half(x), half(n)))": 7},
        **{"half(x) < half(n)": 1, "__hge(half(x), half(n))": 0, "__hisnan(half(NAN))": 1},
        **{"float(hsqrt(half(x * x)))": 0.75, "float(hfloor(half(3 * x)))": 2},
        **{"sizeof(half2) + alignof(half2)": 8, "__high2float(__floats2half2_rn(1, x))": 0.75},
        "__half22float2(__hfma2(__float2half2_rn(x), make_half2(1.0f, 2.0f), half2(x, x))).y": 2.25,
        "__low2float(__hmul2(__float22half2_rn(make_float2(x, 1)), __half2half2(half(n))))": 5.25,
        "float(_Float16(x) / _Float16(n) + _Float16(0))": float(H(0.75) / H(7)),
        "[&] { _Float16 h = x; h += h; float f = 2 * h; return f * h + (h > 1); }()": 5.5,
        "float(hip_bfloat16(x + 0.003f))": 0.75390625,
        "float(hip_bfloat16(x) * hip_bfloat16(float(n)))": 5.25,
    },
}
_INCLUDES = "".join(
    f"#include <{name}>\n"
    for name in ("hip/hip_runtime.h", "hip/hip_fp16.h", "cstdint", "cfloat", "math.h")
)


def expressions_kernel(folder, group):
    body = "const float x = in[0]; const double d = x; const int n = in[1];"
    body += "".join(f"\nout[{i}] = {text};" for i, text in enumerate(EXPRESSIONS[group]))
    return written(folder, "const float* in, double* out", body, _INCLUDES)


def check_expressions(handle, folder, group):
    expected = EXPRESSIONS[group]
    given, out = np.array([0.75, 7, 0, 0], "f"), np.full(len(expected), np.nan)
    launch(expressions_kernel(folder, group), given, out.view(np.int64), block=1, handle=handle)
    tolerance = {"floats": 2e-6, "intrinsics": 2e-6, "doubles": 1e-14}.get(group, 0)
    wrong = {
        text: (got, right)
        for (text, right), got in zip(expected.items(), out, strict=True)
        if not math.isclose(got, right, rel_tol=tolerance)
    }
    assert not wrong, wrong


def check_shuffles(handle, folder):
    calls = [
        *("__shfl(v, 3)", "__shfl(v, 11, 8)", "__shfl_up(v, 3)", "__shfl_up(v, 1, 4)"),
        *("__shfl_down(v, 5)", "__shfl_down(v, 2, 8)", "__shfl_xor(v, 17)", "__shfl_xor(v, 1, 2)"),
        *("__shfl_xor(float(v), 2)", "__shfl_down(v * 1ll << 33, 1) >> 33"),
        *("__popcll(__ballot(v % 4 == 0))", "__ballot(v % warpSize == 9)", "__lane_id()"),
        *("__any(v == 70)", "__all(v != 70)", "warpSize"),
    ]
    body = "const int v = threadIdx.x;"
    body += "".join(f"\nout[{i} * 128 + v] = {call};" for i, call in enumerate(calls))
    out = np.full((len(calls), 128), -1, np.int32)
    launch(written(folder, "int* out", body), out, block=128, handle=handle)

    wave, v = handle.properties.wave_size, np.arange(128)
    lane = v % wave
    expected = [
        *(v - lane + 3, v - v % 8 + 3, v - 3 * (lane >= 3), v - (v % 4 > 0)),
        *(v + 5 * (lane + 5 < wave), v + 2 * (v % 8 < 6), v ^ 17, v ^ 1),
        *(v ^ 2, v + (lane + 1 < wave), wave // 4, 1 << 9, lane),
        *(v // wave == 70 // wave, v // wave != 70 // wave, wave),
    ]
    for call, got, right in zip(calls, out, expected, strict=True):
        assert (got == right).all(), (call, got)


def check_block_votes(handle, folder):
    body = """
        const int t = threadIdx.x;
        out[t] = __syncthreads_count(t % 3 == 0);
        out[128 + t] = !!__syncthreads_or(t == 70);
        out[256 + t] = !!__syncthreads_and(t);"""
    out = np.full((3, 128), -1, np.int32)
    launch(written(folder, "int* out", body), out, block=128, handle=handle)
    assert (out == [[43], [1], [0]]).all()


def check_partial_shuffles(handle, folder):
    """Groups of 8 that loop for different times; the first 32 threads; and a few that remain."""
    body = """
        const int t = threadIdx.x;
        int a = t, b = t;
        for (int i = 0; i < t / 8 % 3; ++i) a += __shfl_xor(a, 1, 8);
        __syncthreads();
        if (t < 32) b = __shfl_xor(b, 16);
        __syncthreads();
        out[t] = a, out[64 + t] = b;
        if (t >= 4) return;
        out[128 + t] = __shfl_xor(t, 3);"""
    launch(written(folder, "int* out", body), out := np.zeros(132, np.int32), handle=handle)
    t = np.arange(64)
    pairs = t + (t ^ 1)
    assert out[:64].tolist() == np.choose(t // 8 % 3, [t, pairs, 2 * pairs]).tolist()
    assert out[64:].tolist() == [*np.where(t < 32, t ^ 16, t), 3, 2, 1, 0]


def check_shared_memory(handle, folder):
    before = """
        extern __shared__ int at_file_scope[];  // "extern __shared__" in a comment: int x[] = {};
        template <class T> __device__ T* as() {
          extern __shared__ __align__(sizeof(T)) unsigned char bytes[];
          return reinterpret_cast<T*>(bytes);
        }
        __device__ int by_macro(int i) { HIP_DYNAMIC_SHARED(int, words) return words[i]; }
        __constant__ int table[2] = {10, 20};"""
    body = """
        extern volatile __shared__ int
            rows[][8];
        static __shared__ int first[64], second[warpSize];
        __shared__ static volatile int third;
        const int t = threadIdx.x;
        as<int>()[t] = first[t] = t;
        if (t < warpSize) second[t] = table[t % 2];
        if (t == 0) third = 5;
        __syncthreads();
        out[t] = rows[t % 8][t / 8];
        out[64 + t] = at_file_scope[63 - t] + by_macro(1) + first[t ^ 1] + second[1] + third;"""
    out, t = np.zeros((2, 64), np.int32), np.arange(64)
    launch(written(folder, "int* out", body, before), out, shared_bytes=256, handle=handle)
    assert out.tolist() == [list(t % 8 * 8 + t // 8), list(63 - t + 1 + (t ^ 1) + 25)]


def check_blocks_of_three_dims(handle, folder):
    body = """
        const int t = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        out[blockIdx.y * 128 + t] = 1000 * __shfl_xor(t, 16) + 100 * threadIdx.z + blockDim.z;"""
    out, t = np.zeros((2, 128), np.int32), np.arange(128)
    launch(written(folder, "int* out", body), out, grid=(1, 2), block=(8, 4, 4), handle=handle)
    assert (out == 1000 * (t ^ 16) + 100 * (t // 32) + 4).all()


def check_atomics(handle, folder):
    body = """
        const int t = threadIdx.x;
        unsigned* u = reinterpret_cast<unsigned*>(i);
        atomicAdd(i, t), atomicSub(i + 1, 2), atomicMin(i + 2, 5 - t), atomicMax(u + 3, t * 3u);
        atomicOr(i + 4, 1 << t % 5), atomicAnd(i + 5, ~t), atomicXor(i + 6, t == 9 ? 6 : 0);
        atomicInc(u + 7, 9), atomicDec(u + 8, 9), atomicCAS(i + 9, 1, 4), atomicExch(i + 10, 8);
        atomicAdd(f, 0.5f), atomicAdd(wide, 1ull << 33), atomicAdd(&tickets, 1);
        __threadfence_block(), __threadfence(), __syncthreads();
        i[11] = tickets;"""
    parameters = "int* i, float* f, unsigned long long* wide"
    i, f, wide = np.ones(12, np.int32), np.zeros(1, "f"), np.zeros(1, np.int64)
    source = written(folder, parameters, body, "__device__ unsigned tickets;")
    launch(source, i, f, wide, handle=handle)
    assert i.tolist() == [2017, -127, -58, 189, 31, 0, 7, 5, 7, 4, 8, 64]
    assert (f[0], wide[0]) == (32, 64 << 33)


CHECKS = [
    check_shuffles,
    check_block_votes,
    check_partial_shuffles,
    check_shared_memory,
    check_blocks_of_three_dims,
    check_atomics,
]
