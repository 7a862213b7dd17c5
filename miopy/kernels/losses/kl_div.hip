#include "miopy/pointwise.hip"

using namespace miopy;

// A class of probability 0 adds nothing, and passes no gradient.
struct Loss {
  bool log_target;

  MIOPY_INLINE float value(float input, float target) const {
    const float p = log_target ? gradual_exp(target) : target;
    // The hardware's logarithm is coarse near 1, and takes no subnormal.
    const float log = fabsf(p - 1) < 0.375f ? log1p_unit(p - 1) : fast_log(p + 0x1p-126f);
    return p == 0 && input == input ? 0 : p * ((log_target ? target : log) - input);
  }

  MIOPY_INLINE Derivatives<2> derivatives(float input, float target) const {
    const float p = log_target ? gradual_exp(target) : target;
    return {-p, p == 0 ? 0 : log_target ? p * (target - input + 1) : logf(p) - input + 1};
  }
};
