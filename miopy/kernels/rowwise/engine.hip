// Takes an Op over the rows of a tile. A kernel supplies the Tile, which knows where elements are:
//
//   struct Tile {
//     static constexpr int rows;  // how many a thread has a part of
//     static constexpr bool loads_columns;  // or else the engine sees to them
//     Position position(int row);
//     bool active(int row);            // false where the tile overhangs the tensor
//     int member(int row), members();  // this thread, among those that share a row
//     void load(i64 chunk);            // a chunk is as much of the rows as the registers hold
//     void each(Visit);                // visit(row, element) for each element loaded
//     void store(const Op&, Result);   // writes result(row, element) for each of them
//     void combine(float (&)[rows], Combine);  // over the members
//   };
#pragma once
#include "rowwise/splits.hip"

constexpr bool writes = Outputs::size > 0, has_results = writes || ColumnSums::size;
constexpr bool joins = phase == Phase::joined;
constexpr bool finishes = phase == Phase::merge ? !has_results : phase != Phase::partial;

// Whether a thread keeps little but one input's elements. Where those are 16-bit, the compiler left
// to itself may take a few registers more than let one more block share a unit.
constexpr bool is_light = Inputs::size == 1 && !Columns::size && !ROWS;

// The last pass goes backwards, since what was read last is the likeliest to be in the cache.
MIOPY_INLINE u32 own_split() {
  return joins ? blockIdx.x : phase == Phase::apply ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
}

struct TileDefaults {
  static constexpr int rows = 1;
  static constexpr bool loads_columns = false, combines_any_number = false;
  // If so, `raise(max)` takes in the greatest of each row's loaded elements.
  static constexpr bool finds_max = false;

  // Called once a chunk has come.
  MIOPY_INLINE void look_ahead() const {}

  MIOPY_INLINE Chunks chunks(const Geometry& geometry) const {
    const i64 first = own_split() * geometry.split_chunks;
    return {own_split(), first, least(first + geometry.split_chunks, geometry.chunks)};
  }
};

// One buffer, however many kinds of reduction use it.
template <int FLOATS>
MIOPY_INLINE float* exchange_buffer() {
  __shared__ float buffer[FLOATS];
  return buffer;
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
    tile.each(add);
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
      if constexpr (Tile::finds_max) {
        tile.raise(max);
      } else {
        tile.each([&](int r, Element& x) { max[r] = fmaxf(max[r], x.in[0]); });
      }
      tile.look_ahead();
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
    tile.each(add);
    if (!Op::shifts) tile.look_ahead();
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
    constexpr int at_once = Tile::combines_any_number ? room_for(SUMS - Op::peaks) : 1;
    MIOPY_UNROLL
    for (int k = Op::peaks; k < SUMS; k += at_once) {
      float sums[at_once * n];
      MIOPY_UNROLL
      for (int i = 0; i < at_once * n; ++i) sums[i] = statistics[i % n].sum[k + i / n];
      tile.combine(sums, Sum());
      MIOPY_UNROLL
      for (int i = 0; i < at_once * n; ++i) statistics[i % n].sum[k + i / n] = sums[i];
    }
  }

  MIOPY_INLINE Statistics& of_split(int r, i64 split) const {
    return split_statistics(tensors, geometry, tile.position(r), split);
  }

  MIOPY_INLINE void gather(const Chunks& chunks) {
    MIOPY_NO_UNROLL
    for (i64 chunk = chunks.first; chunk < chunks.end; ++chunk) {
      if (phase != Phase::resident) tile.load(chunk);
      reduce_chunk();
    }
    combine_members();
  }

  MIOPY_INLINE void run(Totals& totals) {
    constexpr bool resident = phase == Phase::resident;
    const i64 only = joins ? own_split() : 0;
    const Chunks own = resident || joins ? Chunks{only, only, only + 1} : tile.chunks(geometry);
    const i64 first = own.first, end = own.end;

    if constexpr (resident) tile.load(0);
    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) rows[r] = op.begin(tile.position(r));

    if constexpr (phase == Phase::apply) {
      MIOPY_UNROLL
      for (int r = 0; r < n; ++r)
        statistics[r] = merged_statistics(tensors, geometry, tile.position(r));
    } else if constexpr (phase == Phase::merge) {
      merge_splits(*this);
    } else if constexpr (joins) {
      join_splits(*this);
    } else if constexpr (SUMS > 0) {
      gather(own);
    }

    MIOPY_UNROLL
    for (int r = 0; r < n; ++r) {
      const bool leads = tile.active(r) && tile.member(r) == 0;
      if constexpr (finishes) {
        op.finish(rows[r], statistics[r], tile.position(r), leads && first == 0, totals);
      } else if (leads && phase == Phase::merge) {
        merged_statistics(tensors, geometry, tile.position(r)) = statistics[r];
      } else if (leads) {
        of_split(r, own.split) = statistics[r];
      }
    }

    if constexpr (has_results && finishes) {
      MIOPY_NO_UNROLL
      for (i64 chunk = end - 1; chunk >= first; --chunk) {
        if (!resident && !joins) tile.load(chunk);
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
