// A thread's way through its share of some cells, which the walks have in common.
//
// Macros: a step takes ITEMS vectors of VECTOR elements. The launch GATHERS, WRITES or does both at
// once; or it OWNS whole groups, and does the one, their finish and then the other. FINISHES if
// results depend on what is gathered. ALIKE if all
// tensors have the same strides; RAGGED if a run of elements may begin or end inside a vector; the
// INDEX type, CELL_RANK and ALONG_RANK of the indexers; and BLOCKS_A_UNIT.
#pragma once
#include "channels/merging.hip"

using Index = INDEX;

// A cell's offset in each layout and three numbers; and an item's offsets and its place in its run.
constexpr int layouts = ALIKE ? 1 : whole_tensors;
constexpr int channel_slot = layouts, group_slot = layouts + 1, record_slot = layouts + 2;
constexpr int place_slot = layouts;
using Position = Offsets<Index, layouts + 3>;

struct Geometry {
  Index cells, items;  // the latter counts one cell's
  Index tiles, steps;
  Index tile_groups;  // where a block OWNS them
  Index run, span;    // in elements: a contiguous run's, and the first input's
  Divisor<Index> parts;
  Indexer<Index, CELL_RANK, layouts + 3> cell;
  Indexer<Index, ALONG_RANK, layouts + 1> along;
};

// A launch's arguments, and what follows from them for one cell.
struct Job {
  const Tensors& tensors;
  const Op& op;
  const Geometry& geometry;
  const Merging& merging;

  MIOPY_INLINE Channel channel(const Position& at) const {
    return {tensors, merging.channels(at.of[channel_slot]), at.of[group_slot]};
  }

  template <bool IS_GATHERING>
  MIOPY_INLINE Op::Cell cell(const Position& at) const {
    const bool is_finished = !IS_GATHERING && FINISHES;
    const Record* group = tensors.workspace + merging.finished + at.of[group_slot];
    return op.cell(channel(at), is_finished ? *group : Record());
  }

  MIOPY_INLINE Record partial(const Position& at, const Totals<2>& sums) const {
    return op.record(channel(at), sums);
  }
  MIOPY_INLINE Moments partial(const Position&, const Moments& moments) const { return moments; }

  MIOPY_INLINE void leave(const Position& at, Index part, const Gathered& sums) const {
    auto* partials = reinterpret_cast<Partial*>(tensors.workspace);
    partials[at.of[record_slot] * geometry.parts.size + part] = partial(at, sums);
  }
};

// One vector of each input. Of a ragged run it is the aligned one, with its neighbours masked.
struct Item {
  static constexpr u32 full = (1 << VECTOR) - 1;
  Index offsets[layouts];
  u32 present;  // a bit for each element
  int count;
  Vectors<VECTOR, Inputs> inputs;

  template <class Tensor>
  MIOPY_INLINE auto* address(const Job& job, Tensor tensor) const {
    return job.tensors[tensor] + offsets[ALIKE ? 0 : tensor.slot];
  }

  MIOPY_INLINE bool has(int j) const { return RAGGED ? present >> j & 1 : present; }

  // A block that owns its groups reads them twice, so nothing else should crowd them out.
  template <bool IS_LAST>
  MIOPY_INLINE void load(const Job& job, const Position& base, Index index) {
    const bool exists = index < job.geometry.items;
    const auto along = job.geometry.along(least(index, job.geometry.items - 1));
    const int skew = RAGGED ? (base.of[0] + along.of[0]) & (VECTOR - 1) : 0;
    MIOPY_UNROLL
    for (int k = 0; k < layouts; ++k) offsets[k] = base.of[k] + along.of[k] - skew;
    const int from = along.of[place_slot] ? 0 : skew;
    const int to =
        RAGGED ? least<Index>(job.geometry.run - along.of[place_slot] + skew, VECTOR) : VECTOR;
    count = exists && to > from ? to - from : 0;
    present = RAGGED ? ((1 << count) - 1) << from : exists ? full : 0;
    const bool overhangs = RAGGED && offsets[0] + VECTOR > job.geometry.span;
    Inputs::each([&](auto input) {
      const auto* p = address(job, input);
      inputs[input] = load_or < VECTOR, MIOPY_ALIGNED,
      IS_LAST && OWNS > (p, present && !overhangs, 0, job.tensors[input]);
      if (present && overhangs) {
        float x[VECTOR];
        MIOPY_UNROLL
        for (int j = 0; j < VECTOR; ++j) x[j] = load_or<1>(p + j, has(j), 0)[0];
        inputs[input] = inputs[input].of(x);
      }
    });
  }

  MIOPY_INLINE Element element(int j) {
    Element x;
    Inputs::each([&](auto input) { x.in[input.index] = inputs[input][j]; });
    return x;
  }

  template <int CELLS>
  MIOPY_INLINE void store(const Job& job, const Op::Cell (&cells)[CELLS]) {
    Outputs::each([&](auto output) {
      float y[VECTOR];
      MIOPY_UNROLL
      for (int j = 0; j < VECTOR; ++j)
        y[j] = job.op.result(cells[j % CELLS], element(j)).of[output.index];
      auto* p = address(job, output);
      if (present == full) {
        miopy::store<MIOPY_ALIGNED, OWNS>(p, y);
      } else if (RAGGED) {
        MIOPY_UNROLL
        for (int j = 0; j < VECTOR; ++j) {
          if (has(j)) p[j] = from_float<typename decltype(output)::Type>(y[j]);
        }
      }
    });
  }
};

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
  MIOPY_NO_UNROLL
  for (Index step = 0; step < job.geometry.steps; ++step) {
    const Index turn = IS_GATHERING ? step : job.geometry.steps - 1 - step;
    const Index first = share.first + turn * share.stride;
    if (first >= job.geometry.items) continue;
    Item items[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) items[i].load<IS_WRITING>(job, base, first + i * share.members);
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
