// Constants and elementary functions, accurate enough for the contract and no more.
#pragma once
#include "miopy/platform.hip"

namespace miopy {

constexpr float largest_float = 3.40282347e38f;
constexpr float log2_e = 1.44269504f;
constexpr float ln_2 = 0.693147181f;

MIOPY_INLINE float infinity() { return bit_cast<float>(0x7f800000u); }
MIOPY_INLINE float not_a_number() { return bit_cast<float>(0x7fc00000u); }

template <class T>
constexpr T least(T a, T b) {
  return b < a ? b : a;
}

constexpr int log2_of(int power_of_two) {
  return power_of_two > 1 ? 1 + log2_of(power_of_two / 2) : 0;
}

// max(x, 0), except that NaN stays NaN.
MIOPY_INLINE float rectify(float x) { return x < 0 ? 0 : x; }
// -1, 0 or 1; 0 for NaN.
MIOPY_INLINE float sign(float x) { return x > 0 ? 1.0f : x < 0 ? -1.0f : 0.0f; }

// Exactly what `a + b` loses to rounding; NaN if that sum is not finite.
MIOPY_INLINE float rounding_of_sum(float a, float b) {
  const float sum = a + b, from_b = sum - a;
  return (a - (sum - from_b)) + (b - from_b);
}

// Relative error under 1e-5. Results below 2^-126 may flush to zero.
MIOPY_INLINE float fast_exp(float x) { return fast_exp2(x * log2_e); }
// The same with subnormal results, for where a large factor follows.
MIOPY_INLINE float gradual_exp(float x) { return gradual_exp2(x * log2_e); }
// Absolute error about 2^-22 near 1.
MIOPY_INLINE float fast_log(float x) { return fast_log2(x) * ln_2; }

// log(1 + x) for x in [-0.5, 1], to a relative 1e-6: the series of 2 atanh(x / (2 + x)).
MIOPY_INLINE float log1p_unit(float x) {
  const float s = x * fast_reciprocal(2 + x), t = s * s;
  return s * (2 + t * (2.f / 3 + t * (2.f / 5 + t * (2.f / 7 + t * (2.f / 9 + t * (2.f / 11))))));
}

// 1 / (1 + exp(-x)) and its derivative, both with a small relative error.
struct Sigmoid {
  float value, slope;

  MIOPY_INLINE explicit Sigmoid(float x) {
    // The root of exp(-|x|) does not flush to zero while the results are still subnormal.
    const float root = fast_exp2(fabsf(x) * (-log2_e / 2));
    const float large = fast_reciprocal(fmaf(root, root, 1)), middle = root * large;
    value = x < 0 ? root * middle : large;
    slope = middle * middle;
  }
};

// tanh(x) to a few ulp, and its derivative, from one exponential.
struct Tanh {
  float value, slope;

  MIOPY_INLINE explicit Tanh(float x) {
    const Sigmoid sigmoid(2 * fabsf(x));
    // Near 0, where the sigmoid's half would cancel, a polynomial fitted to a relative 2^-24.
    // It ends at 0.5, which AMD's instructions hold without a scalar register.
    const float t = x * x, tail = -0.05353744f + t * (0.020034246f - t * 0.005085659f);
    const float near_zero = fmaf(x * t, -0.33333176f + t * (0.13328803f + t * tail), x);
    value = t < 0.5f ? near_zero : copysignf(2 * sigmoid.value - 1, x);
    slope = 4 * sigmoid.slope;
  }
};

}  // namespace miopy
