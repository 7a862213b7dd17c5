// The norms are the distances from the anchor to the positive and to the negative, and with SWAP
// from the positive to the negative.
#include "losses/p_norms.hip"

struct Loss : PNorms<2 + SWAP> {
  enum { near, far, swapped = 1 + SWAP };
  float margin, eps;
  struct Slopes {
    Slope of[3];
  };

  MIOPY_INLINE Values<3> differences(const Element& x) const {
    const auto [anchor, positive, negative] = x.in;
    return {anchor - positive + eps, anchor - negative + eps, positive - negative + eps};
  }

  MIOPY_INLINE void add(Statistics& s, Target, const Element& x) const {
    MIOPY_UNROLL
    for (int k = 0; k <= swapped; ++k) {
      if (!x.is_padding) add_to(s, k, differences(x).of[k]);
    }
  }

  MIOPY_INLINE float gap(const Statistics& s) const {
    return norm(s, near) - least(norm(s, far), norm(s, swapped)) + margin;
  }

  MIOPY_INLINE float value(const Statistics& s, Target) const { return rectify(gap(s)); }

  MIOPY_INLINE Slopes slopes(const Statistics& s, Target, float upstream) const {
    const float pull = gap(s) >= 0 ? upstream : 0;
    const float swaps = SWAP ? 0.5f + 0.5f * sign(norm(s, far) - norm(s, swapped)) : 0;
    return {slope(s, near, pull), slope(s, far, (swaps - 1) * pull),
            slope(s, swapped, -swaps * pull)};
  }

  MIOPY_INLINE Values<3> gradients(const Slopes& row, Target, const Element& x) const {
    const auto by = [&](int k) { return gradient(row.of[k], differences(x).of[k]); };
    const float across = SWAP ? by(2) : 0;
    return {by(near) + by(far), across - by(near), -across - by(far)};
  }
};

using Op = RowLoss<Loss>;
