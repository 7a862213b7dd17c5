// What a pointwise loss's formula needs. The formula's file defines:
//
//   struct Loss {
//     float margin;  // the problem's parameters, in order
//     MIOPY_INLINE float value(float input, float target) const;
//     MIOPY_INLINE miopy::Derivatives<2> derivatives(float input, float target) const;
//   };
#pragma once
#include "miopy/math.hip"

namespace miopy {

// One for each of the problem's `differentiable` operands, in that order.
template <int N>
struct Derivatives {
  float by[N];
};

}  // namespace miopy
