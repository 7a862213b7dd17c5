// Cells that run along memory, as with the channels first. A cell is cut into parts, and a team of
// neighbouring threads takes one such task at a time. With VECTOR 1 this serves any strides.
#include "channels/sweep.hip"

struct Planes {
  Index tile_tasks;
  i32 lanes_log2;

  template <bool IS_GATHERING, bool IS_WRITING>
  MIOPY_INLINE void pass(const Job& job, Index tile) const {
    const Geometry& geometry = job.geometry;
    const int lanes = 1 << lanes_log2, lane = threadIdx.x & (lanes - 1);
    const Index begin = tile * tile_tasks;
    const Index end = least(begin + tile_tasks, geometry.cells * geometry.parts.size);
    MIOPY_NO_UNROLL
    for (Index next = begin; next < end; next += BLOCK >> lanes_log2) {
      const Index own = next + (threadIdx.x >> lanes_log2), task = least(own, end - 1);
      const Index number = geometry.parts.quotient(task),
                  part = task - number * geometry.parts.size;
      const Position at = geometry.cell(number);
      const Share share = {part * geometry.steps * lanes * ITEMS + lane, lanes * ITEMS, lanes};
      if (!IS_GATHERING) warm(job, at, share);
      const Op::Cell cell[] = {job.cell<IS_GATHERING>(at)};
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
    channels_planes(const Arguments<Planes> all) {
  take_tiles(all);
}
