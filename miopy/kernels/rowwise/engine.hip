// Takes an Op over the rows of a tile. A kernel supplies the Tile, which knows where elements are:
//
//   struct Tile {
//     static constexpr int rows;  // how many a thread has a part of
//     static constexpr bool loads_columns, sums_columns;  // or else the engine sees to them
//     Position position(int row);
//     bool active();                   // false where the tile overhangs the tensor
//     int member(int row), members();  // this thread, among those that share a row
//     void load(i64 chunk);            // a chunk is as much of the rows as the registers hold
//     void each(Visit, bool is_first); // visit(row, element) for each element loaded
//     void store(const Op&, Result);   // writes result(row, element) for each of them
//     void combine(float (&)[rows], Combine);  // over the members
//   };
#pragma once
#include "rowwise/fragment.hip"

constexpr bool writes = Outputs::size > 0;
constexpr bool finishes = phase == Phase::merge ? !writes : phase != Phase::partial;

// Whether a thread keeps little but one input's elements. Where those are 16-bit, the compiler left
// to itself may take a few registers more than let one more block share a unit.
constexpr bool is_light = Inputs::size == 1 && !Columns::size && !ROWS;

struct TileDefaults {
  static constexpr int rows = 1;
  static constexpr bool loads_columns = false, sums_columns = false;
};

