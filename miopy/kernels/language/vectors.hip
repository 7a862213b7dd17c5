// float4 and its kin. NVRTC has the types, and HIP adds their arithmetic.
#pragma once

namespace miopy_vectors {

template <class Vector>
struct Lanes;

template <class T, int N>
struct LanesOf {
  using Element = T;
  static constexpr int count = N;
};

template <class Vector>
using Element = typename Lanes<Vector>::Element;

template <class Vector>
__device__ inline Element<Vector>& at(Vector& vector, int lane) {
  return reinterpret_cast<Element<Vector>*>(&vector)[lane];
}

template <class Vector>
__device__ inline Vector filled(Element<Vector> value) {
  Vector vector;
  for (int i = 0; i < Lanes<Vector>::count; ++i) at(vector, i) = value;
  return vector;
}

}  // namespace miopy_vectors

// clang-format off
#if defined(MIOPY_CPU)
#define MIOPY_VECTOR_TYPES(name, T)                                                   \
  struct name##1 { T x; };                                                            \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; };                                  \
  struct name##3 { T x, y, z; };                                                      \
  struct alignas(sizeof(T) < 4 ? 4 * sizeof(T) : 16) name##4 { T x, y, z, w; };       \
  inline name##1 make_##name##1(T x) { return {x}; }                                  \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                          \
  inline name##3 make_##name##3(T x, T y, T z) { return {x, y, z}; }                  \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
#else
#define MIOPY_VECTOR_TYPES(name, T)
#endif

#define MIOPY_VECTORS(name, T)                                                        \
  MIOPY_VECTOR_TYPES(name, T)                                                         \
  namespace miopy_vectors {                                                           \
  template <> struct Lanes<name##1> : LanesOf<T, 1> {};                               \
  template <> struct Lanes<name##2> : LanesOf<T, 2> {};                               \
  template <> struct Lanes<name##3> : LanesOf<T, 3> {};                               \
  template <> struct Lanes<name##4> : LanesOf<T, 4> {};                               \
  }

// These are templates, as HIP's are, so that an operator of the kernel's own is preferred.
#define MIOPY_VECTOR_OPERATOR(op)                                                     \
  template <class V, int N = miopy_vectors::Lanes<V>::count>                          \
  __device__ inline V operator op(V a, V b) {                                              \
    for (int i = 0; i < N; ++i) miopy_vectors::at(a, i) op##= miopy_vectors::at(b, i); \
    return a;                                                                         \
  }                                                                                   \
  template <class V> __device__ inline V operator op(V a, miopy_vectors::Element<V> b) {   \
    return a op miopy_vectors::filled<V>(b);                                          \
  }                                                                                   \
  template <class V> __device__ inline V operator op(miopy_vectors::Element<V> a, V b) {   \
    return miopy_vectors::filled<V>(a) op b;                                          \
  }                                                                                   \
  template <class V, class B, int = miopy_vectors::Lanes<V>::count>                   \
  __device__ inline V& operator op##=(V& a, B b) {                                         \
    return a = a op b;                                                                \
  }

MIOPY_VECTORS(char, signed char)
MIOPY_VECTORS(uchar, unsigned char)
MIOPY_VECTORS(short, short)
MIOPY_VECTORS(ushort, unsigned short)
MIOPY_VECTORS(int, int)
MIOPY_VECTORS(uint, unsigned)
MIOPY_VECTORS(long, long)
MIOPY_VECTORS(ulong, unsigned long)
MIOPY_VECTORS(longlong, long long)
MIOPY_VECTORS(ulonglong, unsigned long long)
MIOPY_VECTORS(float, float)
MIOPY_VECTORS(double, double)

MIOPY_VECTOR_OPERATOR(+)
MIOPY_VECTOR_OPERATOR(-)
MIOPY_VECTOR_OPERATOR(*)
MIOPY_VECTOR_OPERATOR(/)
MIOPY_VECTOR_OPERATOR(%)
MIOPY_VECTOR_OPERATOR(&)
MIOPY_VECTOR_OPERATOR(|)
MIOPY_VECTOR_OPERATOR(^)
MIOPY_VECTOR_OPERATOR(<<)
MIOPY_VECTOR_OPERATOR(>>)
// clang-format on

template <class V, int N = miopy_vectors::Lanes<V>::count>
__device__ inline V operator-(V a) {
  for (int i = 0; i < N; ++i) miopy_vectors::at(a, i) = -miopy_vectors::at(a, i);
  return a;
}

template <class V, int N = miopy_vectors::Lanes<V>::count>
__device__ inline bool operator==(V a, V b) {
  for (int i = 0; i < N; ++i)
    if (miopy_vectors::at(a, i) != miopy_vectors::at(b, i)) return false;
  return true;
}

template <class V, int = miopy_vectors::Lanes<V>::count>
__device__ inline bool operator!=(V a, V b) {
  return !(a == b);
}
