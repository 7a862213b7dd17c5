// A thread's way through its share of some cells, which the walks have in common.
//
// Macros: a step takes so many ITEMS. The launch GATHERS, WRITES or does both at once; or it OWNS
// whole groups, and does the one, their finish and then the other. And BLOCKS_A_UNIT.
#pragma once
#include "channels/item.hip"

// Visits the elements that are of cell `c`, where a vector has CELLS of them in turn.
template <int CELLS, class Visit>
MIOPY_INLINE void each_element(Item (&items)[ITEMS], int c, Visit visit) {
  MIOPY_UNROLL
  for (Item& item : items) {
    if (RAGGED) item.present = afresh(item.present);
    MIOPY_UNROLL
    for (int j = c; j < VECTOR; j += CELLS) visit(item.element(j), item.has(j));
  }
}

// A step's terms are summed apart and then added, which bounds the rounding error.
template <int CELLS>
MIOPY_INLINE void gather(const Op& op, Item (&items)[ITEMS], const Op::Cell (&cells)[CELLS],
                         Totals<2> (&sums)[CELLS]) {
  MIOPY_UNROLL
  for (int c = 0; c < CELLS; ++c) {
    Totals<2> step = {};
    each_element<CELLS>(items, c, [&](const Element& x, bool exists) {
      const Values<2> terms = op.terms(cells[c], x);
      if (exists) step.merge({terms.of[0], terms.of[1]});
    });
    sums[c].merge(step);
  }
}

template <int CELLS>
MIOPY_INLINE void gather(const Op&, Item (&items)[ITEMS], const Op::Cell (&)[CELLS],
                         Moments (&sums)[CELLS]) {
  const float count = sums[0].count;  // all cells have the same
  int added = 0;
  MIOPY_UNROLL
  for (const Item& item : items) added += u32(item.count) / CELLS;
  MIOPY_UNROLL
  for (int c = 0; c < CELLS; ++c) {
    float total = 0, first = 0, second = 0;
    each_element<CELLS>(items, c, [&](const Element& x, bool exists) {
      if (exists || !RAGGED) total += x.in[0];  // a missing vector is zeros
    });
    sums[c].count = count;
    sums[c].expect(added, total);
    each_element<CELLS>(items, c, [&](const Element& x, bool exists) {
      const float deviation = x.in[0] - sums[c].centre;
      if (exists) first += deviation, second = fmaf(deviation, deviation, second);
    });
    sums[c].first += first;
    sums[c].second += second;
  }
}

// A thread's items: those of a step lie `members` apart, and its steps `stride` apart.
struct Share {
  Index first, stride;
  int members;
};

// Sets a writing sweep's first loads going, for the time that it takes to work out the cells.
// With more inputs than one, enough loads are in flight anyway.
MIOPY_INLINE void warm(const Job& job, const Position& base, const Share& share) {
  if (OWNS || Inputs::size > 1) return;
  const Index first = share.first + (job.geometry.steps - 1) * share.stride;
  MIOPY_UNROLL
  for (int i = 0; i < ITEMS; ++i) {
    const auto along = job.geometry.along(least(first + i * share.members, job.geometry.items - 1));
    Inputs::each([&](auto input) {
      constexpr int slot = ALIKE ? 0 : decltype(input)::slot;
      prefetch_far(job.tensors[input] + base.of[slot] + along.of[slot]);
    });
  }
}

// A sweep that only writes goes backwards, since what was read last is likeliest to be cached.
template <bool IS_GATHERING, bool IS_WRITING, int CELLS>
MIOPY_INLINE void sweep(const Job& job, const Position& base, const Share& share,
                        const Op::Cell (&cells)[CELLS], Gathered (&sums)[CELLS]) {
  // What an owner is done with must not crowd out of the cache what it will read again.
  constexpr bool is_passing = OWNS && IS_WRITING;
  MIOPY_NO_UNROLL
  for (Index step = 0; step < job.geometry.steps; ++step) {
    const Index turn = IS_GATHERING ? step : job.geometry.steps - 1 - step;
    const Index first = share.first + turn * share.stride;
    if (first >= job.geometry.items) continue;
    Item items[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) items[i].load<is_passing>(job, base, first + i * share.members);
    if constexpr (IS_GATHERING) gather(job.op, items, cells, sums);
    if constexpr (IS_WRITING) {
      MIOPY_UNROLL
      for (Item& item : items) item.store(job, cells);
    }
  }
}

// A Walk has `template <bool, bool> void pass(const Job&, Index tile)`.
template <class Walk>
struct Arguments {
  Tensors tensors;
  Op op;
  Merging merging;
  Geometry geometry;
  Walk walk;
};

template <bool IS_GATHERING, bool IS_WRITING, class Walk>
MIOPY_INLINE void pass(const Arguments<Walk>& all, Index tile) {
  const Job job = {all.tensors, all.op, all.geometry, all.merging};
  all.walk.template pass<IS_GATHERING, IS_WRITING>(job, tile);
}

template <class Walk>
MIOPY_INLINE void finish_tile(const Arguments<Walk>& all, Index tile) {
  const i64 groups = all.geometry.tile_groups, first = tile * groups;
  finish_groups(all.tensors, all.op, all.merging, first,
                least(first + groups, all.merging.targets));
}

// A kernel's body, for its only argument.
template <class Walk>
MIOPY_INLINE void take_tiles(const Arguments<Walk>& all) {
  await_stream();
  const Index tiles = all.geometry.tiles;
  for (Index tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    if constexpr (OWNS) {
      pass<true, false>(reread(all), tile);
      __syncthreads();
      finish_tile(reread(all), tile);
      __syncthreads();
      pass<false, true>(reread(all), tile);
    } else {
      pass<GATHERS, WRITES>(reread(all), GATHERS ? tile : tiles - 1 - tile);
    }
  }
}
