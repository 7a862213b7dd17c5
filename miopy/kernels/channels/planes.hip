// Cells that run along memory, as with the channels first. A cell is cut into parts, and a team of
// neighbouring threads takes one such task at a time. With VECTOR 1 this serves any strides.
#include "channels/sweep.hip"

struct Planes {
  i64 tile_tasks;
  i32 lanes_log2;

  template <bool IS_GATHERING, bool IS_WRITING>
  MIOPY_INLINE void pass(const Job& job, i64 tile) const {
    const Geometry& geometry = job.geometry;
    const int lanes = 1 << lanes_log2, lane = threadIdx.x & (lanes - 1);
    const i64 begin = tile * tile_tasks;
    const i64 end = least(begin + tile_tasks, geometry.cells * geometry.parts.size);
    MIOPY_NO_UNROLL
    for (i64 next = begin; next < end; next += BLOCK >> lanes_log2) {
      const i64 own = next + (threadIdx.x >> lanes_log2), task = least(own, end - 1);
      const i64 number = geometry.parts.quotient(task), part = task - number * geometry.parts.size;
      const Position at = geometry.cell(number);
      const Op::Cell cell[] = {job.cell<IS_GATHERING>(at)};
      const Share share = {part * geometry.steps * lanes * ITEMS + lane, lanes * ITEMS, lanes};
      Gathered sums[1] = {};
      if (own < end) sweep<IS_GATHERING, IS_WRITING>(job, at, share, cell, sums);
      if constexpr (IS_GATHERING) {
        merge_team(sums[0], lanes);
        if (own < end && lane == 0) job.leave(at, part, sums[0]);
      }
    }
  }
};

extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT)
    channels_planes(const Tensors tensors, const Op op, const Geometry geometry,
                    const Merging merging, const Planes walk) {
  take_tiles({tensors, op, geometry, merging}, walk);
}
