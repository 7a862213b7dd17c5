// What the pointwise kernels do to one element, given a formula.
//
// Macros: TASK; INPUTS and OUTPUTS, lists of Operand types; VALUES, GRADIENTS and PARAMETERS, the
// counts of the formula's outputs, differentiable operands and scalars; FORMULA, its struct;
// MEMBERS, which fills that from `scalars`; OPERANDS, its arguments from `x`; SLOPE_SIGNS;
// SAVES_MASK if a slope is 0 or an operand, and only which is saved; HAS_PARTS if an operand may
// start inside its buffer; TOTAL, the type of the first values' sum or void; and DIVIDES if that is
// divided by the sum of the last operand.
#pragma once
#include "early_launch.hip"
#include "miopy/indexer.hip"
#include "miopy/pointwise.hip"
#include "miopy/reduce.hip"
#include "miopy/vector.hip"
#include "operand_list.hip"

using namespace miopy;

enum class Task {
  forward,     // operands -> values, first derivative
  backward,    // operands, each output's upstream -> gradients, first value
  from_slope,  // a saved first derivative or a mask and its operand, upstream -> gradients
  copy,        // partial sums -> themselves
};

// How an operand's elements lie along the dim that a vector spans.
enum class Access {
  unit,     // side by side, with every vector aligned if the first is
  shifted,  // side by side, in rows that start anywhere
  splat,    // all one element
  scalar,   // the whole operand is one element
  crossed,  // side by side along the other dim of a tile
  summed,   // an output that has one element for many
};

// An output holds the RESULT-th of the element's results.
template <int SLOT, class T, Access ACCESS, int RESULT = 0>
struct Operand {
  using Type = T;
  static constexpr int slot = SLOT, result = RESULT;
  static constexpr Access access = ACCESS;
  static constexpr bool aligned = MIOPY_ALIGNED && ACCESS != Access::shifted;
  static constexpr bool repeats = ACCESS == Access::splat || ACCESS == Access::scalar;
};

using Inputs = List<INPUTS>;
using Outputs = List<OUTPUTS>;
constexpr int slots = Inputs::size + Outputs::size;
constexpr int results = (VALUES < GRADIENTS ? GRADIENTS : VALUES) + 1;

MIOPY_INLINE Values<1> as_values(float value) { return {value}; }
MIOPY_INLINE Values<VALUES> as_values(Values<VALUES> values) { return values; }

// An integer parameter, for a member of any arithmetic type.
struct Whole {
  float value;

  template <class T, class = decltype(+T())>
  MIOPY_INLINE operator T() const {
    return T(value);
  }
};

// Whether a T takes N more initialisers than those that are listed.
template <class T, int N, class = void, class... Listed>
struct Takes {
  static constexpr bool value = false;
};
template <class T, int N, class... Listed>
struct Takes<T, N, decltype(void(T{Listed()...})), Listed...> {
  static constexpr bool value = Takes<T, N - 1, void, Whole, Listed...>::value;
};
template <class T, class... Listed>
struct Takes<T, 0, decltype(void(T{Listed()...})), Listed...> {
  static constexpr bool value = true;
};

static_assert(!Takes<FORMULA, PARAMETERS + 1>::value,
              "the struct has more members than the problem has parameters, so one would be 0");

// Of some elements: their first results, and with DIVIDES their weights.
struct ElementSums {
  float of[1 + DIVIDES];

  MIOPY_INLINE void add(const ElementSums& other, bool counts = true) {
    MIOPY_UNROLL
    for (int k = 0; k <= DIVIDES; ++k) of[k] += counts ? other.of[k] : 0;
  }
};

struct WeightedMean {
  float per_weight, mean;
};

struct Elements {
  void* operands[slots];
  TOTAL* total;
  float* partials;
  u32* counter;
#if DIVIDES
  WeightedMean* saved;
#else
  static constexpr WeightedMean* saved = nullptr;
#endif
  float scalars[1 + PARAMETERS];  // the mean's 1 / count or else 1, then the formula's own
#if HAS_PARTS
  i64 starts[slots];
#else
  static constexpr i64 starts[slots] = {};
#endif

