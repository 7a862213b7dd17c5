// With the target t and the gaps g = margin + x - x[t] of the other classes, over C classes:
//
//   loss = w[t] / C * sum(max(g, 0)^P)
#include "losses/labels.hip"
#include "losses/row_loss.hip"

struct Loss : LossDefaults {
  enum { powers, rates };  // the sums of g^P, and of its derivative over P
  const INPUTS::Type* scores;
  Labels labels;
  i64 class_stride;
  float margin, per_class;
  struct Target : Label {
    float offset;  // margin - x[t]
  };
  struct Slopes {
    float factor, at_target;
  };

  MIOPY_INLINE void prefetch(const Position& at) const {
    miopy::prefetch(labels.targets + at.of[target_slot]);
  }

  MIOPY_INLINE Target target(const Position& at) const {
    const Label label = labels.label(labels.targets[at.of[target_slot]], false);
    const auto* score = scores + at.of[0] + label.index * class_stride;
    return {label, margin - load_or<1>(score, label.index >= 0, 0)[0]};
  }

  MIOPY_INLINE void report(Label label, const Position& at) const {
    labels.report(label, at.of[target_slot]);
  }

  // As in PyTorch, a gap that is NaN does not count.
  MIOPY_INLINE void add(Statistics& s, const Target& t, const Element& x) const {
    const float gap = x.in[0] + (x.is_padding ? 0 : t.offset), rate = P == 2 ? gap : 1;
    if (gap > 0 && x.index != afresh(t.index)) s.sum[powers] += gap * rate, s.sum[rates] += rate;
  }

  MIOPY_INLINE float value(const Statistics& s, const Target& t) const {
    return t.mask(t.weight * per_class * s.sum[powers]);
  }

  MIOPY_INLINE Slopes slopes(const Statistics& s, const Target& t, float upstream) const {
    const float factor = t.mask(P * t.weight * per_class * upstream);
    return {factor, -factor * s.sum[rates]};
  }

  MIOPY_INLINE Values<1> gradients(const Slopes& row, const Target& t, const Element& x) const {
    const float gap = fmaxf(x.in[0] + t.offset, 0);
    return {x.index == afresh(t.index) ? row.at_target : row.factor * (P == 2 ? gap : gap > 0)};
  }
};

using Op = RowLoss<Loss>;
