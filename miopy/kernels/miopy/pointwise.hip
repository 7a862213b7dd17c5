// What a pointwise formula needs. A loss's file defines:
//
//   struct Loss {
//     float margin;  // the problem's parameters, in order
//     MIOPY_INLINE float value(float input, float target) const;
//     MIOPY_INLINE miopy::Derivatives<2> derivatives(float input, float target) const;
//   };
//
// Any other operator's struct is named Formula. One with several outputs returns Values, and the
// derivatives of each output in turn.
#pragma once
#include "miopy/math.hip"

namespace miopy {

// One for each of the problem's `differentiable` operands, in that order.
template <int N>
struct Derivatives {
  float by[N];
};

template <int N>
struct Values {
  float of[N];
};

}  // namespace miopy
