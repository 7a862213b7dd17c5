// Rows that are split among blocks, whose statistics pass through the workspace. `pass` is the
// engine's Pass.
#pragma once
#include "mailbox.hip"
#include "rowwise/fragment.hip"

// A block's split of its rows.
struct Chunks {
  i64 split, first, end;
};

MIOPY_INLINE Statistics& split_statistics(const Tensors& tensors, const Geometry& geometry,
                                          const Position& row, i64 split) {
  auto* all = reinterpret_cast<Statistics*>(tensors.workspace + geometry.regions.statistics);
  return all[row.of[number_slot] * geometry.splits + split];
}

MIOPY_INLINE Statistics& merged_statistics(const Tensors& tensors, const Geometry& geometry,
                                           const Position& row) {
  auto* all = reinterpret_cast<Statistics*>(tensors.workspace + geometry.regions.merged);
  return all[row.of[number_slot]];
}

// Moves the centre of an operator that has one.
template <class Centring>
MIOPY_INLINE void recentre(const Centring& op, Statistics& s, float centre) {
  if constexpr (Centring::centres) {
    op.recentre(s, s.centre - centre);
    s.centre = centre;
  }
}

// The mean of some elements, or 0 of none. It need only be near: the deviations hold the rest.
MIOPY_INLINE float rough_mean(float total, float count) {
  return total * fast_reciprocal(fmaxf(count, 1));
}

// What an earlier launch has left.
template <class Pass>
MIOPY_INLINE void merge_splits(Pass& pass) {
  constexpr int in_flight = 8;
  const auto& tile = pass.tile;
  const i64 splits = pass.geometry.splits;
  Statistics& own = pass.statistics[0];
  MIOPY_NO_UNROLL
  for (i64 next = tile.member(0); next < splits; next += in_flight * tile.members()) {
    Statistics others[in_flight];
    float max = own.max, count = own.count, total = own.centre * count;
    MIOPY_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      const i64 split = next + i * tile.members();
      if (tile.active(0) && split < splits) others[i] = pass.of_split(0, split);
    }
    MIOPY_UNROLL
    for (const Statistics& other : others) {
      max = fmaxf(max, other.max);
      total += other.centre * other.count;
      count += other.count;
    }
    pass.rebase(0, max);
    recentre(pass.op, own, rough_mean(total, count));
    MIOPY_UNROLL
    for (int i = 0; i < in_flight; ++i) {
      pass.rebase(others[i], max);
      recentre(pass.op, others[i], own.centre);
      pass.add_sums(0, others[i]);
    }
  }
  pass.combine_members();
}

// Calls `visit` with each pair of floats that the operator uses.
template <class Visit>
MIOPY_INLINE void each_float(Statistics& a, Statistics& b, Visit visit) {
  if (Op::shifts) visit(a.max, b.max);
  MIOPY_UNROLL
  for (int k = 0; k < SUMS; ++k) visit(a.sum[k], b.sum[k]);
  if (Op::centres) visit(a.centre, b.centre), visit(a.count, b.count);
}

// Gathers a row of which each block of this launch has one chunk, and leaves that loaded. They are
// no more than a block's threads.
template <class Pass>
MIOPY_INLINE void join_splits(Pass& pass) {
  constexpr int patience = 256;
  const int own = blockIdx.x;
  Statistics& statistics = pass.statistics[0];
  bool stands_in = false;
  MIOPY_NO_UNROLL
  for (int chunk = own;; stands_in = true) {
    statistics = {}, pass.lost[0] = 0;
    pass.gather({chunk, chunk, chunk + 1});
    if (stands_in) fence();
    if (threadIdx.x == 0) {
      each_float(statistics, pass.of_split(0, chunk),
                 [&](float x, float& box) { post(box, x, stands_in); });
    }
    if (stands_in) __syncthreads();

    statistics = {}, pass.lost[0] = 0;
    chunk = await_mail<BLOCK>(gridDim.x, own, stands_in ? 0 : patience, [&](int sender) {
      bool has_come = true;
      each_float(statistics, pass.of_split(0, sender), [&](float& x, const float& box) {
        x = load_latest(&box);
        has_come &= is_mail(x);
      });
      return has_come;
    });
    if (chunk < 0) break;
  }
  if (stands_in) pass.tile.load(own);
  pass.combine_members();
}
