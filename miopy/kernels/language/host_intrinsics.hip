// HIP's bit operations, atomics and printing, for the emulator.
#pragma once

inline int __float_as_int(float x) { return miopy::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return miopy::bit_cast<unsigned>(x); }
inline float __int_as_float(int x) { return miopy::bit_cast<float>(x); }
inline float __uint_as_float(unsigned x) { return miopy::bit_cast<float>(x); }
inline long long __double_as_longlong(double x) { return miopy::bit_cast<long long>(x); }
inline double __longlong_as_double(long long x) { return miopy::bit_cast<double>(x); }
inline int __double2hiint(double x) { return __double_as_longlong(x) >> 32; }
inline int __double2loint(double x) { return __double_as_longlong(x); }
inline double __hiloint2double(int high, int low) {
  return __longlong_as_double(uint64_t(high) << 32 | unsigned(low));
}

inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline int __popcll(uint64_t x) { return __builtin_popcountll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(int64_t x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(int64_t x) { return __builtin_ffsll(x); }
inline uint64_t __brevll(uint64_t x) {
  uint64_t reversed = 0;
  for (int bit = 0; bit < 64; ++bit) reversed |= (x >> bit & 1) << (63 - bit);
  return reversed;
}
inline unsigned __brev(unsigned x) { return __brevll(x) >> 32; }
inline unsigned __byte_perm(unsigned x, unsigned y, unsigned selectors) {
  const uint64_t bytes = uint64_t(y) << 32 | x;
  unsigned chosen = 0;
  for (int i = 0; i < 4; ++i) chosen |= (bytes >> 8 * (selectors >> 4 * i & 7) & 0xff) << 8 * i;
  return chosen;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) << (shift & 31) >> 32;
}
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> (shift & 31);
}

inline int __mulhi(int a, int b) { return int64_t(a) * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline int64_t __mul64hi(int64_t a, int64_t b) { return __int128(a) * b >> 64; }
inline uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }
inline int __mul24(int a, int b) {
  return int64_t(int(unsigned(a) << 8) >> 8) * (int(unsigned(b) << 8) >> 8);
}
inline unsigned __umul24(unsigned a, unsigned b) { return (a & 0xffffff) * (b & 0xffffff); }
int __hadd(int, int) = delete;  // wrong in ROCm 6, and not to be taken for that of halves
inline unsigned __sad(int a, int b, unsigned sum) {
  return sum + (a < b ? unsigned(b) - a : unsigned(a) - b);
}
inline unsigned __usad(unsigned a, unsigned b, unsigned sum) {
  return sum + (a < b ? b - a : a - b);
}

template <class T>
T __ldg(const T* p) {
  return *p;
}
inline void __threadfence_block() {}
inline void __threadfence_system() {}

// One thread runs at a time, so a plain update is atomic.
// clang-format off
#define MIOPY_ATOMIC(T, name, updated)                                                   \
  inline T name(T* address, T value) { const T old = *address; *address = updated; return old; }
#define MIOPY_INTEGER_ATOMICS(T)                                                         \
  MIOPY_ATOMIC(T, atomicExch, value)                                                     \
  MIOPY_ATOMIC(T, atomicMin, value < old ? value : old)                                  \
  MIOPY_ATOMIC(T, atomicMax, value > old ? value : old)                                  \
  MIOPY_ATOMIC(T, atomicAnd, old & value)                                                \
  MIOPY_ATOMIC(T, atomicOr, old | value)                                                 \
  MIOPY_ATOMIC(T, atomicXor, old ^ value)                                                \
  inline T atomicCAS(T* address, T expected, T value) {                                  \
    return *address == expected ? atomicExch(address, value) : *address;                 \
  }

MIOPY_INTEGER_ATOMICS(int) MIOPY_INTEGER_ATOMICS(unsigned) MIOPY_INTEGER_ATOMICS(uint64_t)
MIOPY_ATOMIC(int64_t, atomicMin, value < old ? value : old)
MIOPY_ATOMIC(int64_t, atomicMax, value > old ? value : old)
MIOPY_ATOMIC(uint64_t, atomicAdd, old + value)
MIOPY_ATOMIC(float, atomicAdd, old + value)
MIOPY_ATOMIC(double, atomicAdd, old + value)
MIOPY_ATOMIC(float, atomicExch, value)
MIOPY_ATOMIC(int, atomicSub, unsigned(old) - value)
MIOPY_ATOMIC(unsigned, atomicSub, old - value)
MIOPY_ATOMIC(unsigned, atomicInc, old >= value ? 0 : old + 1)
MIOPY_ATOMIC(unsigned, atomicDec, !old || old > value ? value : old - 1)

extern "C" void *memcpy(void*, const void*, size_t), *memset(void*, int, size_t);
// clang-format on

template <class... Values>
int printf(const char* format, Values... values) {
  return emulator::launch->print(format, values...);
}

inline void abort() { emulator::launch->fail("it called abort()"); }
#define __builtin_assume(...) void()

#define MIOPY_TEXT(x) #x
#define MIOPY_FAIL_AT(line, why) emulator::launch->fail(__FILE__ ":" MIOPY_TEXT(line) ": " why)
#define assert(...) \
  ((__VA_ARGS__) ? void() : MIOPY_FAIL_AT(__LINE__, "assert(" #__VA_ARGS__ ") failed"))
