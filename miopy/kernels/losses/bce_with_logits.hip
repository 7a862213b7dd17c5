#include "losses/binary.hip"

struct Loss {
  MIOPY_INLINE Values<3> evaluate(float input, float target, float weight, float pos_weight) const {
    const BinaryLogit logit(input);
    return {weight * logit.entropy(pos_weight * target, 1 - target),
            weight * logit.slope(pos_weight * target, 1 - target),
            weight * logit.entropy(pos_weight, -1)};
  }
};
