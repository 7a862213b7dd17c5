// With class weights w and smoothing e over C classes, the targets t become q = w ((1 - e) t + e /
// C):
//
//   loss = -sum(q log p)        grad_input = p sum(q) - q        p = softmax(logits)
#include "losses/row_loss.hip"

struct Loss : LossDefaults {
  static constexpr bool shifts = true;
  enum { exponentials, mass, shortfalls };  // the sums of exp(x - max), q and q (max - x)
  float kept, spread;                       // 1 - e and e / C
  struct Slopes {
    float max, log_sum, per_exponential, upstream;
  };

  MIOPY_INLINE float weighted(float value, const Element& x) const {
    return Columns::size ? value * x.column[0] : value;
  }
  MIOPY_INLINE float wanted(const Element& x) const { return weighted(kept * x.in[1] + spread, x); }

  MIOPY_INLINE void add(Statistics& s, Target, const Element& x) const {
    const float q = x.is_padding ? 0 : wanted(x);
    s.sum[exponentials] += fast_exp(x.in[0] - s.max);
    s.sum[mass] += q;
    if (q != 0) s.sum[shortfalls] += q * (s.max - x.in[0]);
  }

  MIOPY_INLINE void rebase(Statistics& s, float max) const {
    s.sum[exponentials] *= fast_exp(s.max - max);
    s.sum[shortfalls] += weighed(s.sum[mass], max - s.max);
  }

  MIOPY_INLINE float value(const Statistics& s, Target) const {
    return s.sum[shortfalls] + weighed(s.sum[mass], fast_log(s.sum[exponentials]));
  }

  MIOPY_INLINE Slopes slopes(const Statistics& s, Target, float upstream) const {
    const float sum = s.sum[exponentials];
    return {s.max, fast_log(sum), weighed(s.sum[mass], fast_reciprocal(sum)), upstream};
  }

  MIOPY_INLINE Values<2> gradients(const Slopes& row, Target, const Element& x) const {
    const float q = wanted(x), shifted = x.in[0] - row.max;
    const bool is_masked = q == 0 && x.in[0] == -infinity();
    return {row.upstream * (weighed(row.per_exponential, gradual_exp(shifted)) - q),
            is_masked ? 0 : row.upstream * weighted(kept, x) * (row.log_sum - shifted)};
  }
};

using Op = RowLoss<Loss>;
