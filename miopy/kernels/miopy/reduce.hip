// Reductions over a group of threads and over a grid, in a fixed order.
#pragma once
#include "miopy/math.hip"

namespace miopy {

struct Sum {
  MIOPY_INLINE float operator()(float a, float b) const { return a + b; }
};

// Passes over NaN.
struct Max {
  MIOPY_INLINE float operator()(float a, float b) const { return fmaxf(a, b); }
};

// Combines `x` over each GROUP consecutive threads, and gives all of them the result. GROUP is a
// power of two, BLOCK a multiple of it and of the wave size. The whole block must call this.
template <int GROUP, int BLOCK = GROUP, class Combine>
MIOPY_INLINE float group_reduce(float x, Combine combine) {
  MIOPY_UNROLL
  for (int step = 1; step < least(GROUP, wave_size); step *= 2)
    x = combine(x, shuffle_xor(x, step));
  if constexpr (GROUP > wave_size) {
    constexpr int waves = GROUP / wave_size;
    __shared__ float of_wave[BLOCK / wave_size];
    if (threadIdx.x % wave_size == 0) of_wave[threadIdx.x / wave_size] = x;
    __syncthreads();
    x = of_wave[threadIdx.x / GROUP * waves + threadIdx.x % waves];
    __syncthreads();  // before the next reduction overwrites them
    x = group_reduce<waves, BLOCK>(x, combine);
  }
  return x;
}

// Sums `x` over a one-dimensional grid, and returns true in the one thread that has the result.
// Whichever block finishes last adds up the others' `partials`, N floats a block, always in the
// same order. `counter` is zero before and after. A grid of one block needs neither.
template <int BLOCK, int N>
MIOPY_INLINE bool grid_sum(float (&x)[N], float* partials, u32* counter) {
  MIOPY_UNROLL
  for (int k = 0; k < N; ++k) x[k] = group_reduce<BLOCK>(x[k], Sum());
  if (gridDim.x == 1) return threadIdx.x == 0;

  __shared__ bool is_last;
  if (threadIdx.x == 0) {
    MIOPY_UNROLL
    for (int k = 0; k < N; ++k) partials[blockIdx.x * N + k] = x[k];
    is_last = takes_last_ticket(counter, gridDim.x);
  }
  __syncthreads();
  if (!is_last) return false;

  constexpr int in_flight = 8;
  float total[N] = {};
  MIOPY_NO_UNROLL
  for (u32 first = threadIdx.x; first < gridDim.x; first += in_flight * BLOCK) {
    MIOPY_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const u32 block = first + i * BLOCK;
      MIOPY_UNROLL
      for (int k = 0; k < N; ++k)
        total[k] += block < gridDim.x ? load_coherent(partials + block * N + k) : 0;
    }
  }
  if (threadIdx.x == 0) *counter = 0;
  MIOPY_UNROLL
  for (int k = 0; k < N; ++k) x[k] = group_reduce<BLOCK>(total[k], Sum());
  return threadIdx.x == 0;
}

}  // namespace miopy
