// The last step of column sums: adds up the parts' sums, always in the same order. A block takes
// WIDTH neighbouring columns, and the threads below one another share a column's parts. Along
// grid.y lie the sums.
#include "rowwise/fragment.hip"

constexpr int members = BLOCK / WIDTH;

extern "C" __global__ void __launch_bounds__(BLOCK)
    rowwise_column_sums(const Tensors tensors, const Op, const Geometry geometry, const i64 parts) {
  await_stream();
  constexpr int in_flight = 8;
  __shared__ float shared[BLOCK];
  const int member = threadIdx.x / WIDTH;

  for (i64 tile = blockIdx.x; tile < geometry.tiles; tile += gridDim.x) {
    const i64 own = tile * WIDTH + threadIdx.x % WIDTH, column = least(own, geometry.columns - 1);
    ColumnSums::each([&](auto sum) {
      if (sum.slot != tensor_slots - ColumnSums::size + blockIdx.y) return;
      const i64 stride = members * ColumnSums::size * geometry.columns;
      const float* term = partial_sums(tensors, geometry, sum, member) + column;
      float total = 0, lost = 0;
      MIOPY_NO_UNROLL
      for (i64 left = parts - member; left > 0; left -= in_flight * members) {
        float terms[in_flight], step = 0;
        MIOPY_UNROLL
        for (int i = 0; i < in_flight; ++i, term += stride)
          terms[i] = load_or<1>(term, i * members < left, 0)[0];
        MIOPY_UNROLL
        for (const float each : terms) step += each;
        lost += rounding_of_sum(total, step);
        total += step;
      }
      shared[threadIdx.x] = lost == lost ? total + lost : total;
      MIOPY_UNROLL
      for (int half = members / 2; half; half /= 2) {
        __syncthreads();
        if (member < half) shared[threadIdx.x] += shared[threadIdx.x + half * WIDTH];
      }
      const float result[] = {shared[threadIdx.x]};
      if (member == 0 && own == column)
        store<true>(tensors[sum] + geometry.along(column).of[sum.slot], result);
      __syncthreads();  // before the next tile overwrites them
    });
  }
}
