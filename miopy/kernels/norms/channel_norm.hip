// Batch, group and instance norm. With a group's mean m, its s = 1 / sqrt(variance + eps), the
// normed n = (x - m) s and the upstream gradient g, taken back through the activation:
//
//   output = activation(n w + b + residual)          grad_weight = sum(g n)    grad_bias = sum(g)
//   grad_input = s (g w - mean(g w) - n mean(g w n))  grad_residual = g
//
// Macros: BACKWARD; MEASURES unless m and the variance are the running ones; the ACTIVATION's
// struct; ADDS if there is a residual, and then the backward reads the output too.
#include "activations/activations.hip"
#include "channels/op.hip"

enum { weight, bias, running_mean, running_var, grad_weight, grad_bias };

// The mean is centre + residue. A large one has more digits that matter than a float holds.
struct Statistics {
  float centre, residue, scale;
};

struct Unchanged {
  MIOPY_INLINE float value(float x) const { return x; }
  MIOPY_INLINE float back(float, float upstream) const { return upstream; }
};

struct Rectified {
  MIOPY_INLINE float value(float x) const { return rectify(x); }
  MIOPY_INLINE float back(float x, float upstream) const { return x <= 0 ? 0 : upstream; }
};

struct Swished : SiLU {
  MIOPY_INLINE float back(float x, float upstream) const { return derivatives(x).by[0] * upstream; }
};

struct Op : Defaults {
  Statistics* saved;
  float eps, momentum;
  float inverse_count, inverse_samples, unbiasing;  // the last is count / (count - 1)

  // Before the activation an output is d * factor + shift, where d = x - centre.
  // A gradient is g * factor + d * slope + offset.
  struct Cell {
    float centre, factor, shift, slope, offset;
  };

  MIOPY_INLINE Statistics statistics(const Channel& channel) const {
    if (MEASURES) return saved[channel.group];
    return {channel.read(running_mean), 0, fast_inverse_root(channel.read(running_var) + eps)};
  }

  MIOPY_INLINE Cell cell(const Channel& channel, const Record& group) const {
    const auto [centre, residue, scale] = statistics(channel);
    const float factor = scale * channel.read(weight, 1);
    const float shift = MEASURES ? fmaf(-residue, factor, channel.read(bias)) : channel.read(bias);
    const float slope = -group.of[3] * inverse_count * scale * scale;
    const float offset = -group.of[2] * inverse_count * scale - slope * residue;
    return {centre, factor, shift, slope, offset};
  }

  static MIOPY_INLINE float affine(const Cell& cell, const Element& x) {
    return fmaf(x.in[0] - cell.centre, cell.factor, cell.shift);
  }

#if BACKWARD

  static MIOPY_INLINE float upstream(const Cell& cell, const Element& x) {
    return ACTIVATION().back(ADDS ? x.in[1 + ADDS] : affine(cell, x), x.in[1]);
  }

  MIOPY_INLINE Values<2> terms(const Cell& cell, const Element& x) const {
    return {upstream(cell, x), upstream(cell, x) * (x.in[0] - cell.centre)};
  }

  MIOPY_INLINE Record record(const Channel& channel, const Totals<2>& sums) const {
    const auto [centre, residue, scale] = statistics(channel);
    const float plain = sums.of[0], w = channel.read(weight, 1);
    const float normed = (MEASURES ? fmaf(-residue, plain, sums.of[1]) : sums.of[1]) * scale;
    return {plain, normed, plain * w, normed * w};
  }

  MIOPY_INLINE void conclude(const Channel& channel, const Record& sums) const {
    channel.write(grad_bias, sums.of[0]);
    channel.write(grad_weight, sums.of[1]);
  }

  MIOPY_INLINE Values<2> result(const Cell& cell, const Element& x) const {
    const float g = upstream(cell, x), rest = fmaf(x.in[0] - cell.centre, cell.slope, cell.offset);
    return {MEASURES ? fmaf(g, cell.factor, rest) : g * cell.factor, g};
  }

#else

  MIOPY_INLINE Record finish(const Channel& channel, Moments moments) const {
    moments.recentre(fmaf(moments.first, inverse_count, moments.centre));
    const float residue = moments.first * inverse_count;
    const float variance = rectify(fmaf(-residue, residue, moments.second * inverse_count));
    saved[channel.group] = {moments.centre, residue, fast_inverse_root(variance + eps)};
    return {moments.centre + residue, variance * unbiasing};
  }

  MIOPY_INLINE void conclude(const Channel& channel, const Record& sums) const {
    const float kept = 1 - momentum, share = momentum * inverse_samples;
    channel.write(running_mean, fmaf(kept, channel.read(running_mean), share * sums.of[0]));
    channel.write(running_var, fmaf(kept, channel.read(running_var), share * sums.of[1]));
  }

  MIOPY_INLINE Values<1> result(const Cell& cell, const Element& x) const {
    return {ACTIVATION().value(ADDS ? affine(cell, x) + x.in[ADDS] : affine(cell, x))};
  }

#endif
};
