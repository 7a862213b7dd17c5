// The gradient of a broadcast operand: each of its elements sums a set of the formula's elements.
// Along grid.y those sets are split, and each block then writes a partial sum.
//
// Macros: BLOCK, and the KEPT_RANK and SUMMED_RANK of the two indexers.
#include "pointwise/element.hip"

struct Partition {
  i64 kept_count, summed_count, split_length;
  i64 split_stride;  // in the output
  i32 members;       // the threads that share a sum: a power of two
  i32 spacing;       // between those threads: 1 if the summed dims are innermost
  Indexer<i64, KEPT_RANK, slots> kept;
  Indexer<i64, SUMMED_RANK, slots> summed;
};

extern "C" __global__ void __launch_bounds__(BLOCK)
    pointwise_sum_back(const Elements elements, const Partition part) {
  await_stream();
  constexpr int in_flight = 4;
  constexpr int run = 64;  // steps between folds into the total, which bounds the rounding error
  __shared__ float sums[BLOCK];
  const int width = BLOCK / part.members;
  const int member = threadIdx.x / part.spacing % part.members;
  const int place = part.spacing == 1 ? threadIdx.x / part.members : threadIdx.x % width;
  const i64 begin = blockIdx.y * part.split_length;
  const i64 end = least(begin + part.split_length, part.summed_count);

  for (i64 first = i64(blockIdx.x) * width; first < part.kept_count;
       first += i64(gridDim.x) * width) {
    const auto base = part.kept(least(first + place, part.kept_count - 1));
    float total = 0;
    for (i64 next = begin + member; next < end;) {
      float sum = 0;
      for (int step = 0; step < run && next < end; ++step, next += in_flight * part.members) {
        float x[in_flight][Inputs::size][1], y[results][1];
        MIOPY_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          const auto at = part.summed(least(next + i * part.members, end - 1));
          Inputs::each([&](auto op) {
            elements.read(op, base.of[op.slot] + at.of[op.slot], x[i][op.slot]);
          });
        }
        MIOPY_UNROLL
        for (int i = 0; i < in_flight; ++i) {
          elements.compute(x[i], y);
          Outputs::each(
              [&](auto op) { sum += next + i * part.members < end ? y[op.result][0] : 0; });
        }
      }
      total += sum;
    }

    sums[threadIdx.x] = total;
    for (int half = part.members / 2; half; half /= 2) {
      __syncthreads();
      if (member < half) sums[threadIdx.x] += sums[threadIdx.x + half * part.spacing];
    }
    Outputs::each([&](auto op) {
      const float gradient[] = {sums[threadIdx.x]};
      if (member == 0 && first + place < part.kept_count)
        store(elements.pointer(op) + base.of[op.slot] + blockIdx.y * part.split_stride, gradient);
    });
    __syncthreads();
  }
}
