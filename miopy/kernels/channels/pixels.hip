// Cells that lie side by side, as with the channels last. A thread has VECTOR neighbouring cells, a
// block is `lanes` threads wide, and the threads below one another share their cells. The parts'
// steps interleave, so that the grid moves through memory as one.
#include "channels/sweep.hip"

struct Pixels {
  Divisor<Index> across;  // how many tiles make up one part
  Divisor<i32> lanes;     // any number, but a block has a thread for each of its cells
  i32 members;
  i32 sharers_log2;  // of the threads that merge a cell's sums

  // The block's `slot`-th cell, which is the (slot / lanes)-th of lane (slot % lanes).
  MIOPY_INLINE Index cell_of(Index first, int slot) const {
    const int j = lanes.quotient(slot);
    return first + (slot - j * lanes.size) * VECTOR + j;
  }

  // Each cell is worked out by one thread, for all that share it.
  template <bool IS_GATHERING>
  MIOPY_INLINE void fetch(const Job& job, Index first, int lane, Op::Cell (&cells)[VECTOR]) const {
    __shared__ Op::Cell shared[BLOCK];
    if (threadIdx.x < lanes.size * VECTOR) {
      const Index number = least(cell_of(first, threadIdx.x), job.geometry.cells - 1);
      shared[threadIdx.x] = job.cell<IS_GATHERING>(job.geometry.cell(number));
    }
    __syncthreads();
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) cells[j] = shared[j * lanes.size + lane];
    __syncthreads();  // before the next tile overwrites them
  }

  MIOPY_INLINE void leave(const Job& job, Index first, Index part, Gathered (&sums)[VECTOR]) const {
    __shared__ Gathered shared[VECTOR][BLOCK];
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) shared[j][threadIdx.x] = sums[j];
    __syncthreads();
    const int sharers = 1 << sharers_log2, sharer = threadIdx.x & (sharers - 1);
    const int slot = threadIdx.x >> sharers_log2, j = lanes.quotient(slot);
    Gathered total = {};
    MIOPY_NO_UNROLL
    for (int member = sharer; member < members && j < VECTOR; member += sharers)
      total.merge(shared[j][(member - j) * lanes.size + slot]);
    merge_team(total, sharers);
    const Index number = cell_of(first, slot);
    if (sharer == 0 && j < VECTOR && number < job.geometry.cells)
      job.leave(job.geometry.cell(number), part, total);
    __syncthreads();
  }

  template <bool IS_GATHERING, bool IS_WRITING>
  MIOPY_INLINE void pass(const Job& job, Index tile) const {
    const Geometry& geometry = job.geometry;
    const Index part = across.quotient(tile);
    const Index first = (tile - part * across.size) * lanes.size * VECTOR;
    const int member = lanes.quotient(threadIdx.x), lane = threadIdx.x - member * lanes.size;
    const Index own = first + lane * VECTOR, chunk = members * ITEMS;
    const Share share = IS_GATHERING
                            ? Share{part * chunk + member, geometry.parts.size * chunk, members}
                            : Share{part * geometry.steps * chunk + member, chunk, members};
    Op::Cell cells[VECTOR] = {};
    Gathered sums[VECTOR] = {};
    const Position at = geometry.cell(least(own, geometry.cells - VECTOR));
    if (!IS_GATHERING) warm(job, at, share);
    if constexpr (IS_WRITING || !CENTRES) fetch<IS_GATHERING>(job, first, lane, cells);
    if (member < members && own < geometry.cells)
      sweep<IS_GATHERING, IS_WRITING>(job, at, share, cells, sums);
    if constexpr (IS_GATHERING) leave(job, first, part, sums);
  }
};

extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT)
    channels_pixels(const Arguments<Pixels> all) {
  take_tiles(all);
}
