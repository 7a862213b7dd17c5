// Class indices of which some are ignored, and the reduction of the losses that the others pick.
//
// Macros: those of the labels, LOSS (a type), REDUCED and MEAN.
#pragma once
#include "losses/labels.hip"
#include "miopy/reduce.hip"

namespace miopy {

struct LossBuffers {
  LOSS* losses;  // or, in a backward, their gradients
  float* saved;  // starts with the total weight
};

struct Targets : LossBuffers, Labels {
  i64 ignore_index;

  MIOPY_INLINE Label label(i64 target) const {
    return Labels::label(target, target == ignore_index);
  }

  MIOPY_INLINE float upstream(i64 offset) const {
    const float gradient = to_float(losses[REDUCED ? 0 : offset]);
    return MEAN ? gradient * (1 / saved[0]) : gradient;
  }

  // Takes one position's loss. `totals` are this thread's sums of losses and of weights.
  MIOPY_INLINE void record(Label label, float loss, i64 offset, float* totals) const {
    if (REDUCED) {
      totals[0] += label.mask(loss);
      totals[1] += label.weight;
    } else {
      losses[offset] = from_float<LOSS>(label.mask(loss));
    }
  }

  // The end of a forward, for one thread to call with all positions' totals.
  MIOPY_INLINE void conclude(const float* totals) const {
    if (REDUCED && losses) *losses = from_float<LOSS>(MEAN ? totals[0] / totals[1] : totals[0]);
    if (saved) *saved = REDUCED ? totals[1] : 0;
  }
};

}  // namespace miopy
