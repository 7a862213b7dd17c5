// With the scale s = 1 / sqrt(mean(x x) + eps), the factor w and the upstream gradient g:
//
//   output = x s w        grad_input = s (g w - x s s mean(g w x))        grad_weight = sum(g x s)
//
// The backward finds s again as it reads the row, so nothing is saved.
//
// Macros: BACKWARD; OFFSET if w is the weight plus `offset`; ADDS if x is the sum of two inputs.
// That sum is then an output, which the backward reads with its own upstream gradient.
#include "rowwise/op.hip"

struct Op : Defaults {
  float eps, inverse_length, eps_of_row, offset;  // the third is eps times the length
  struct Row {
    float scale, projection;
  };

  static MIOPY_INLINE float input(const Element& x) {
    return ADDS && !BACKWARD ? x.in[0] + x.in[ADDS] : x.in[0];
  }

  MIOPY_INLINE float weighted(float value, const Element& x) const {
    return Columns::size ? value * (OFFSET ? x.column[0] + offset : x.column[0]) : value;
  }

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    s.sum[0] += input(x) * input(x);
    if (BACKWARD) s.sum[BACKWARD] += weighted(x.in[BACKWARD], x) * input(x);
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    row.scale = fast_inverse_root(s.sum[0] * inverse_length + eps);
    // Rounded once, since a gradient that lies nearly along the row cancels against it.
    row.projection = s.sum[BACKWARD] / (s.sum[0] + eps_of_row);
  }

  MIOPY_INLINE Values<2 + ADDS> result(const Row& row, const Element& x) const {
    const float upstream = x.in[BACKWARD], normed = input(x) * row.scale;
    if (!BACKWARD) return {weighted(normed, x), input(x)};
    const float gradient = fmaf(-input(x), row.projection, weighted(upstream, x)) * row.scale;
    const float total = ADDS ? gradient + x.in[Inputs::size - 1] : gradient;
    Values<2 + ADDS> results = {total, total};  // both terms of a sum have one gradient
    results.of[1 + ADDS] = upstream * normed;
    return results;
  }
};
