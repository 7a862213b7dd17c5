// Shuffles and votes. Those of each `width` lanes that have not returned must all make the call.
#pragma once

#if defined(MIOPY_CUDA)

MIOPY_INLINE unsigned __lane_id() {
  unsigned lane;
  asm("mov.u32 %0, %%laneid;" : "=r"(lane));
  return lane;
}

// The active lanes would not do: NVIDIA does not promise that they have come together again.
MIOPY_INLINE unsigned miopy_lanes_of(int width) {
  return width == 32 ? ~0u : ((1u << width) - 1) << (__lane_id() & -width);
}

#define MIOPY_SHUFFLE(name, source)                              \
  template <class T>                                             \
  MIOPY_INLINE auto name(T value, int by, int width = 32) {      \
    return name##_sync(miopy_lanes_of(width), value, by, width); \
  }                                                              \
  MIOPY_SHUFFLE_OF_HALVES(name)

#define MIOPY_SHUFFLE_OF_HALVES(name)                                                   \
  MIOPY_INLINE __half name(__half value, int by, int width = 32) {                      \
    return __ushort_as_half(name(unsigned(__half_as_ushort(value)), by, width));        \
  }                                                                                     \
  MIOPY_INLINE __half2 name(__half2 value, int by, int width = 32) {                    \
    return miopy::bit_cast<__half2>(name(miopy::bit_cast<unsigned>(value), by, width)); \
  }

// What is left of these in NVRTC is refused by its assembler.
MIOPY_INLINE uint64_t miopy_ballot(int predicate) { return __ballot_sync(~0u, predicate); }
MIOPY_INLINE int miopy_any(int predicate) { return __any_sync(~0u, predicate); }
MIOPY_INLINE int miopy_all(int predicate) { return __all_sync(~0u, predicate); }
#define __ballot miopy_ballot
#define __any miopy_any
#define __all miopy_all

#else

inline unsigned __lane_id() { return emulator::launch->lane; }

#define MIOPY_SHUFFLE(name, source)                                                 \
  template <class T>                                                                \
  T name(T value, int by, int width = warpSize, int line = __builtin_LINE()) {      \
    static_assert(sizeof(T) <= 8, "a shuffle takes one number");                    \
    const int lane = __lane_id(), first = lane & -width, end = first + width;       \
    unsigned long long bits = 0;                                                    \
    __builtin_memcpy(&bits, &value, sizeof value);                                  \
    bits = emulator::launch->shuffle(bits, source, width ? width : -1, line).value; \
    __builtin_memcpy(&value, &bits, sizeof value);                                  \
    return value;                                                                   \
  }

inline unsigned long long __ballot(int predicate, int line = __builtin_LINE()) {
  return emulator::launch->shuffle(predicate != 0, 0, warpSize, line).ballot;
}
inline int __any(int predicate, int line = __builtin_LINE()) {
  return __ballot(predicate, line) != 0;
}
inline int __all(int predicate, int line = __builtin_LINE()) { return !__ballot(!predicate, line); }

inline int __syncthreads_count(int predicate) {
  __shared__ int count;
  __syncthreads();  // the last call's count has been read
  count = 0;
  __syncthreads();
  count += predicate != 0;
  __syncthreads();
  return count;
}
inline int __syncthreads_or(int predicate) { return __syncthreads_count(predicate) != 0; }
inline int __syncthreads_and(int predicate) { return !__syncthreads_count(!predicate); }

#endif

// With the lane that each reads, of a group from `first` up to `end`.
MIOPY_SHUFFLE(__shfl, first + (by & (width - 1)))
MIOPY_SHUFFLE(__shfl_up, lane - by < first ? lane : lane - by)
MIOPY_SHUFFLE(__shfl_down, lane + by < end ? lane + by : lane)
MIOPY_SHUFFLE(__shfl_xor, (lane ^ by) < end ? lane ^ by : lane)
