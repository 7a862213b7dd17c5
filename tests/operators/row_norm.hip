// The root of the summed squares along one dim, with a choice of faults: those of
// test_wrong_kernels.py. A block takes each row.
#include "miopy/reduce.hip"
#include "miopy/vector.hip"

using namespace miopy;

enum { none, first_128, first_1000_rows, no_barrier, overrun };

extern "C" __global__ void row_norm(const T* input, T* output, i64 rows, i64 length, i64 inner) {
  __shared__ float total;
  for (i64 row = blockIdx.x; row < (FAULT == first_1000_rows && rows > 1000 ? 1000 : rows);
       row += gridDim.x) {
    const T* first = input + row / inner * length * inner + row % inner;
    if (threadIdx.x == 0) {
      double sum = 0;
      for (i64 i = 0; i < (FAULT == first_128 && length > 128 ? 128 : length); ++i)
        sum += to_float(first[i * inner]) * to_float(first[i * inner]);
      total = sum;
    }
    if (FAULT != no_barrier) __syncthreads();
    if (threadIdx.x == 1) output[row] = from_float<T>(sqrtf(total));
    __syncthreads();
  }
  if (FAULT == overrun && !blockIdx.x) output[rows + 300 + threadIdx.x] = from_float<T>(0);
}
