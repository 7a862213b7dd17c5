// HIP's math functions for the emulator, from the host's. A fast intrinsic is the exact function.
#pragma once

// clang-format off
// sinf, and sin of a float or a double.
#define MIOPY_UNARY_TO(Float, Double, name)                                              \
  extern "C" Float name##f(float);                                                       \
  extern "C" Double name(double);                                                        \
  inline Float name(float x) { return name##f(x); }
#define MIOPY_UNARY(name) MIOPY_UNARY_TO(float, double, name)
#define MIOPY_BINARY(name)                                                               \
  extern "C" double name(double, double);                                                \
  inline float name(float a, float b) { return name##f(a, b); }
#define MIOPY_DERIVED(name, formula)                                                     \
  inline double name(double x) { return formula; }                                       \
  inline float name##f(float x) { return name(double(x)); }                              \
  inline float name(float x) { return name##f(x); }

MIOPY_UNARY(acos) MIOPY_UNARY(acosh) MIOPY_UNARY(asin) MIOPY_UNARY(asinh) MIOPY_UNARY(atan)
MIOPY_UNARY(atanh) MIOPY_UNARY(cbrt) MIOPY_UNARY(ceil) MIOPY_UNARY(cos) MIOPY_UNARY(cosh)
MIOPY_UNARY(erf) MIOPY_UNARY(erfc) MIOPY_UNARY(exp) MIOPY_UNARY(exp10) MIOPY_UNARY(exp2)
MIOPY_UNARY(expm1) MIOPY_UNARY(fabs) MIOPY_UNARY(floor) MIOPY_UNARY(lgamma) MIOPY_UNARY(log)
MIOPY_UNARY(log10) MIOPY_UNARY(log1p) MIOPY_UNARY(log2) MIOPY_UNARY(logb) MIOPY_UNARY(nearbyint)
MIOPY_UNARY(rint) MIOPY_UNARY(round) MIOPY_UNARY(sin) MIOPY_UNARY(sinh) MIOPY_UNARY(sqrt)
MIOPY_UNARY(tan) MIOPY_UNARY(tanh) MIOPY_UNARY(tgamma) MIOPY_UNARY(trunc)
MIOPY_UNARY_TO(int, int, ilogb) MIOPY_UNARY_TO(long, long, lrint) MIOPY_UNARY_TO(long, long, lround)
MIOPY_UNARY_TO(long long, long long, llrint) MIOPY_UNARY_TO(long long, long long, llround)

extern "C" {
float fdimf(float, float), nextafterf(float, float), remainderf(float, float);
float frexpf(float, int*), ldexpf(float, int), modff(float, float*), scalbnf(float, int);
double frexp(double, int*), ldexp(double, int), modf(double, double*), scalbn(double, int);
double fma(double, double, double);
void sincosf(float, float*, float*), sincos(double, double*, double*);
int abs(int);
long labs(long);
long long llabs(long long);
}

MIOPY_BINARY(atan2) MIOPY_BINARY(copysign) MIOPY_BINARY(fdim) MIOPY_BINARY(fmax) MIOPY_BINARY(fmin)
MIOPY_BINARY(fmod) MIOPY_BINARY(hypot) MIOPY_BINARY(nextafter) MIOPY_BINARY(pow)
MIOPY_BINARY(remainder)

// Where erf or erfc has a value, among the numbers that are not negative: by bisection of their bits.
inline double miopy_inverse(double (*f)(double), double value) {
  if (!(value >= 0)) return __builtin_nan("");
  if (value == f(0) || value == 0) return value == f(0) ? 0 : __builtin_inf();
  long long low = 0, high = __double_as_longlong(28);
  for (const bool rises = f(0) == 0; high - low > 1;) {
    const long long middle = low + (high - low) / 2;
    ((f(__longlong_as_double(middle)) < value) == rises ? low : high) = middle;
  }
  return __longlong_as_double(high);
}

inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrt(float x) { return rsqrtf(x); }
MIOPY_DERIVED(rcbrt, 1 / cbrt(x))
MIOPY_DERIVED(normcdf, erfc(-x * 0.7071067811865476) / 2)
// Reduced exactly, so that their zeros are exact.
MIOPY_DERIVED(sinpi, (fmod(rint(x), 2.0) ? -1 : 1) * sin((x - rint(x)) * 3.141592653589793))
MIOPY_DERIVED(cospi, sinpi(0.5 - fabs(remainder(x, 2.0))))
MIOPY_DERIVED(erfcinv, x > 1 ? -miopy_inverse(erfc, 2 - x) : miopy_inverse(erfc, x))
MIOPY_DERIVED(erfinv, copysign(fabs(x) < 0.5 ? miopy_inverse(erf, fabs(x)) : erfcinv(1 - fabs(x)), x))
MIOPY_DERIVED(normcdfinv, -1.4142135623730951 * erfcinv(2 * x))

#define MIOPY_FAST(name) inline float __##name(float x) { return name(x); }
MIOPY_FAST(expf) MIOPY_FAST(exp10f) MIOPY_FAST(logf) MIOPY_FAST(log2f) MIOPY_FAST(log10f)
MIOPY_FAST(sinf) MIOPY_FAST(cosf) MIOPY_FAST(tanf)

#define MIOPY_ROUNDED(name, op)                                                          \
  inline float __f##name##_rn(float a, float b) { volatile float x = a op b; return x; } \
  inline double __d##name##_rn(double a, double b) { volatile double x = a op b; return x; }
MIOPY_ROUNDED(add, +) MIOPY_ROUNDED(sub, -) MIOPY_ROUNDED(mul, *) MIOPY_ROUNDED(div, /)

#define MIOPY_TEST(name) template <class T> bool name(T x) { return __builtin_##name(x * 1.0f); }
MIOPY_TEST(isnan) MIOPY_TEST(isinf) MIOPY_TEST(isfinite) MIOPY_TEST(signbit)

inline float fma(float a, float b, float c) { return fmaf(a, b, c); }
// clang-format on

inline float frexp(float x, int* exponent) { return frexpf(x, exponent); }
inline float ldexp(float x, int exponent) { return ldexpf(x, exponent); }
inline float modf(float x, float* whole) { return modff(x, whole); }
inline float nanf(const char*) { return __builtin_nanf(""); }
inline float rhypotf(float a, float b) { return 1 / hypot(double(a), double(b)); }
inline float norm3df(float a, float b, float c) { return hypotf(hypotf(a, b), c); }
inline void sincospif(float x, float* sine, float* cosine) {
  *sine = sinpif(x), *cosine = cospif(x);
}
inline float pow(float x, int n) { return powf(x, n); }
inline long abs(long x) { return labs(x); }
inline long long abs(long long x) { return llabs(x); }
inline float abs(float x) { return fabsf(x); }
inline double abs(double x) { return fabs(x); }

inline float __powf(float a, float b) { return a < 0 ? __builtin_nanf("") : powf(a, b); }
inline void __sincosf(float x, float* sine, float* cosine) { sincosf(x, sine, cosine); }
inline float __fdividef(float a, float b) { return a / b; }
inline float fdividef(float a, float b) { return a / b; }
inline float __saturatef(float x) { return fminf(fmaxf(x, 0), 1); }
inline float __frcp_rn(float x) { return 1 / x; }
inline float __fsqrt_rn(float x) { return sqrtf(x); }
inline float __frsqrt_rn(float x) { return rsqrt(double(x)); }
inline float __fmaf_rn(float a, float b, float c) { return fmaf(a, b, c); }
inline double __drcp_rn(double x) { return 1 / x; }
inline double __dsqrt_rn(double x) { return sqrt(x); }
inline double __fma_rn(double a, double b, double c) { return fma(a, b, c); }

// A float out of the integer's range gives the nearest end of it, and NaN gives 0.
template <class T>
T miopy_saturated(double x) {
  constexpr T least = T(-1) < 0 ? T(1ull << (8 * sizeof(T) - 1)) : 0, most = ~least;
  return x != x ? 0 : x <= least ? least : x >= most ? most : T(x);
}

// clang-format off
#define MIOPY_TO_INTEGER(From, name, T)                                                  \
  inline T __##From##2##name##_rn(From x) { return miopy_saturated<T>(rint(x)); }        \
  inline T __##From##2##name##_rz(From x) { return miopy_saturated<T>(trunc(x)); }       \
  inline T __##From##2##name##_ru(From x) { return miopy_saturated<T>(ceil(x)); }        \
  inline T __##From##2##name##_rd(From x) { return miopy_saturated<T>(floor(x)); }       \
  inline From __##name##2##From##_rn(T x) { return x; }
#define MIOPY_CONVERSIONS(name, T) MIOPY_TO_INTEGER(float, name, T) MIOPY_TO_INTEGER(double, name, T)
MIOPY_CONVERSIONS(int, int) MIOPY_CONVERSIONS(uint, unsigned)
MIOPY_CONVERSIONS(ll, long long) MIOPY_CONVERSIONS(ull, unsigned long long)

inline float __double2float_rn(double x) { return x; }
// clang-format on
