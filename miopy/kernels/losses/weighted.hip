// A loss of two operands, whose file comes before this one, times a weight for each element.
struct Weighted : Loss {
  MIOPY_INLINE float value(float input, float target, float weight) const {
    return weight * Loss::value(input, target);
  }

  MIOPY_INLINE Derivatives<3> derivatives(float input, float target, float weight) const {
    const Derivatives<2> plain = Loss::derivatives(input, target);
    return {weight * plain.by[0], weight * plain.by[1], Loss::value(input, target)};
  }
};
