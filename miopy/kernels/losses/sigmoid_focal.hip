#include "losses/binary.hip"

struct Loss {
  float alpha, gamma;

  MIOPY_INLINE Values<3> evaluate(float input, float t) const {
    const BinaryLogit z(input);
    const auto [focus, rate] = Power(t * z.no + (1 - t) * z.yes, gamma);
    const float positive = alpha < 0 ? 1 : alpha, negative = alpha < 0 ? 1 : 1 - alpha;
    const float weight = positive * t + negative * (1 - t), entropy = z.entropy(t, 1 - t);
    const float loss = focus * entropy, by_miss = rate * entropy;
    const float by_input = focus * z.slope(t, 1 - t) + weighed(z.yes * z.no, (1 - 2 * t) * by_miss);
    const float by_target = (z.no - z.yes) * by_miss - weighed(focus, input);
    return {weight * loss, weight * by_input, weight * by_target + (positive - negative) * loss};
  }
};
