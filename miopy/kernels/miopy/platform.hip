// Everything that differs between AMD GPUs, NVIDIA GPUs and the emulator.
//
// The runtime defines one of MIOPY_HIP, MIOPY_CUDA and MIOPY_CPU, and MIOPY_WAVE_SIZE.
#pragma once
#include "miopy/hip_language.hip"

#define MIOPY_INLINE __device__ __forceinline__
#if defined(MIOPY_CPU)
#define MIOPY_UNROLL
#define MIOPY_NO_UNROLL
#else
#define MIOPY_UNROLL _Pragma("unroll")
#define MIOPY_NO_UNROLL _Pragma("unroll 1")
#endif

namespace miopy {

using i8 = signed char;
using u8 = unsigned char;
using u16 = unsigned short;
using i32 = int;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
using f32 = float;
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};

constexpr int wave_size = MIOPY_WAVE_SIZE;

template <class To, class From>
MIOPY_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  union {
    From from;
    To to;
  } both{from};
  return both.to;
}

// Round to nearest even, for hardware with no instruction for it.
MIOPY_INLINE u32 bfloat_bits(float x) {
  const u32 bits = bit_cast<u32>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

// Each platform defines:
//   MIOPY_BOUNDS(threads, blocks)  launch bounds, with a wish for so many blocks on a unit, or 0
//   half_to_float, pack_halves, pack_bfloats   16-bit conversions, rounding to nearest even
//   shuffle_xor        the value of lane (this ^ mask); every lane of the wave must call it
//   fast_exp2          within 2 ulp; results below 2^-126 may flush to zero
//   gradual_exp2       the same, with subnormal results
//   fast_log2, fast_reciprocal, fast_inverse_root, multiply_high
//   dynamic_shared     the shared memory of a launch's shared_bytes, on a 16-byte boundary
//   takes_last_ticket  releases earlier writes, then adds 1 to a counter. True in the last of so
//                      many callers, which has then acquired the others' writes.
//   load_coherent      reads what another block wrote before it took its ticket
//   prefetch           starts to bring an address into the nearest cache, where that is possible
//   prefetch_far       the same into the cache that all units share
//   hide               makes the compiler forget what it has derived from a register
//   advance            p + elements in global memory, as one addition that the compiler leaves be
//   afresh             x, cut off from past comparisons: AMD keeps each result in scalar registers
//   reread             a kernel's only argument, loaded anew: AMD keeps all of it in those too
//   unrolls_past_break whether a long loop with a `break` unrolls; if not, its arrays go to memory
//   expect_aligned     lets the emulator fault where a GPU would
//   loads_unaligned    whether a wide load needs only its elements' alignment

#if defined(MIOPY_HIP)

// HIP's second bound counts waves, and with twice the registers there is no need of it.
#define MIOPY_BOUNDS(threads, blocks) __launch_bounds__(threads)

constexpr bool loads_unaligned = true;
constexpr bool unrolls_past_break = false;

MIOPY_INLINE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
MIOPY_INLINE u32 pack_halves(float low, float high) {
  return bit_cast<u16>(_Float16(low)) | u32(bit_cast<u16>(_Float16(high))) << 16;
}
MIOPY_INLINE u32 pack_bfloats(float low, float high) {
  return bfloat_bits(low) | bfloat_bits(high) << 16;
}
MIOPY_INLINE float shuffle_xor(float x, int mask) { return __shfl_xor(x, mask, wave_size); }
MIOPY_INLINE float fast_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
MIOPY_INLINE float gradual_exp2(float x) { return __builtin_exp2f(x); }
MIOPY_INLINE float fast_log2(float x) { return __builtin_amdgcn_logf(x); }
MIOPY_INLINE float fast_reciprocal(float x) { return __builtin_amdgcn_rcpf(x); }
MIOPY_INLINE float fast_inverse_root(float x) { return __builtin_amdgcn_rsqf(x); }
MIOPY_INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
MIOPY_INLINE bool takes_last_ticket(u32* counter, u32 tickets) {
  // MI300 has an L2 for each chiplet, which a release writes back and an acquire invalidates.
  // __threadfence() would do both, in every block.
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
  const u32 ticket = __hip_atomic_fetch_add(counter, 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  if (ticket != tickets - 1) return false;
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
  return true;
}
MIOPY_INLINE float load_coherent(const float* p) {
  return __hip_atomic_load(p, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
}
MIOPY_INLINE void prefetch(const void* p) { __builtin_prefetch(p); }
MIOPY_INLINE void prefetch_far(const void* p) { __builtin_prefetch(p); }
template <class T>
MIOPY_INLINE T* advance(T* p, i64 elements) {
  asm volatile("" : "+v"(elements));
  return p + elements;
}
MIOPY_INLINE void hide(u32& word) { asm volatile("" : "+v"(word)); }
template <class T>
MIOPY_INLINE T afresh(T x) {
  asm volatile("" : "+v"(x));
  return x;
}
template <class T>
MIOPY_INLINE const T& reread(const T&) {
  auto* arguments = __builtin_amdgcn_kernarg_segment_ptr();
  asm volatile("" : "+s"(arguments));
  return *(const T*)arguments;
}
MIOPY_INLINE void expect_aligned(const void*, int) {}

#elif defined(MIOPY_CUDA)

#define MIOPY_BOUNDS(threads, blocks) __launch_bounds__(threads, blocks)

constexpr bool loads_unaligned = false;
constexpr bool unrolls_past_break = true;

MIOPY_INLINE float half_to_float(u16 bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}
#if __CUDA_ARCH__ >= 800
MIOPY_INLINE u32 pack_halves(float low, float high) {
  u32 word;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
MIOPY_INLINE u32 pack_bfloats(float low, float high) {
  u32 word;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
  return word;
}
#else
MIOPY_INLINE u32 pack_halves(float low, float high) {
  u16 a, b;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(a) : "f"(low));
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(b) : "f"(high));
  return a | u32(b) << 16;
}
MIOPY_INLINE u32 pack_bfloats(float low, float high) {
  return bfloat_bits(low) | bfloat_bits(high) << 16;
}
#endif
MIOPY_INLINE float shuffle_xor(float x, int mask) { return __shfl_xor_sync(~0u, x, mask); }
MIOPY_INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MIOPY_INLINE float gradual_exp2(float x) {
  asm("ex2.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
MIOPY_INLINE float fast_log2(float x) {
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MIOPY_INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MIOPY_INLINE float fast_inverse_root(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
MIOPY_INLINE u32 multiply_high(u32 a, u32 b) { return __umulhi(a, b); }
MIOPY_INLINE bool takes_last_ticket(u32* counter, u32 tickets) {
  u32 ticket;
  asm volatile("atom.acq_rel.gpu.add.u32 %0, [%1], 1;" : "=r"(ticket) : "l"(counter) : "memory");
  return ticket == tickets - 1;
}
MIOPY_INLINE float load_coherent(const float* p) { return __ldcg(p); }
MIOPY_INLINE void prefetch(const void* p) { asm volatile("prefetch.global.L1 [%0];" ::"l"(p)); }
MIOPY_INLINE void prefetch_far(const void* p) { asm volatile("prefetch.global.L2 [%0];" ::"l"(p)); }
template <class T>
MIOPY_INLINE T* advance(T* p, i64 elements) {
  asm volatile("add.s64 %0, %0, %1;" : "+l"(p) : "l"(elements * i64(sizeof(T))));
  __builtin_assume(__isGlobal(p));
  return p;
}
MIOPY_INLINE void hide(u32& word) {
  // ptxas sees through an empty statement, but cannot know that this operand is zero.
  asm volatile("xor.b32 %0, %0, %1;" : "+r"(word) : "r"(blockIdx.z));
}
template <class T>
MIOPY_INLINE T afresh(T x) {
  return x;
}
template <class T>
MIOPY_INLINE const T& reread(const T& argument) {
  return argument;
}
MIOPY_INLINE void expect_aligned(const void*, int) {}

#else

#define MIOPY_BOUNDS(threads, blocks)

constexpr bool loads_unaligned = wave_size == 64;  // so that the emulator runs both ways
constexpr bool unrolls_past_break = !loads_unaligned;

#if !defined(MIOPY_LANGUAGE)  // which has them at the global scope
struct alignas(8) uint2 {
  u32 x, y;
};
struct alignas(16) uint4 {
  u32 x, y, z, w;
};
#endif

inline float half_to_float(u16 bits) {
  const u32 sign = u32(bits & 0x8000) << 16, magnitude = u32(bits & 0x7fff) << 13;
  if (magnitude >= 0x0f800000) return bit_cast<float>(sign | magnitude | 0x7f800000);
  return bit_cast<float>(sign | magnitude) * 0x1p112f;
}
inline u32 half_bits(float x) {
  const u32 sign = bit_cast<u32>(x) >> 16 & 0x8000, magnitude = bit_cast<u32>(x) & 0x7fffffff;
  if (x != x) return 0x7fff;
  if (magnitude >= 0x47800000) return sign | 0x7c00;
  // Beside 0.5, a float's last place is a subnormal half's.
  if (magnitude < 0x38800000) return sign | (bit_cast<u32>(fabsf(x) + 0.5f) & 0x7ff);
  return sign | (magnitude - 0x38000000 + 0xfff + (magnitude >> 13 & 1)) >> 13;
}
inline u32 pack_halves(float low, float high) { return half_bits(low) | half_bits(high) << 16; }
inline u32 pack_bfloats(float low, float high) {
  return bfloat_bits(low) | bfloat_bits(high) << 16;
}
inline float shuffle_xor(float x, int mask) {
  const u32 lane = emulator::launch->lane ^ mask;
  return bit_cast<float>(u32(emulator::launch->shuffle(bit_cast<u32>(x), lane, 0, 0).value));
}
inline float fast_exp2(float x) { return x < -126 ? 0 : exp2f(x); }
inline float gradual_exp2(float x) { return exp2f(x); }
inline float fast_log2(float x) { return log2f(x); }
inline float fast_reciprocal(float x) { return 1 / x; }
inline float fast_inverse_root(float x) { return 1 / sqrtf(x); }
inline u32 multiply_high(u32 a, u32 b) { return u64(a) * b >> 32; }
inline bool takes_last_ticket(u32* counter, u32 tickets) {
  return atomicAdd(counter, 1u) == tickets - 1;
}
inline float load_coherent(const float* p) { return *p; }
inline void prefetch(const void*) {}
inline void prefetch_far(const void*) {}
template <class T>
T* advance(T* p, i64 elements) {
  return p + elements;
}
inline void hide(u32&) {}
template <class T>
inline T afresh(T x) {
  return x;
}
template <class T>
inline const T& reread(const T& argument) {
  return argument;
}
inline void expect_aligned(const void* p, int bytes) {
  if (u64(p) % bytes) emulator::launch->fail("a vector access is misaligned");
}

#endif

template <class T>
MIOPY_INLINE T* dynamic_shared() {
#if defined(MIOPY_CPU)
  return reinterpret_cast<T*>(emulator_dynamic_shared);
#else
  extern __shared__ uint4 miopy_dynamic_shared[];
  return reinterpret_cast<T*>(miopy_dynamic_shared);
#endif
}

// PASSING marks global memory that is not wanted again soon, for the cache to give up first.
template <bool PASSING, class T>
MIOPY_INLINE T load_whole(const void* p) {
#if defined(MIOPY_CUDA)
  if constexpr (PASSING) return __ldcs(static_cast<const T*>(p));
#endif
  return *static_cast<const T*>(p);
}

// One access of 1, 2 or 4 words.
template <int N, bool PASSING = false>
MIOPY_INLINE void load_words(u32* words, const u32* p) {
  if constexpr (N == 4) {
    const uint4 v = load_whole<PASSING, uint4>(p);
    words[0] = v.x, words[1] = v.y, words[2] = v.z, words[3] = v.w;
  } else if constexpr (N == 2) {
    const uint2 v = load_whole<PASSING, uint2>(p);
    words[0] = v.x, words[1] = v.y;
  } else {
    words[0] = *p;
  }
}

template <int N, bool PASSING = false>
MIOPY_INLINE void store_words(u32* p, const u32* words) {
#if defined(MIOPY_CUDA)
  if constexpr (PASSING && N == 4)
    return __stcs(reinterpret_cast<uint4*>(p), uint4{words[0], words[1], words[2], words[3]});
  if constexpr (PASSING && N == 2)
    return __stcs(reinterpret_cast<uint2*>(p), uint2{words[0], words[1]});
  // NVRTC now and then forgets an alignment, and stores such a vector word by word.
  if constexpr (N > 1) {
    if (__isGlobal(p)) {
      if constexpr (N == 4) {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(p), "r"(words[0]),
                     "r"(words[1]), "r"(words[2]), "r"(words[3])
                     : "memory");
      } else {
        asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(p), "r"(words[0]), "r"(words[1])
                     : "memory");
      }
      return;
    }
  }
#endif
  if constexpr (N == 4) {
    *reinterpret_cast<uint4*>(p) = uint4{words[0], words[1], words[2], words[3]};
  } else if constexpr (N == 2) {
    *reinterpret_cast<uint2*>(p) = uint2{words[0], words[1]};
  } else {
    *p = words[0];
  }
}

}  // namespace miopy
