#pragma once
#include "miopy/pointwise.hip"

using namespace miopy;

// mass * x, but what has no mass adds 0 even if it is infinite.
MIOPY_INLINE float weighed(float mass, float x) { return mass == 0 ? 0 : mass * x; }
