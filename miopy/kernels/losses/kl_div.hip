#include "losses/weighed.hip"

// A class of probability 0 adds nothing, and passes no gradient.
struct Loss {
  bool log_target;

  MIOPY_INLINE float value(float input, float target) const {
    const float p = log_target ? gradual_exp(target) : target;
    return input != input ? input : weighed(p, (log_target ? target : logf(p)) - input);
  }

  MIOPY_INLINE Derivatives<2> derivatives(float input, float target) const {
    const float p = log_target ? gradual_exp(target) : target;
    return {-p, p == 0 ? 0 : log_target ? p * (target - input + 1) : logf(p) - input + 1};
  }
};
