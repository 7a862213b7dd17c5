// Losses on logits of two classes. Such a `struct Loss` has one method, `evaluate`, which gives the
// value and the derivatives by the input and the target. What a kernel leaves unused costs nothing.
#pragma once
#include "losses/weighed.hip"

template <class Loss>
struct Binary : Loss {
  template <class... Operands>
  MIOPY_INLINE float value(Operands... operands) const {
    return Loss::evaluate(operands...).of[0];
  }
  template <class... Operands>
  MIOPY_INLINE Derivatives<2> derivatives(Operands... operands) const {
    const Values<3> all = Loss::evaluate(operands...);
    return {all.of[1], all.of[2]};
  }
};

// Only exp(-|x|) is ever taken, so nothing overflows, and neither probability cancels.
struct BinaryLogit {
  float x, small;
  float yes, no;  // the two probabilities

  MIOPY_INLINE explicit BinaryLogit(float x) : x(x), small(gradual_exp(-fabsf(x))) {
    const float large = fast_reciprocal(1 + small);
    yes = x > 0 ? large : small * large;
    no = x > 0 ? small * large : large;
  }

  // -positive log(yes) - negative log(no), and its derivative by x.
  MIOPY_INLINE float entropy(float positive, float negative) const {
    return weighed(x > 0 ? negative : positive, fabsf(x)) +
           (positive + negative) * log1p_unit(small);
  }
  MIOPY_INLINE float slope(float positive, float negative) const {
    return negative * yes - positive * no;
  }
};

// x to an exponent of 0 or more, and its derivative. That is 0 at 0, where it may have no value.
struct Power {
  float value, slope;

  MIOPY_INLINE Power(float x, float exponent) : value(x * x), slope(2 * x) {
    if (exponent == 2) return;
    const float parity = exponent - 2 * floorf(exponent / 2);
    const float sign = x >= 0 || parity == 0 ? 1 : parity == 1 ? -1 : not_a_number();
    value = exponent == 0 ? 1 : sign * fast_exp2(exponent * fast_log2(fabsf(x)));
    slope = fabsf(x) < 0x1p-126f ? 0 : exponent * value * fast_reciprocal(x);
  }
};
