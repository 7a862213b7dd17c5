// With the scale s = 1 / sqrt(mean(x x) + eps), the weight w and the upstream gradient g:
//
//   output = x s w        grad_input = s (g w - x s s mean(g w x))        grad_weight = sum(g x s)
//
// The backward finds s again as it reads the row, so nothing is saved. Macros: BACKWARD.
#include "rowwise/op.hip"

struct Op : Defaults {
  float eps, inverse_length, eps_of_row;  // the last is eps times the length
  struct Row {
    float scale, projection;
  };

  static MIOPY_INLINE float weighted(float value, const Element& x) {
    return Columns::size ? value * x.column[0] : value;
  }

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    s.sum[0] += x.in[0] * x.in[0];
    if (BACKWARD) s.sum[BACKWARD] += weighted(x.in[BACKWARD], x) * x.in[0];
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    row.scale = fast_inverse_root(s.sum[0] * inverse_length + eps);
    // Rounded once, since a gradient that lies nearly along the row cancels against it.
    row.projection = s.sum[BACKWARD] / (s.sum[0] + eps_of_row);
  }

  MIOPY_INLINE Values<2> result(const Row& row, const Element& x) const {
    const float input = x.in[0], upstream = x.in[BACKWARD], normed = input * row.scale;
    if (!BACKWARD) return {weighted(normed, x)};
    return {fmaf(-input, row.projection, weighted(upstream, x)) * row.scale, upstream * normed};
  }
};
