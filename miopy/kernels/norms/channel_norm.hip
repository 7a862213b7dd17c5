// The norms of channel_terms.hip, a cell at a time.
#include "channels/op.hip"
#include "norms/channel_terms.hip"

struct Op : Defaults {
  Normaliser* saved;
  float eps, momentum;
  float inverse_count, inverse_samples, unbiasing;  // the last is count / (count - 1)

  struct Cell {
    Affine affine;
    Pull pull;
  };

  MIOPY_INLINE Normaliser normaliser(const Channel& channel) const {
    if (MEASURES) return saved[channel.group];
    return {channel.read(running_mean), 0, fast_inverse_root(channel.read(running_var) + eps)};
  }

  MIOPY_INLINE Cell cell(const Channel& channel, const Record& group) const {
    const Normaliser own = normaliser(channel);
    return {own.affine(channel.read(weight, 1), channel.read(bias)),
            own.pull(group.of[2] * inverse_count, group.of[3] * inverse_count)};
  }

#if BACKWARD

  MIOPY_INLINE Values<2> terms(const Cell& cell, const Element& x) const {
    const float g = cell.affine.upstream(x.in);
    return {g, g * (x.in[0] - cell.affine.centre)};
  }

  MIOPY_INLINE Record record(const Channel& channel, const Totals<2>& sums) const {
    const float plain = sums.of[0], w = channel.read(weight, 1);
    const float normed = normaliser(channel).normed(plain, sums.of[1]);
    return {plain, normed, plain * w, normed * w};
  }

  MIOPY_INLINE void conclude(const Channel& channel, const Record& sums) const {
    channel.write(grad_bias, sums.of[0]);
    channel.write(grad_weight, sums.of[1]);
  }

  MIOPY_INLINE Values<2> result(const Cell& cell, const Element& x) const {
    const float g = cell.affine.upstream(x.in);
    return {cell.pull.gradient(cell.affine, x.in[0], g), g};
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
    return {cell.affine.output(x.in)};
  }

#endif
};
