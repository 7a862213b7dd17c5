#include "miopy/pointwise.hip"

struct Formula {
  MIOPY_INLINE float value(float input, float factor) const { return input * factor; }
  MIOPY_INLINE miopy::Derivatives<2> derivatives(float input, float factor) const {
    return {factor, input};
  }
};
