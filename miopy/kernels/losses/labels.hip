// Class indices: checking them and weighting them.
//
// Macros: TARGET and WEIGHT (types), and WEIGHTED.
#pragma once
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

struct Labels {
  const TARGET* targets;
  const WEIGHT* weights;
  Fault* fault;
  i64 classes, weight_stride;

  MIOPY_INLINE bool is_class(int index) const { return u32(index) < u32(classes); }

  MIOPY_INLINE float class_weight(int index) const {
    return WEIGHTED ? to_float(weights[index * weight_stride]) : 1;
  }

  MIOPY_INLINE Label label(i64 target, bool is_ignored) const {
    const bool in_range = u64(target) < u64(classes);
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
};

}  // namespace miopy
