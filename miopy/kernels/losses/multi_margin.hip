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
    float score;
  };
  struct Slopes {
    float factor, at_target;
  };

  MIOPY_INLINE void prefetch(const Position& at) const {
    miopy::prefetch(labels.targets + at.of[target_slot]);
  }

  MIOPY_INLINE Target target(const Position& at) const {
    const Label label = labels.label(labels.targets[at.of[target_slot]], false);
    return {label,
            load_or<1>(scores + at.of[0] + label.index * class_stride, label.index >= 0, 0)[0]};
  }

  MIOPY_INLINE void report(Label label, const Position& at) const {
    labels.report(label, at.of[target_slot]);
  }

  // As in PyTorch, a gap that is NaN counts as 0.
  MIOPY_INLINE float gap(const Target& t, const Element& x) const {
    return x.is_padding || x.index == t.index ? 0 : fmaxf(x.in[0] - t.score + margin, 0);
  }
  static MIOPY_INLINE float rate(float gap) { return P == 2 ? gap : gap > 0; }

  MIOPY_INLINE void add(Statistics& s, const Target& t, const Element& x) const {
    s.sum[powers] += gap(t, x) * (P == 2 ? gap(t, x) : 1);
    s.sum[rates] += rate(gap(t, x));
  }

  MIOPY_INLINE float value(const Statistics& s, const Target& t) const {
    return t.mask(t.weight * per_class * s.sum[powers]);
  }

  MIOPY_INLINE Slopes slopes(const Statistics& s, const Target& t, float upstream) const {
    const float factor = t.mask(P * t.weight * per_class * upstream);
    return {factor, -factor * s.sum[rates]};
  }

  MIOPY_INLINE Values<1> gradients(const Slopes& row, const Target& t, const Element& x) const {
    return {x.index == t.index ? row.at_target : row.factor * rate(gap(t, x))};
  }
};

using Op = RowLoss<Loss>;
