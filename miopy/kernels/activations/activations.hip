// The activations of one element, as pointwise formulas. The gates build on them.
#pragma once
#include "miopy/pointwise.hip"

using namespace miopy;

// x sigmoid(z(x)).
template <class Z>
struct SelfGated {
  MIOPY_INLINE float value(float x) const { return x * Sigmoid(Z::of(x)).value; }

  MIOPY_INLINE Derivatives<1> derivatives(float x) const {
    const Sigmoid sigmoid(Z::of(x));
    // Far out, where the sigmoid is flat, z's own slope may overflow.
    const float bend = sigmoid.slope == 0 ? 0 : x * sigmoid.slope * Z::slope(x);
    return {sigmoid.value + bend};
  }
};

struct Identity {
  static MIOPY_INLINE float of(float x) { return x; }
  static MIOPY_INLINE float slope(float) { return 1; }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
struct Cubic {
  static constexpr float linear = 1.59576912f, cubic = 0.0713548163f;
  static MIOPY_INLINE float of(float x) { return x * (linear + cubic * x * x); }
  static MIOPY_INLINE float slope(float x) { return linear + 3 * cubic * x * x; }
};

using SiLU = SelfGated<Identity>;
using TanhGELU = SelfGated<Cubic>;

// The standard normal's mass beyond |x| is bell * ratio, which does not cancel as 1 + erf does.
// The bell is exp(-x x / 2) times `lift`, so that it does not flush to zero before the product.
struct NormalTail {
  static constexpr float lift = 0x1p24f, inverse_root_two_pi = 0.398942280f;
  float bell, ratio;

  MIOPY_INLINE explicit NormalTail(float x) {
    // A minimax fit for |x| up to 14.5, where the tail underflows. Its relative error is 1.5e-7.
    constexpr float fit[] = {0.0358322654f, -0.155193026f, 0.198548858f, -0.0474077088f,
                             0.125467507f,  0.101239282f,  0.121252847f, 0.120259904f};
    const float t = fast_reciprocal(fmaf(0.3015625f, fabsf(x), 1));
    float sum = fit[0] / lift;
    MIOPY_UNROLL
    for (int k = 1; k < 8; ++k) sum = fmaf(sum, t, fit[k] / lift);
    bell = fast_exp2(fmaf(x * x, -log2_e / 2, 24));
    ratio = sum * t;
  }
};

struct GELU {
  MIOPY_INLINE float value(float x) const {
    const NormalTail tail(x);
    return x < 0 ? x * tail.ratio * tail.bell : x * fmaf(-tail.ratio, tail.bell, 1);
  }

  MIOPY_INLINE Derivatives<1> derivatives(float x) const {
    const NormalTail tail(x);
    const float left =
        fmaf(-fabsf(x), tail.inverse_root_two_pi / tail.lift, tail.ratio) * tail.bell;
    return {x < 0 ? left : 1 - left};
  }
};
