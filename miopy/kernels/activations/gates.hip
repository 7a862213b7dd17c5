// activation(gate) * up.
#include "activations/activations.hip"

template <class Activation>
struct Gated {
  MIOPY_INLINE float value(float gate, float up) const { return Activation().value(gate) * up; }

  MIOPY_INLINE Derivatives<2> derivatives(float gate, float up) const {
    return {Activation().derivatives(gate).by[0] * up, Activation().value(gate)};
  }
};

struct Logistic {
  MIOPY_INLINE float value(float x) const { return Sigmoid(x).value; }
  MIOPY_INLINE Derivatives<1> derivatives(float x) const { return {Sigmoid(x).slope}; }
};

using GLU = Gated<Logistic>;
using SwiGLU = Gated<SiLU>;
using GeGLU = Gated<TanhGELU>;
