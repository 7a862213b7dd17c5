// SwiGLU, with its activation as a second output.
#include "miopy/pointwise.hip"

using namespace miopy;

struct Formula {
  static MIOPY_INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }

  MIOPY_INLINE Values<2> value(float gate, float up) const {
    return {gate * sigmoid(gate) * up, gate * sigmoid(gate)};
  }

  MIOPY_INLINE Derivatives<4> derivatives(float gate, float up) const {
    const float s = sigmoid(gate), slope = s * (1 + gate * sigmoid(-gate));
    return {slope * up, gate * s, slope, 0};
  }
};