  template <class Op>
  MIOPY_INLINE typename Op::Type* pointer(Op) const {
    const i64 start = HAS_PARTS ? starts[Op::slot] : 0;
    return static_cast<typename Op::Type*>(operands[Op::slot]) + start;
  }

  template <class Op, int N>
  MIOPY_INLINE void read(Op op, i64 offset, float (&x)[N]) const {
    const auto* p = pointer(op) + (Op::access == Access::scalar ? 0 : offset);
    const auto vector = load<(Op::repeats ? 1 : N), Op::aligned>(p);
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j) x[j] = vector[Op::repeats ? 0 : j];
  }

  // Results that no output holds cost nothing.
  MIOPY_INLINE void compute(const float (&x)[Inputs::size], float (&y)[results]) const {
    const FORMULA formula{MEMBERS};
    // A flat piece of the formula passes no gradient, even an infinite one.
    const auto chain = [&](float slope, int output) {
      const float factor = DIVIDES ? scalars[0] * saved->per_weight : scalars[0];
      return slope == 0 ? 0 : slope * (x[Inputs::size - VALUES + output] * factor);
    };

    if constexpr (Task::TASK == Task::forward) {
      const auto values = as_values(formula.value(OPERANDS));
      MIOPY_UNROLL
      for (int k = 0; k < VALUES; ++k) y[k] = values.of[k];
      const float slope = formula.derivatives(OPERANDS).by[0];
      y[VALUES] = SAVES_MASK ? slope != 0 : slope;
    } else if constexpr (Task::TASK == Task::backward) {
      auto derivatives = formula.derivatives(OPERANDS);
      if (DIVIDES) derivatives.by[room_for(GRADIENTS) - 1] -= saved->mean;
      static_assert(Task::TASK != Task::backward ||
                        sizeof(derivatives.by) == VALUES * GRADIENTS * sizeof(float),
                    "expected one derivative for each name in `differentiable`, of each output");
      MIOPY_UNROLL
      for (int k = 0; k < VALUES * GRADIENTS; ++k) {
        const float gradient = chain(derivatives.by[k], k / room_for(GRADIENTS));
        y[k % room_for(GRADIENTS)] =
            k < GRADIENTS ? gradient : y[k % room_for(GRADIENTS)] + gradient;
      }
      y[GRADIENTS] = as_values(formula.value(OPERANDS)).of[0];
    } else if constexpr (Task::TASK == Task::from_slope) {
      constexpr float signs[results] = {SLOPE_SIGNS};
      const float slope = SAVES_MASK && x[0] != 0 ? x[SAVES_MASK] : x[0];
      MIOPY_UNROLL
      for (int k = 0; k < results; ++k) y[k] = chain(signs[k] * slope, 0);
    } else {
      y[0] = x[0];
    }
  }

  // The results of N elements of each input.
  template <int N>
  MIOPY_INLINE ElementSums compute(const float (&x)[Inputs::size][N],
                                   float (&y)[results][N]) const {
    ElementSums sums = {};
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j) {
      float operands[Inputs::size], computed[results] = {};
      MIOPY_UNROLL
      for (int k = 0; k < Inputs::size; ++k) operands[k] = x[k][j];
      compute(operands, computed);
      MIOPY_UNROLL
      for (int k = 0; k < results; ++k) y[k][j] = computed[k];
      sums.of[0] += computed[0];
      if (DIVIDES) sums.of[DIVIDES] += operands[Inputs::size - 1];
    }
    return sums;
  }

  // The end of a kernel, for the whole grid to call with each thread's sums.
  template <int THREADS, class Total = TOTAL>
  MIOPY_INLINE void conclude(ElementSums sums) const {
    if constexpr (!is_same<Total, void>) {
      if (!grid_sum<THREADS>(sums.of, partials, counter)) return;
      const float sum = DIVIDES ? sums.of[0] / sums.of[DIVIDES] : sums.of[0];
      *static_cast<Total*>(total) = from_float<Total>(sum * scalars[0]);
      if (DIVIDES) *saved = {1 / sums.of[DIVIDES], sum};
    }
  }
};
