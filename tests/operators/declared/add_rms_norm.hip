// RMSNorm of input + residual, with that sum as a second output. Macros: BACKWARD.
#include "rowwise/op.hip"

struct Op : Defaults {
  float inverse_length;
  struct Row {
    float scale, projection;
  };

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    const float sum = x.in[0] + x.in[1];
    s.sum[0] += sum * sum;
    if (BACKWARD) s.sum[BACKWARD] += x.in[2 * BACKWARD] * x.column[0] * sum;
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    const float mean_square = s.sum[0] * inverse_length + 1;
    row = {fast_inverse_root(mean_square), s.sum[BACKWARD] * inverse_length / mean_square};
  }

  MIOPY_INLINE Values<3> result(const Row& row, const Element& x) const {
    const float sum = x.in[0] + x.in[1], upstream = x.in[2 * BACKWARD];
    if (!BACKWARD) return {sum * row.scale * x.column[0], sum};
    const float gradient =
        (upstream * x.column[0] - sum * row.projection) * row.scale + x.in[3 * BACKWARD];
    return {gradient, gradient, upstream * sum * row.scale};
  }
};
