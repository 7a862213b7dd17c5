// N p-norms along a row, and their derivatives. Macros: P, which is 0, 1, 2, `any` or `infinite`;
// and NEGATIVE.
//
// The last two sum powers of each size over the largest so far, so that none overflows. In the
// limit that counts the ties. A negative order is the positive one of the reciprocals.
#pragma once
#include "losses/row_loss.hip"

template <int N>
struct PNorms : LossDefaults {
  enum { any = 3, infinite };
  static constexpr int peaks = P >= any ? N : 0;
  float p;
  struct Slope {
    float peak, factor;
  };

  static MIOPY_INLINE float flipped(float x) { return NEGATIVE ? fast_reciprocal(x) : x; }

  // (size / peak)^exponent
  static MIOPY_INLINE float share(float size, float peak, float exponent) {
    if (size == peak) return 1;
    if (P == infinite) return size < peak ? 0 : not_a_number();
    return fast_exp2(exponent * fast_log2(size * fast_reciprocal(peak)));
  }

  MIOPY_INLINE void add_to(Statistics& s, int k, float x) const {
    float &peak = s.sum[k], &sum = s.sum[peaks + k];
    if (!peaks) return void(sum += P == 0 ? x != 0 : P == 1 ? fabsf(x) : x * x);
    const float size = flipped(fabsf(x));
    const bool tops = size > peak;
    const float part = share(tops ? peak : size, tops ? size : peak, fabsf(p));
    sum = tops ? sum * part + 1 : sum + part;
    peak = tops ? size : peak;
  }

  MIOPY_INLINE void raise(Statistics& s, int k, float peak) const {
    s.sum[peaks + k] *= share(s.sum[k], peak, fabsf(p));
    s.sum[k] = peak;
  }

  MIOPY_INLINE float norm(const Statistics& s, int k) const {
    if (!peaks) return P == 2 ? sqrtf(s.sum[k]) : s.sum[k];
    return flipped(s.sum[k]) * fast_exp2(fast_log2(s.sum[peaks + k]) / p);
  }

  // For `upstream` times a norm. One of 0 has no slope.
  MIOPY_INLINE Slope slope(const Statistics& s, int k, float upstream) const {
    if (P == 0 || norm(s, k) == 0) return {};
    if (!peaks) return {0, P == 2 ? upstream / norm(s, k) : upstream};
    return {s.sum[k], upstream * fast_exp2(fast_log2(s.sum[peaks + k]) * (1 / p - 1))};
  }

  MIOPY_INLINE float gradient(Slope slope, float x) const {
    if (!peaks) return slope.factor * (P == 2 ? x : sign(x));
    const float part = share(flipped(fabsf(x)), slope.peak, NEGATIVE ? 1 - p : p - 1);
    return weighed(slope.factor * sign(x), part);
  }
};
