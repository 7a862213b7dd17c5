// activation(gate) * up, where the activation is x sigmoid(z(x)).
#include "miopy/pointwise.hip"

using namespace miopy;

template <class Z>
struct Gated {
  MIOPY_INLINE float value(float gate, float up) const {
    return gate * Sigmoid(Z::of(gate)).value * up;
  }

  MIOPY_INLINE Derivatives<2> derivatives(float gate, float up) const {
    const Sigmoid sigmoid(Z::of(gate));
    // Far out, where the sigmoid is flat, z's own slope may overflow.
    const float bend = sigmoid.slope == 0 ? 0 : gate * sigmoid.slope * Z::slope(gate);
    return {(sigmoid.value + bend) * up, gate * sigmoid.value};
  }
};

struct SiLU {
  static MIOPY_INLINE float of(float x) { return x; }
  static MIOPY_INLINE float slope(float) { return 1; }
};

// (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel for negative u.
struct TanhGELU {
  static constexpr float linear = 1.59576912f, cubic = 0.0713548163f;
  static MIOPY_INLINE float of(float x) { return x * (linear + cubic * x * x); }
  static MIOPY_INLINE float slope(float x) { return linear + 3 * cubic * x * x; }
};

using SwiGLU = Gated<SiLU>;
using GeGLU = Gated<TanhGELU>;
