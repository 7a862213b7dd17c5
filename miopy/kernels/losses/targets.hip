// Class indices: checking them, weighting them, and reducing the losses that they pick.
//
// Macros: TARGET, WEIGHT and LOSS (types), WEIGHTED, REDUCED and MEAN.
#pragma once
#include "miopy/reduce.hip"
#include "miopy/vector.hip"

namespace miopy {

// In host memory, where the runtime finds it without a copy. It looks while kernels run, so a
// report is one store: the index, then one more than the number of classes, each as an i64.
struct alignas(16) Fault {
  u32 words[4];
};

struct Label {
  static constexpr int ignored = -1, invalid = -2;
  int index;
  float weight;  // 0 unless the index is a class

  // What a position gives that would give `x` if its index were a class.
  MIOPY_INLINE float mask(float x) const {
    return index >= 0 ? x : index == ignored ? 0 : not_a_number();
  }
};

struct Targets {
  const TARGET* targets;
  const WEIGHT* weights;
  LOSS* losses;  // or, in a backward, their gradients
  float* saved;  // starts with the total weight
  Fault* fault;
  i64 classes, ignore_index, weight_stride;

  MIOPY_INLINE bool is_class(int index) const { return u32(index) < u32(classes); }

  MIOPY_INLINE float class_weight(int index) const {
    return WEIGHTED ? to_float(weights[index * weight_stride]) : 1;
  }

  MIOPY_INLINE Label label(i64 target) const {
    const bool is_ignored = target == ignore_index, in_range = u64(target) < u64(classes);
    const int index = is_ignored ? Label::ignored : in_range ? int(target) : Label::invalid;
    return {index, index >= 0 ? class_weight(index) : 0};
  }

  // Apart from `label`, so that no store stands between a thread's loads.
  MIOPY_INLINE void report(Label label, i64 target_offset) const {
    if (label.index != Label::invalid) return;
    const i64 index = targets[target_offset];
    const u32 words[] = {u32(index), u32(index >> 32), u32(classes) + 1, 0};
    store_words<4>(fault->words, words);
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
