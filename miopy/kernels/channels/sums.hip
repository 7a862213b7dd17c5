// What is gathered over part of a cell, and how the parts merge.
#pragma once
#include "miopy/math.hip"

using namespace miopy;

template <int N>
struct alignas(4 * N) Totals {
  float of[N];

  MIOPY_INLINE void merge(const Totals& other) {
    MIOPY_UNROLL
    for (int k = 0; k < N; ++k) of[k] += other.of[k];
  }
};

// The sums of the deviations from a centre, and of their squares. The centre follows the mean, so
// nothing cancels, and `first` holds what of the mean a float cannot.
struct alignas(16) Moments {
  float count, centre, first, second;

  MIOPY_INLINE void recentre(float to) {
    const float step = centre - to, moved = fmaf(count, step, first);
    second = fmaf(step, first + moved, second);
    first = moved;
    centre = to;
  }

  // Before `added` more elements, which add up to about `total`.
  MIOPY_INLINE void expect(float added, float total) {
    const float excess = first + fmaf(-added, centre, total);
    recentre(fmaf(excess, fast_reciprocal(fmaxf(count + added, 1)), centre));
    count += added;
  }

  MIOPY_INLINE void merge(Moments other) {
    expect(other.count, fmaf(other.count, other.centre, other.first));
    other.recentre(centre);
    first += other.first;
    second += other.second;
  }
};

template <class Sums>
MIOPY_INLINE void merge_lanes(Sums& sums, int lanes) {
  struct Floats {
    float of[sizeof(Sums) / 4];
  };
  MIOPY_NO_UNROLL
  for (int mask = 1; mask < lanes; mask *= 2) {
    Floats other = bit_cast<Floats>(sums);
    MIOPY_UNROLL
    for (float& x : other.of) x = shuffle_xor(x, mask);
    sums.merge(bit_cast<Sums>(other));
  }
}

// Merges over each team of so many consecutive threads, a power of two, for the first of them.
// The whole block must call this.
template <class Sums>
MIOPY_INLINE void merge_team(Sums& sums, int lanes) {
  merge_lanes(sums, least(lanes, wave_size));
  if (lanes > wave_size) {
    __shared__ Sums of_wave[BLOCK / wave_size];
    const int waves = lanes / wave_size, wave = threadIdx.x / wave_size;
    if (threadIdx.x % wave_size == 0) of_wave[wave] = sums;
    __syncthreads();
    sums = of_wave[(wave & -waves) + (threadIdx.x & (waves - 1))];
    __syncthreads();  // before the next merge overwrites them
    merge_lanes(sums, waves);
  }
}
