// __half, __half2, _Float16 and hip_bfloat16. Their arithmetic is a float's, rounded: for the four
// basic operations and the square root, that is the correctly rounded result.
#pragma once

// clang-format off
#define MIOPY_NARROW_OPERATOR(T, op)                                                  \
  MIOPY_INLINE T operator op(T a, T b) { return T(float(a) op float(b)); }            \
  MIOPY_INLINE T& operator op##=(T& a, T b) { return a = a op b; }

#define MIOPY_NARROW_ARITHMETIC(T)                                                    \
  MIOPY_NARROW_OPERATOR(T, +) MIOPY_NARROW_OPERATOR(T, -)                             \
  MIOPY_NARROW_OPERATOR(T, *) MIOPY_NARROW_OPERATOR(T, /)                             \
  MIOPY_INLINE T operator-(T a) { return T(-float(a)); }
// clang-format on

struct __half {
  unsigned short bits;

  __half() = default;
  template <class T, class = char[__is_class(T) ? -1 : 1]>  // of any number
  MIOPY_INLINE __half(T x) : bits(miopy::pack_halves(x, 0)) {}
  MIOPY_INLINE operator float() const { return miopy::half_to_float(bits); }
};

struct hip_bfloat16 {
  unsigned short data;

  hip_bfloat16() = default;
  MIOPY_INLINE explicit hip_bfloat16(float x) : data(miopy::pack_bfloats(x, 0)) {}
  MIOPY_INLINE hip_bfloat16& operator=(float x) { return *this = hip_bfloat16(x); }
  MIOPY_INLINE operator float() const { return miopy::bit_cast<float>(unsigned(data) << 16); }
};

MIOPY_NARROW_ARITHMETIC(__half)
MIOPY_NARROW_ARITHMETIC(hip_bfloat16)

#if defined(MIOPY_CUDA) || !defined(__FLT16_MAX__)
// Unlike a __half, it mixes with other numbers, and does so as a float.
struct miopy_float16 : __half {
  miopy_float16() = default;
  template <class T, class = decltype(__half(T()))>
  MIOPY_INLINE miopy_float16(T x) : __half(x) {}
};
#define _Float16 miopy_float16

// clang-format off
#define MIOPY_MIXED_OPERATOR(op)                                                      \
  template <class T, class = char[__is_class(T) ? -1 : 1]>                            \
  MIOPY_INLINE auto operator op(_Float16 a, T b) { return float(a) op b; }            \
  template <class T, class = char[__is_class(T) ? -1 : 1]>                            \
  MIOPY_INLINE auto operator op(T a, _Float16 b) { return a op float(b); }
MIOPY_MIXED_OPERATOR(+) MIOPY_MIXED_OPERATOR(-) MIOPY_MIXED_OPERATOR(*) MIOPY_MIXED_OPERATOR(/)
MIOPY_NARROW_ARITHMETIC(_Float16)
// clang-format on
#endif

        struct alignas(4) __half2 {
  __half x, y;

  __half2() = default;
  MIOPY_INLINE __half2(__half x, __half y) : x(x), y(y) {}
};

using half = __half;
using half2 = __half2;

MIOPY_INLINE float __half2float(__half x) { return x; }
MIOPY_INLINE __half __float2half(float x) { return x; }
MIOPY_INLINE __half __float2half_rn(float x) { return x; }
MIOPY_INLINE __half __int2half_rn(int x) { return float(x); }
MIOPY_INLINE int __half2int_rn(__half x) { return __float2int_rn(x); }
MIOPY_INLINE unsigned short __half_as_ushort(__half x) { return x.bits; }
MIOPY_INLINE short __half_as_short(__half x) { return x.bits; }
MIOPY_INLINE __half __ushort_as_half(unsigned short bits) { return miopy::bit_cast<__half>(bits); }
MIOPY_INLINE __half __short_as_half(short bits) { return miopy::bit_cast<__half>(bits); }

