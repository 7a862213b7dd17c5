#include "miopy/reduce.hip"
#include "miopy/vector.hip"

using namespace miopy;

template <class A, class B>
MIOPY_INLINE float dot(const A* a, const B* b, i64 length) {
  float sum = 0;
  for (i64 i = threadIdx.x; i < length; i += BLOCK) sum += to_float(a[i]) * to_float(b[i]);
  return group_reduce<BLOCK, BLOCK>(sum, Sum());
}

#if !BACKWARD
extern "C" __global__ void normalize(const INPUT* input, OUTPUT* output, float* saved, i64 rows,
                                     i64 length, float eps) {
  for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
    const INPUT* x = input + row * length;
    const float scale = 1 / sqrtf(dot(x, x, length) + eps);
    if (threadIdx.x == 0) saved[row] = scale;
    for (i64 i = threadIdx.x; i < length; i += BLOCK)
      output[row * length + i] = from_float<OUTPUT>(to_float(x[i]) * scale);
  }
}
#else
extern "C" __global__ void normalize_backward(const INPUT* input, const float* saved,
                                              const GRAD_OUTPUT* grad_output,
                                              GRAD_INPUT* grad_input, i64 rows, i64 length) {
  for (i64 row = blockIdx.x; row < rows; row += gridDim.x) {
    const INPUT* x = input + row * length;
    const GRAD_OUTPUT* g = grad_output + row * length;
    const float scale = saved[row], along = dot(x, g, length) * scale * scale;
    for (i64 i = threadIdx.x; i < length; i += BLOCK)
      grad_input[row * length + i] =
          from_float<GRAD_INPUT>(scale * (to_float(g[i]) - to_float(x[i]) * along));
  }
}
#endif
