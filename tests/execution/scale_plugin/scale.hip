#include "miopy/vector.hip"

using namespace miopy;

extern "C" __global__ void scale(const FROM* from, TO* to, i64 size, float factor) {
  for (i64 i = threadIdx.x; i < size; i += blockDim.x)
    to[i] = from_float<TO>(factor * to_float(from[i]));
}
