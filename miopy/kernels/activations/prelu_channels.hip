// PReLU's backward, with the weight's gradient summed in the same pass.
#include "activations/prelu.hip"
#include "channels/op.hip"

enum { weight, grad_weight };

struct Op : Defaults {
  struct Cell {
    float weight;
  };

  MIOPY_INLINE Cell cell(const Channel& channel, const Record&) const {
    return {channel.read(weight)};
  }

  static MIOPY_INLINE float gradient(int by, const Cell& cell, const Element& x) {
    const float slope = Formula().derivatives(x.in[0], cell.weight).by[by];
    return slope == 0 ? 0 : slope * x.in[1];
  }

  MIOPY_INLINE Values<2> terms(const Cell& cell, const Element& x) const {
    return {gradient(1, cell, x)};
  }

  MIOPY_INLINE void conclude(const Channel& channel, const Record& sums) const {
    channel.write(grad_weight, sums.of[0]);
  }

  MIOPY_INLINE Values<1> result(const Cell& cell, const Element& x) const {
    return {gradient(0, cell, x)};
  }
};
