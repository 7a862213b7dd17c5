// The math functions of integers and of mixed types, of which NVRTC has only some.
#pragma once

// Of floats, NaN is passed over.
template <class A, class B>
MIOPY_INLINE constexpr auto min(A a, B b) -> decltype(a + b) {
  return b < a || a != a ? b : a;
}
template <class A, class B>
MIOPY_INLINE constexpr auto max(A a, B b) -> decltype(a + b) {
  return a < b || a != a ? b : a;
}

// clang-format off
#define MIOPY_OF_INTEGER(name)                                                           \
  template <class T, class = decltype(T() % 1)>                                          \
  MIOPY_INLINE double name(T x) { return name(double(x)); }
#define MIOPY_OF_MIXED(name)                                                             \
  template <class A, class B, class = decltype(double(A() * B()))>                       \
  MIOPY_INLINE double name(A a, B b) { return name(double(a), double(b)); }

MIOPY_OF_INTEGER(atan) MIOPY_OF_INTEGER(cbrt) MIOPY_OF_INTEGER(ceil) MIOPY_OF_INTEGER(cos)
MIOPY_OF_INTEGER(exp) MIOPY_OF_INTEGER(exp2) MIOPY_OF_INTEGER(fabs) MIOPY_OF_INTEGER(floor)
MIOPY_OF_INTEGER(lgamma) MIOPY_OF_INTEGER(log) MIOPY_OF_INTEGER(log10) MIOPY_OF_INTEGER(log1p)
MIOPY_OF_INTEGER(log2) MIOPY_OF_INTEGER(round) MIOPY_OF_INTEGER(sin) MIOPY_OF_INTEGER(sqrt)
MIOPY_OF_INTEGER(rsqrt) MIOPY_OF_INTEGER(tanh) MIOPY_OF_INTEGER(tgamma)
MIOPY_OF_MIXED(atan2) MIOPY_OF_MIXED(copysign) MIOPY_OF_MIXED(fmax) MIOPY_OF_MIXED(fmin)
MIOPY_OF_MIXED(fmod) MIOPY_OF_MIXED(hypot) MIOPY_OF_MIXED(pow)
    // clang-format on
