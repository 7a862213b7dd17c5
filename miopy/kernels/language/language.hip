// The portable part of HIP's kernel language, as far as each compiler lacks it.
//
// A kernel is first compiled without this, and with it only if that fails. So a kernel that needs
// none of it pays nothing, and may have its own names for the same things.
#pragma once
#define MIOPY_LANGUAGE

// The compilers' own is no constant in NVRTC, nor from ROCm 7 on.
constexpr int miopy_warp_size = MIOPY_WAVE_SIZE;
#define warpSize miopy_warp_size

using size_t = decltype(sizeof 0);
using ptrdiff_t = long;
using int32_t = int;
using uint32_t = unsigned;
using int64_t = long long;
using uint64_t = unsigned long long;
using uchar = unsigned char;
using ushort = unsigned short;
using uint = unsigned;
using ulong = unsigned long;

#if defined(MIOPY_HIP)

#ifndef assert
#define assert(...) \
  ((__VA_ARGS__) ? void() : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __func__))
#endif

#else

#define HIP_DYNAMIC_SHARED(type, name) extern __shared__ type name[];

#include "language/vectors.hip"
#include "miopy/platform.hip"
#if defined(MIOPY_CPU)
#define __constant__
#define __align__(bytes) __attribute__((aligned(bytes)))
#define __noinline__ __attribute__((noinline))
#include "language/host_intrinsics.hip"
#include "language/host_math.hip"
#else
#define abort __trap
#define __builtin_trap __trap
#endif
#include "language/halves.hip"
#include "language/overloads.hip"
#include "language/waves.hip"

#endif