// One buffer, however many kinds of reduction use it.
template <int FLOATS>
MIOPY_INLINE float* exchange_buffer() {
  __shared__ float buffer[FLOATS];
  return buffer;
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

template <class Tile>
struct Pass {
  static constexpr int n = Tile::rows;
  Tile tile;  // behind a reference, AMD's compiler leaves parts of it in scratch memory
  const Tensors& tensors;
  const Op& op;
  const Geometry& geometry;
  Op::Row rows[n];
  Statistics statistics[n];
  // Many small terms beside a large one all round the same way. So the first sum is taken in
  // several short runs, and what rounding loses between chunks is kept.
  float lost[n];

  MIOPY_INLINE void rebase(Statistics& s, float max) const {
    if (Op::shifts) op.rebase(s, max);
    s.max = max;
  }

  MIOPY_INLINE void rebase(int r, float max) {
    if (Op::shifts) lost[r] *= fast_exp(statistics[r].max - max);
    rebase(statistics[r], max);
  }

  MIOPY_INLINE void add_sums(int r, Statistics other) {
    if (!Op::peaks) lost[r] += rounding_of_sum(statistics[r].sum[0], other.sum[0]);
    MIOPY_UNROLL
    for (int k = 0; k < Op::peaks; ++k) {
      const float peak = fmaxf(statistics[r].sum[k], other.sum[k]);
      op.raise(statistics[r], k, peak);
      op.raise(other, k, peak);
    }
    MIOPY_UNROLL
    for (int k = Op::peaks; k < SUMS; ++k) statistics[r].sum[k] += other.sum[k];
    if (Op::centres) statistics[r].count += other.count;
  }

  // The centre for the loaded chunk: a resident row's mean, or that of all this thread has seen.
  template <class Centring>
  MIOPY_INLINE void centre_chunk(const Centring& op, Statistics (&chunk)[n]) {
    float total[n] = {};
    const auto add = [&](int r, Element& x) {
      if (!Tile::loads_columns) fetch_columns(x, tensors, geometry);
      total[r] += op.input(x);
      chunk[r].count += x.is_padding ? 0 : 1;
    };
    tile.each(add, true);
    if (phase == Phase::resident) tile.combine(total, Sum());
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      Statistics& s = statistics[r];
      chunk[r].centre = phase == Phase::resident
                            ? rough_mean(total[r], int(geometry.length))
                            : rough_mean(s.centre * s.count + total[r], s.count + chunk[r].count);
      recentre(op, s, chunk[r].centre);
    }
  }

  // Gives the members one centre, and their count in all.
  MIOPY_INLINE void centre_members() {
    float total[n], count[n];
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      count[r] = statistics[r].count;
      total[r] = statistics[r].centre * count[r];
    }
    tile.combine(total, Sum());
    tile.combine(count, Sum());
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      recentre(op, statistics[r], rough_mean(total[r], count[r]));
      statistics[r].count = count[r];
    }
  }

  // Reduces the loaded chunk into this thread's statistics. A resident row takes its true max
  // first, so that each exponential is taken once and serves the result too.
  MIOPY_INLINE void reduce_chunk() {
    constexpr int ways = SUMS > 2 || Op::peaks || n > 4 ? 1 : n == 4 ? 2 : 4;
    Statistics chunk[ways][n];
    if (Op::shifts) {
      float max[n];
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) max[r] = statistics[r].max;
      tile.each([&](int r, Element& x) { max[r] = fmaxf(max[r], x.in[0]); }, true);
      if (phase == Phase::resident) tile.combine(max, Max());
      MIOPY_UNROLL
      for (int i = 0; i < ways * n; ++i) chunk[i / n][i % n].max = max[i % n];
    }
    if constexpr (Op::centres) {
      centre_chunk(op, chunk[0]);
      MIOPY_UNROLL
      for (int i = n; i < ways * n; ++i) chunk[i / n][i % n].centre = chunk[0][i % n].centre;
    }
    int turn = 0;
    const auto add = [&](int r, Element& x) {
      if (!Tile::loads_columns) fetch_columns(x, tensors, geometry);
      x.in[0] = op.prepare(rows[r], chunk[0][r].max, x.in[0]);
      op.add(chunk[turn++ / n % ways][r], rows[r], x);
    };
    tile.each(add, false);
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      MIOPY_UNROLL
      for (int i = SUMS; i < ways * SUMS; ++i)
        chunk[0][r].sum[i % SUMS] += chunk[i / SUMS][r].sum[i % SUMS];
      if (phase == Phase::resident) {
        statistics[r] = chunk[0][r];
      } else {
        rebase(r, chunk[0][r].max);
        add_sums(r, chunk[0][r]);
      }
    }
  }

  MIOPY_INLINE void combine_members() {
    float x[n];
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      if (phase != Phase::resident && lost[r] == lost[r]) statistics[r].sum[0] += lost[r];
    }
    if (Op::shifts && phase != Phase::resident) {
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) x[r] = statistics[r].max;
      tile.combine(x, Max());
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) rebase(statistics[r], x[r]);
    }
    if (Op::centres && phase != Phase::resident) centre_members();
    MIOPY_UNROLL
    for (int k = 0; k < Op::peaks; ++k) {
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) x[r] = statistics[r].sum[k];
      tile.combine(x, Max());
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) op.raise(statistics[r], k, x[r]);
    }
    MIOPY_UNROLL
    for (int k = Op::peaks; k < SUMS; ++k) {
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) x[r] = statistics[r].sum[k];
      tile.combine(x, Sum());
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) statistics[r].sum[k] = x[r];
    }
  }

  MIOPY_INLINE Statistics& of_split(int r, i64 split) const {
    auto* all = reinterpret_cast<Statistics*>(tensors.workspace + geometry.regions.statistics);
    return all[tile.position(r).of[number_slot] * geometry.splits + split];
  }

  MIOPY_INLINE void merge_splits() {
    constexpr int in_flight = 8;
    MIOPY_NO_UNROLL
    for (i64 next = tile.member(0); next < geometry.splits; next += in_flight * tile.members()) {
      Statistics others[in_flight];
      float max = statistics[0].max, count = statistics[0].count;
      float total = statistics[0].centre * count;
      MIOPY_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const i64 split = next + i * tile.members();
        if (tile.active() && split < geometry.splits) others[i] = of_split(0, split);
      }
      MIOPY_UNROLL
      for (const Statistics& other : others) {
        max = fmaxf(max, other.max);
        total += other.centre * other.count;
        count += other.count;
      }
      rebase(0, max);
      recentre(op, statistics[0], rough_mean(total, count));
      MIOPY_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        rebase(others[i], max);
        recentre(op, others[i], statistics[0].centre);
        add_sums(0, others[i]);
      }
    }
  }

  MIOPY_INLINE void run(Totals& totals) {
    constexpr bool resident = phase == Phase::resident;
    const i64 first = resident ? 0 : blockIdx.y * geometry.split_chunks;
    const i64 end = resident ? 1 : least(first + geometry.split_chunks, geometry.chunks);

    if constexpr (resident) tile.load(0);
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) rows[r] = op.begin(tile.position(r));

    if constexpr (phase == Phase::apply) {
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r) statistics[r] = of_split(r, 0);
    } else if constexpr (phase == Phase::merge) {
      merge_splits();
      combine_members();
    } else if constexpr (SUMS > 0) {
      MIOPY_NO_UNROLL
      for (i64 chunk = first; chunk < end; ++chunk) {
        if (!resident) tile.load(chunk);
        reduce_chunk();
      }
      combine_members();
    }

    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      const bool leads = tile.active() && tile.member(r) == 0;
      if constexpr (finishes) {
        op.finish(rows[r], statistics[r], tile.position(r), leads && first == 0, totals);
        if (ColumnSums::size && !Tile::sums_columns && leads && first == 0)
          kept_row(tensors, geometry, tile.position(r).of[number_slot]) = rows[r];
      } else if (leads) {
        of_split(r, blockIdx.y) = statistics[r];
      }
    }

    if constexpr ((writes || Tile::sums_columns) && finishes) {
      // Backwards, since the chunks that were read last are the likeliest to be in the cache.
      MIOPY_NO_UNROLL
      for (i64 chunk = end - 1; chunk >= first; --chunk) {
        if (!resident) tile.load(chunk);
        tile.store(op, [&](int r, Element x) {
          if (!Tile::loads_columns) fetch_columns(x, tensors, geometry);
          if (!keeps_floats) x.in[0] = op.prepare(rows[r], statistics[r].max, x.in[0]);
          return op.result(rows[r], x);
        });
      }
    }
  }
};

template <class Tile>
MIOPY_INLINE void process(Tile& tile, const Tensors& tensors, const Op& op,
                          const Geometry& geometry, Totals& totals) {
  Pass<Tile>{tile, tensors, op, geometry}.run(totals);
}

// The end of a kernel, for the whole grid to call.
MIOPY_INLINE void conclude(const Tensors& tensors, const Op& op, const Geometry& geometry,
                           Totals& totals) {
  if constexpr (finishes && TOTALS) {
    float* partials = gridDim.x > 1 ? tensors.workspace + geometry.regions.totals : nullptr;
    if (grid_sum<BLOCK>(totals, partials, tensors.counter)) op.conclude(totals);
  } else if (finishes && !blockIdx.x && !blockIdx.y && !threadIdx.x) {
    op.conclude(totals);
  }
}
