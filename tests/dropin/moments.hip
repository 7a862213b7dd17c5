// A thread takes each row of a float32 matrix. An operand that is not given is null.
#include "miopy/platform.hip"

using namespace miopy;

extern "C" __global__ void moments(const float* input, const float* bias, float* total, float* sums,
                                   float* squares, i32* positives, float* saved, i64 rows,
                                   i64 length, float first, float second) {
  for (i64 row = threadIdx.x; row < rows; row += blockDim.x) {
    float sum = 0, square = 0;
    positives[row] = 0;
    for (i64 i = row * length; i < (row + 1) * length; ++i) {
      sum += input[i], square += input[i] * input[i], positives[row] += input[i] > 0;
      if (saved) saved[i] = 2 * input[i];
    }
    sums[row] = first * sum + (bias ? bias[row] : 0);
    if (squares) squares[row] = second * square;
    if (total) total[row] += sums[row];
  }
}

extern "C" __global__ void moments_backward(const float* saved, const float* of_sums,
                                            const float* of_squares, float* of_input,
                                            float* of_bias, i64 rows, i64 length, float first,
                                            float second) {
  for (i64 row = threadIdx.x; row < rows; row += blockDim.x) {
    for (i64 i = row * length; of_input && i < (row + 1) * length; ++i)
      of_input[i] = first * of_sums[row] + (of_squares ? second * saved[i] * of_squares[row] : 0);
    if (of_bias) of_bias[row] = of_sums[row];
  }
}
