// Operands of any strides, in boxes that pass through shared memory. One output may be
// Access::summed: the gradient of a broadcast operand, or the parts of that.
//
// Macros: those of boxes/, and BLOCKS_A_UNIT.
#include "boxes/fold.hip"
#include "pointwise/element.hip"

namespace internal {

struct Arguments {
  Elements elements;
  Boxes boxes;
  Folding folding;

  template <class Visit>
  static MIOPY_INLINE void each(Visit visit) {
    Inputs::each(visit);
    Outputs::each(visit);
  }
  template <class Op>
  MIOPY_INLINE auto* operator[](Op op) const {
    return elements.pointer(op);
  }
};

using Scalars = float[Inputs::size][1];

MIOPY_INLINE ElementSums take_rows(const Job<Arguments>& job, int first, const Scalars& scalars,
                                   float (&summed)[ITEMS]) {
  const Elements& elements = reread(job.all).elements;
  BoxRow rows[HEIGHT];
  float x[HEIGHT][ITEMS][Inputs::size][1];
  MIOPY_UNROLL
  for (int r = 0; r < HEIGHT; ++r) {
    rows[r] = job.row(first, r);
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      Inputs::each([&](auto op) {
        x[r][i][op.slot][0] = op.repeats ? scalars[op.slot][0] : job.read(op, rows[r], i, 0);
      });
    }
  }
  ElementSums sums = {};
  MIOPY_UNROLL
  for (int r = 0; r < HEIGHT; ++r) {
    if (!rows[r].inside) continue;
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      float y[results][1];
      sums.add(elements.compute(x[r][i], y), job.has(i));
      Outputs::each([&](auto op) {
        if (op.access != Access::summed) return job.write(op, rows[r], i, y[op.result][0]);
        if (job.has(i)) summed[i] += y[op.result][0];
      });
    }
  }
  return sums;
}

MIOPY_INLINE void take_jobs(const Arguments& all) {
  Scalars scalars;
  Inputs::each([&](auto op) {
    if (op.repeats) all.elements.read(op, 0, scalars[op.slot]);
  });
  ElementSums sums = {};
  MIOPY_NO_UNROLL
  for (Index number = blockIdx.x; number < reread(all).boxes.jobs(); number += gridDim.x) {
    Job<Arguments> job(reread(all), number);
    float summed[ITEMS] = {};
    MIOPY_NO_UNROLL
    for (Index step = 0; step < job.steps; ++step) {
      job.arrive(step, [](const Box&) {});
      MIOPY_NO_UNROLL
      for (int round = 1; round <= ROUNDS; ++round) {
        job.each_batch([&](int first) { sums.add(take_rows(job, first, scalars, summed)); });
        job.turn_to(round % ROUNDS);
      }
      job.leave();
    }
    Outputs::each([&](auto op) {
      if constexpr (decltype(op)::access == Access::summed) {
        const auto of_item = [&](int i) { return summed[i]; };
        fold(job, op, of_item, reread(all)[op]);
      }
    });
  }
  reread(all).elements.conclude<BLOCK>(sums);
}

}  // namespace internal

extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT)
    pointwise_staged(const internal::Arguments all) {
  await_stream();
  internal::take_jobs(all);
}