MIOPY_INLINE float2 __half22float2(__half2 a) { return make_float2(a.x, a.y); }
MIOPY_INLINE __half2 __float22half2_rn(float2 a) { return {a.x, a.y}; }
MIOPY_INLINE __half2 __floats2half2_rn(float x, float y) { return {x, y}; }
MIOPY_INLINE __half2 __float2half2_rn(float x) { return {x, x}; }
MIOPY_INLINE __half2 __half2half2(__half x) { return {x, x}; }
MIOPY_INLINE __half2 __halves2half2(__half x, __half y) { return {x, y}; }
MIOPY_INLINE __half2 make_half2(__half x, __half y) { return {x, y}; }
MIOPY_INLINE __half __low2half(__half2 a) { return a.x; }
MIOPY_INLINE __half __high2half(__half2 a) { return a.y; }
MIOPY_INLINE float __low2float(__half2 a) { return a.x; }
MIOPY_INLINE float __high2float(__half2 a) { return a.y; }

// clang-format off
#define MIOPY_HALF_OPERATION(name, pair_name, op)                                               \
  MIOPY_INLINE __half name(__half a, __half b) { return a op b; }                               \
  MIOPY_INLINE __half2 operator op(__half2 a, __half2 b) { return {a.x op b.x, a.y op b.y}; }   \
  MIOPY_INLINE __half2& operator op##=(__half2& a, __half2 b) { return a = a op b; }            \
  MIOPY_INLINE __half2 pair_name(__half2 a, __half2 b) { return a op b; }
#define MIOPY_HALF_TEST(name, op)                                                               \
  MIOPY_INLINE bool name(__half a, __half b) { return float(a) op float(b); }
#define MIOPY_HALF_FUNCTION(name, pair_name, of_float)                                          \
  MIOPY_INLINE __half name(__half a) { return of_float(float(a)); }                             \
  MIOPY_INLINE __half2 pair_name(__half2 a) { return {name(a.x), name(a.y)}; }

MIOPY_HALF_OPERATION(__hadd, __hadd2, +) MIOPY_HALF_OPERATION(__hsub, __hsub2, -)
MIOPY_HALF_OPERATION(__hmul, __hmul2, *) MIOPY_HALF_OPERATION(__hdiv, __h2div, /)
MIOPY_HALF_TEST(__heq, ==) MIOPY_HALF_TEST(__hlt, <) MIOPY_HALF_TEST(__hle, <=)
MIOPY_HALF_TEST(__hgt, >) MIOPY_HALF_TEST(__hge, >=)
MIOPY_HALF_FUNCTION(__hneg, __hneg2, -) MIOPY_HALF_FUNCTION(__habs, __habs2, fabsf)
MIOPY_HALF_FUNCTION(hrcp, h2rcp, 1 /) MIOPY_HALF_FUNCTION(hsqrt, h2sqrt, sqrtf)
MIOPY_HALF_FUNCTION(hrsqrt, h2rsqrt, rsqrtf) MIOPY_HALF_FUNCTION(hexp, h2exp, expf)
MIOPY_HALF_FUNCTION(hexp2, h2exp2, exp2f) MIOPY_HALF_FUNCTION(hlog, h2log, logf)
MIOPY_HALF_FUNCTION(hlog2, h2log2, log2f) MIOPY_HALF_FUNCTION(hsin, h2sin, sinf)
MIOPY_HALF_FUNCTION(hcos, h2cos, cosf) MIOPY_HALF_FUNCTION(hceil, h2ceil, ceilf)
MIOPY_HALF_FUNCTION(hfloor, h2floor, floorf) MIOPY_HALF_FUNCTION(hrint, h2rint, rintf)
MIOPY_HALF_FUNCTION(htrunc, h2trunc, truncf)

MIOPY_INLINE __half2 operator-(__half2 a) { return __hneg2(a); }
// clang-format on

MIOPY_INLINE bool __hne(__half a, __half b) { return __hlt(a, b) || __hgt(a, b); }
MIOPY_INLINE bool __hisnan(__half a) { return !__heq(a, a); }
MIOPY_INLINE __half __hmax(__half a, __half b) { return fmaxf(a, b); }
MIOPY_INLINE __half __hmin(__half a, __half b) { return fminf(a, b); }
MIOPY_INLINE __half __hfma(__half a, __half b, __half c) { return fmaf(a, b, c); }
MIOPY_INLINE __half2 __hfma2(__half2 a, __half2 b, __half2 c) {
  return {__hfma(a.x, b.x, c.x), __hfma(a.y, b.y, c.y)};
}
#if defined(MIOPY_CUDA)
MIOPY_INLINE __half __ldg(const __half* p) { return *p; }
MIOPY_INLINE __half2 __ldg(const __half2* p) { return *p; }
#endif
