// Of two rows a and b, whose squared norms are A and B once `eps` is added:
//
//   cosine = a.b / sqrt(A B)        its gradient by a = (b - a a.b / A) / sqrt(A B)
#include "losses/row_loss.hip"

struct Loss : LossDefaults {
  enum { product, first, second };
  const TARGET* targets;
  float margin, eps;
  using Target = float;
  struct Slopes {
    float factor, along_first, along_second;
  };

  MIOPY_INLINE float target(const Position& at) const {
    return to_float(targets[at.of[target_slot]]);
  }

  MIOPY_INLINE void add(Statistics& s, float, const Element& x) const {
    const auto [a, b] = x.in;
    s.sum[product] += a * b;
    s.sum[first] += a * a;
    s.sum[second] += b * b;
  }

  // Two roots, since the product of the squares may overflow.
  MIOPY_INLINE float scale(const Statistics& s) const {
    return fast_inverse_root(s.sum[first] + eps) * fast_inverse_root(s.sum[second] + eps);
  }

  MIOPY_INLINE float value(const Statistics& s, float target) const {
    const float cosine = s.sum[product] * scale(s);
    return target == 1 ? 1 - cosine : target == -1 ? rectify(cosine - margin) : 0;
  }

  MIOPY_INLINE Slopes slopes(const Statistics& s, float target, float upstream) const {
    const bool repels = target == -1 && s.sum[product] * scale(s) >= margin;
    return {(target == 1 ? -upstream
             : repels    ? upstream
                         : 0) *
                scale(s),
            s.sum[product] / (s.sum[first] + eps), s.sum[product] / (s.sum[second] + eps)};
  }

  MIOPY_INLINE Values<2> gradients(const Slopes& row, float, const Element& x) const {
    const auto [a, b] = x.in;
    return {row.factor * (b - a * row.along_first), row.factor * (a - b * row.along_second)};
  }
};

using Op = RowLoss<Loss>;
