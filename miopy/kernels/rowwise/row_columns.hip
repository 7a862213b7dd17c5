// The columns of contiguous rows, and their sums. There is a column for each place, or without
// UNIT_COLUMNS one for each run of places, as a channel's weight serves its whole plane. A run is
// at least a vector long, and has no sums.
//
// Macros: those of rows.hip; VARIES if the rows take turns among several sets of columns; and
// SUMS_TO_PARTS if the sums go to the workspace.
#pragma once
#include "rowwise/engine.hip"

constexpr int block_rows = BLOCK / LANES;
using ColumnTotals = Results[ITEMS][VECTOR];

struct Sharing {
  // Then a block keeps to one set, and the grid is a multiple of them.
  static constexpr bool sums_by_set = VARIES && ColumnSums::size;
  Divisor<i64> sets;
  Divisor<i32> run;

  MIOPY_INLINE i64 round(i64 tile) const { return sums_by_set ? sets.quotient(tile) : tile; }
  MIOPY_INLINE i64 set(i64 tile) const { return sums_by_set ? tile - round(tile) * sets.size : 0; }
  MIOPY_INLINE i64 row(i64 tile) const {
    const i64 nth = round(tile) * block_rows + threadIdx.x / LANES;
    return sums_by_set ? nth * sets.size + set(tile) : nth;
  }
};

// Fills in one column of the elements from `index` on, which may be ANYWHERE or else is a multiple
// of N. `first` is the column of the row's first place.
template <bool ANYWHERE, int N, class Column, class T>
MIOPY_INLINE void load_columns(Element (&x)[N], Column, const T* first, const Geometry& geometry,
                               const Sharing& sharing, i64 index, bool exists) {
  if constexpr (UNIT_COLUMNS) {
    const auto vector = load_or<N, (MIOPY_ALIGNED && !ANYWHERE)>(first + index, exists, 0, first);
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j) x[j].column[Column::index] = vector[j];
  } else if constexpr (ALONG_RANK == 1) {
    MIOPY_UNROLL
    for (Element& each : x) each.column[Column::index] = exists ? to_float(*first) : 0;
  } else {
    const i64 stride = geometry.along.dims[ALONG_RANK - 1].strides[Column::slot];
    const int run = sharing.run.quotient(index);
    const int left = ANYWHERE && N > 1 ? sharing.run.size - int(index - run * sharing.run.size) : N;
    const float own = load_or<1>(first + run * stride, exists, 0)[0];
    const float next = load_or<1>(first + (run + 1) * stride, exists && left < N, 0)[0];
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j)
      x[j].column[Column::index] = ANYWHERE && j && j >= afresh(left) ? next : own;
  }
}

// Adds up the totals of the block's rows, into the `length` columns at `result`.
template <bool ALIGNED, class Sum, class T>
MIOPY_INLINE void add_rows(T* result, int length, Sum, const ColumnTotals& totals) {
  constexpr int step = LANES * VECTOR;
  MIOPY_UNROLL
  for (int i = 0; i < ITEMS; ++i) {
    float x[VECTOR];
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) x[j] = totals[i][j].of[Sum::index];
    if constexpr (block_rows == 1) {
      const int column = i * step + threadIdx.x * VECTOR;
      if (column < length) store<ALIGNED>(result + column, x);
    } else {
      float* shared = exchange_buffer<BLOCK * VECTOR>();
      MIOPY_UNROLL
      for (int j = 0; j < VECTOR; ++j) shared[threadIdx.x * VECTOR + j] = x[j];
      __syncthreads();
      for (int at = threadIdx.x; at < step && i * step + at < length; at += BLOCK) {
        float total = 0;
        for (int row = 0; row < block_rows; ++row) total += shared[row * step + at];
        result[i * step + at] = from_float<T>(total);
      }
      __syncthreads();
    }
  }
}

// The end of a block, which is one part of the sums of its chunk's columns.
MIOPY_INLINE void store_part(const Tensors& tensors, const Geometry& geometry,
                             const Sharing& sharing, const ColumnTotals& totals) {
  constexpr i64 chunk = ITEMS * LANES * VECTOR;
  ColumnSums::each([&](auto sum) {
    const i64 before = phase == Phase::resident ? 0 : own_split() * chunk;
    const int length = least(geometry.length - before, chunk);
    const i64 first = sharing.set(blockIdx.x) * geometry.length + before;
    if constexpr (SUMS_TO_PARTS) {
      float* part = partial_sums(tensors, geometry, sum, sharing.round(blockIdx.x));
      add_rows<true>(part + first, length, sum, totals);
    } else {
      add_rows<MIOPY_ALIGNED>(tensors[sum] + first, length, sum, totals);
    }
  });
}
