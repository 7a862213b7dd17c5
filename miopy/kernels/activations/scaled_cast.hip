// A zero stays one under an infinite factor, as a gradient must that nothing contributed to.
#include "miopy/pointwise.hip"

struct Formula {
  MIOPY_INLINE float value(float input, float factor) const { return input ? input * factor : 0; }
  MIOPY_INLINE miopy::Derivatives<2> derivatives(float input, float factor) const {
    return {factor, input};
  }
};
