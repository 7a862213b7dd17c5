// The last step of a head weight's gradient: a block adds up one place's parts, in a fixed order.
//
// Macros: BLOCK, and the type GRADIENT.
#include "early_launch.hip"
#include "miopy/reduce.hip"
#include "miopy/vector.hip"

using namespace miopy;

extern "C" __global__ void __launch_bounds__(BLOCK)
    weight_sums(const float* parts, GRADIENT* gradient, const i64 count, const i64 step) {
  await_stream();
  float total = 0;
  for (i64 part = threadIdx.x; part < count; part += BLOCK)
    total += parts[blockIdx.x * count + part];
  total = group_reduce<BLOCK>(total, Sum());
  if (threadIdx.x == 0) gradient[blockIdx.x * step] = from_float<GRADIENT>(total);
}
