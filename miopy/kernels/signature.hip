// Leaves the types of a kernel's parameters in its code, for runtime/signature.py to read.
#pragma once

namespace miopy_signature {

// A pointer, a float, an integer or a struct.
template <class T>
constexpr char kind = __is_class(T) || __is_union(T) ? 's' : 'i';
template <class T>
constexpr char kind<T*> = 'p';
template <>
constexpr char kind<float> = 'f';
template <>
constexpr char kind<double> = 'f';
#if defined(MIOPY_HIP)
template <>
constexpr char kind<_Float16> = 'f';
#endif

struct Parameter {
  unsigned kind, size, alignment;
};

template <class... T>
struct Table {
  char mark[20] = "miopy's parameters:";
  Parameter parameters[sizeof...(T) + 1] = {{kind<T>, sizeof(T), alignof(T)}..., {}};
};

struct Unknown {};

template <class... T>
__device__ Table<T...> table_of(void (*)(T...), int);

}  // namespace miopy_signature

// There is no table if the name stands for several functions, or for none at the global scope.
#define MIOPY_DESCRIBE(name)                                      \
  namespace miopy_absent {                                        \
  __device__ void name(...);                                      \
  }                                                               \
  using namespace miopy_absent;                                   \
  template <class miopy_int>                                      \
  __device__ auto miopy_table(miopy_int miopy_zero)               \
      -> decltype(miopy_signature::table_of(::name, miopy_zero)); \
  __device__ miopy_signature::Unknown miopy_table(...);           \
  extern "C" __device__ const decltype(miopy_table(0)) miopy_parameters{};
