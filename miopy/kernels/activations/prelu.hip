// At 0 the slope is the weight, as in PyTorch.
#include "miopy/pointwise.hip"

struct Formula {
  MIOPY_INLINE float value(float input, float weight) const {
    return input > 0 ? input : input * weight;
  }
  MIOPY_INLINE miopy::Derivatives<2> derivatives(float input, float weight) const {
    return {input > 0 ? 1 : weight, input > 0 ? 0 : input};
  }
};
