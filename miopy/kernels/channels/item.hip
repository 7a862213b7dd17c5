// One vector of each input, and its results.
//
// Macros: VECTOR elements make it up. RAGGED if a run of elements may begin or end inside a vector.
// An item is then the aligned vector, with its neighbours' elements masked.
#pragma once
#include "channels/job.hip"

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

  template <bool PASSING>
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
      inputs[input] =
          load_or<VECTOR, MIOPY_ALIGNED, PASSING>(p, present && !overhangs, 0, job.tensors[input]);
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
