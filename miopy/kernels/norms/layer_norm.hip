// With the row's mean m, its s = 1 / sqrt(variance + eps), the normed n = (x - m) s and the
// upstream gradient g:
//
//   output = n w + b                                   grad_weight = sum(g n)
//   grad_input = s (g w - mean(g w) - n mean(g w n))   grad_bias = sum(g)
//
// The backward finds m and s again as it reads the row, so nothing is saved.
//
// Macros: BACKWARD; WEIGHT and BIAS if those are among the columns; ADDS if x is the sum of two
// inputs. That sum is then an output, which the backward reads with its own upstream gradient.
#include "rowwise/op.hip"

struct Op : Defaults {
  static constexpr bool centres = true;
  float eps, inverse_length;

  // n = (x - centre) * scale + shift, and the gradient is g w * gain + n * slope + offset.
  struct Row {
    float centre, scale, shift, gain, slope, offset;
  };
  // Of the deviations d from the centre.
  enum { squares, deviations, upstreams, products };

  static MIOPY_INLINE float input(const Element& x) {
    return ADDS && !BACKWARD ? x.in[0] + x.in[ADDS] : x.in[0];
  }

  static MIOPY_INLINE float weighted(float value, const Element& x) {
    return WEIGHT ? value * x.column[0] : value;
  }

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    const float deviation = input(x) - (x.is_padding ? 0 : s.centre);
    s.sum[squares] += deviation * deviation;
    s.sum[deviations] += deviation;
    if constexpr (BACKWARD) {
      s.sum[upstreams % SUMS] += weighted(x.in[BACKWARD], x);
      s.sum[products % SUMS] += weighted(x.in[BACKWARD], x) * deviation;
    }
  }

  MIOPY_INLINE void recentre(Statistics& s, float step) const {
    const float moved = fmaf(s.count, step, s.sum[deviations]);
    s.sum[squares] += step * (s.sum[deviations] + moved);
    s.sum[deviations] = moved;
    if (BACKWARD) s.sum[products % SUMS] += step * s.sum[upstreams % SUMS];
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    const float residue = s.sum[deviations] * inverse_length;  // what of the mean a float lost
    const float variance = rectify(fmaf(-residue, residue, s.sum[squares] * inverse_length));
    const float scale = fast_inverse_root(variance + eps), total = s.sum[upstreams % SUMS];
    const float along = fmaf(-residue, total, s.sum[products % SUMS]) * scale;
    // A lone element's gradient is 0, which rounding would not leave of g w - mean(g w).
    const float gain = inverse_length < 1 ? scale : 0 * scale, mean_gain = -gain * inverse_length;
    row = {s.centre, scale, -residue * scale, gain, along * mean_gain, total * mean_gain};
  }

  MIOPY_INLINE Values<3 + ADDS> result(const Row& row, const Element& x) const {
    const float normed = fmaf(input(x) - row.centre, row.scale, row.shift);
    if (!BACKWARD) return {weighted(normed, x) + (BIAS ? x.column[WEIGHT * BIAS] : 0), input(x)};
    const float upstream = x.in[BACKWARD];
    const float own = fmaf(weighted(upstream, x), row.gain, fmaf(normed, row.slope, row.offset));
    const float gradient = ADDS ? own + x.in[Inputs::size - 1] : own;
    Values<3 + ADDS> results = {gradient, gradient};  // both terms of a sum have one gradient
    results.of[1 + ADDS] = upstream * normed;
    results.of[2 + ADDS] = upstream;
    return results;
  }
};
