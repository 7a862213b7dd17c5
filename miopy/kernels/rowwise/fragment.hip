// A launch's tensors, and the pieces of them that a thread holds in registers.
//
// Macros: PHASE; the KEPT_RANK and ALONG_RANK of the indexers; UNIT_COLUMNS if the columns are
// contiguous, so that their addresses need no registers; and PACKED, to keep 16-bit elements packed
// between passes.
#pragma once
#include "early_launch.hip"
#include "instructions.hip"
#include "rowwise/op.hip"

using namespace internal;

enum class Phase {
  resident,  // the rows are one chunk, which is read once
  streamed,  // one pass to reduce, and another to write
  joined,    // a block has one chunk, which is read once, and meets the others in between
  partial,   // reduces one split of the rows into the workspace
  merge,     // merges the splits' statistics
  apply,     // takes those, and writes one split
};
constexpr Phase phase = Phase::PHASE;

#ifndef PACKED
#define PACKED 0
#endif
// Whether the first input is kept as floats, so that what Op::prepare makes of it is made only
// once.
constexpr bool keeps_floats = phase == Phase::resident && Op::shifts && !PACKED;

constexpr int padding_index = -(1 << 30);
MIOPY_INLINE float padding() { return Op::shifts ? -infinity() : 0; }

struct Tensors {
  void* pointers[tensor_slots];
  float* workspace;
  u32* counter;

  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* operator[](Tensor) const {
    return static_cast<typename Tensor::Type*>(pointers[Tensor::slot]);
  }
};

// Where each of these starts in the workspace, in floats.
struct Regions {
  i64 totals, statistics, merged, column_sums;
};

struct Geometry {
  i64 count;                   // of rows, or of groups of them where a thread holds several
  i64 length, columns, tiles;  // there are more columns than places if rows differ in them
  i64 chunks, split_chunks, splits;
  Regions regions;
  Indexer<i64, KEPT_RANK, slots> kept;
  Indexer<i64, ALONG_RANK, tensor_slots> along;
};

// Fills in what follows from the element's index: its columns, whatever their strides.
MIOPY_INLINE void fetch_columns(Element& x, const Tensors& tensors, const Geometry& geometry) {
  const auto place = [&] { return ROWS ? afresh(x.index) : x.index; };
  Columns::each([&](auto column) {
    const int index = place();
    const bool exists = u32(index) < u32(geometry.length);
    const i64 offset = UNIT_COLUMNS ? index : geometry.along(exists ? index : 0).of[column.slot];
    x.column[column.index] = load_or<1>(tensors[column] + offset, exists, 0)[0];
  });
  x.is_padding = u32(place()) >= u32(geometry.length);
}

template <class... Listed>
struct FirstOf {
  using Tensor = Operand<0, float, 0>;
};
template <class First, class... Others>
struct FirstOf<First, Others...> {
  using Tensor = First;
};
using FirstInput = FirstOf<INPUTS>::Tensor;

// Whether the max of vectors of N is found without unpacking them.
template <int N>
constexpr bool compares_pairs =
    Op::shifts && has_max_of_pairs && sizeof(FirstInput::Type) == 2 && N > 1;

// The greatest of the first input at each place of some fragments.
template <int N, class Held, int COUNT>
MIOPY_INLINE Vector<FirstInput::Type, N> greatest(Held (&held)[COUNT]) {
  auto max = held[0].inputs[FirstInput()];
  MIOPY_UNROLL
  for (int i = 1; i < COUNT; ++i) {
    MIOPY_UNROLL
    for (int w = 0; w < max.size_in_words; ++w)
      max.words[w] =
          max_of_pairs(FirstInput::Type(), max.words[w], held[i].inputs[FirstInput()].words[w]);
  }
  return max;
}

// Where each place is of another row.
template <int N, class Held, int COUNT>
MIOPY_INLINE void raise_each(float (&max)[N], Held (&held)[COUNT]) {
  const auto pairs = greatest<N>(held);
  MIOPY_UNROLL
  for (int r = 0; r < N; ++r) max[r] = fmaxf(max[r], pairs[r]);
}

template <int N>
struct Fragment {
  Vectors<N, Inputs> inputs;
  float floats[N];

  // From a row that is contiguous, and starts at `start(tensor)`.
  template <bool FIRST_ALIGNED, bool OTHERS_ALIGNED, class Start>
  MIOPY_INLINE void load(Start start, i64 index, bool valid) {
    Inputs::each([&](auto input) {
      constexpr bool aligned = decltype(input)::index ? OTHERS_ALIGNED : FIRST_ALIGNED;
      inputs[input] = load_or<N, aligned>(start(input) + index, valid, padding(), start(input));
    });
  }

  // The j-th, to be summed or else to be written. Its columns are left to the caller.
  MIOPY_INLINE Element element(int j, int index, bool is_summed) {
    Element x = {index};
    Inputs::each([&](auto input) { x.in[input.index] = inputs[input][j]; });
    if (keeps_floats && !is_summed) x.in[0] = floats[j];
    return x;
  }

  template <class Visit>
  MIOPY_INLINE void visit(int j, int row, Element x, Visit visit) {
    visit(row, x);
    if (keeps_floats) floats[j] = x.in[0];
  }

  // Keeps the elements packed between passes, where as floats they would spill.
  MIOPY_INLINE void stay_packed(bool is_summed) {
    if (!PACKED || N == 1 || (is_summed && compares_pairs<N>)) return;
    Inputs::each([&](auto input) {
      MIOPY_UNROLL
      for (u32& word : inputs[input].words) hide(word);
    });
  }
};

using Results = decltype(static_cast<Op*>(nullptr)->result(Op::Row(), Element()));

// Writes N consecutive elements' results, to `where(output)` in each output.
template <bool FIRST_ALIGNED, bool OTHERS_ALIGNED, int N, class Where>
MIOPY_INLINE void store_results(const Op& op, const Results (&results)[N], Where where) {
  Outputs::each([&](auto output) {
    constexpr bool aligned =
        decltype(output)::slot == Inputs::size ? FIRST_ALIGNED : OTHERS_ALIGNED;
    auto* p = where(output);
    float y[N];
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j) y[j] = results[j].of[output.index];
    if constexpr (Op::blends) {
      const auto old = load<N, aligned>(p);
      MIOPY_UNROLL
      for (int j = 0; j < N; ++j) y[j] = op.blend(y[j], old[j]);
    }
    store<aligned>(p, y);
  });
}

// One part's sums of the terms of `sum`, a float for each column.
template <class Sum>
MIOPY_INLINE float* partial_sums(const Tensors& tensors, const Geometry& geometry, Sum, i64 part) {
  const int which = Sum::slot - (tensor_slots - ColumnSums::size);
  return tensors.workspace + geometry.regions.column_sums +
         (part * ColumnSums::size + which) * geometry.columns;
}
