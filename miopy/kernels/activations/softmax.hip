// Softmax and log-softmax. Macros: LOG, BACKWARD, and BLENDS if the old result counts.
#include "rowwise/op.hip"

struct Blending : Defaults {
  static constexpr bool blends = BLENDS;
  float alpha, beta;

  MIOPY_INLINE float blend(float result, float old) const { return result + beta * old; }
};

#if !BACKWARD

struct Op : Blending {
  static constexpr bool shifts = true;
  struct Row {
    float normaliser;
  };

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE float prepare(const Row&, float max, float input) const {
    return LOG ? input - max : fast_exp(input - max);
  }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    s.sum[0] += LOG ? fast_exp(x.in[0]) : x.in[0];
  }

  MIOPY_INLINE void rebase(Statistics& s, float max) const { s.sum[0] *= fast_exp(s.max - max); }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    row = {LOG ? fast_log(s.sum[0]) : alpha * fast_reciprocal(s.sum[0])};
  }

  MIOPY_INLINE Values<1> result(const Row& row, const Element& x) const {
    return {LOG ? alpha * (x.in[0] - row.normaliser) : x.in[0] * row.normaliser};
  }
};

#else

struct Op : Blending {
  struct Row {
    float sum;
  };

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    const auto [output, upstream] = x.in;
    s.sum[0] += LOG ? upstream : upstream * output;
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position&, bool, Totals&) const {
    row.sum = s.sum[0];
  }

  MIOPY_INLINE Values<1> result(const Row& row, const Element& x) const {
    const auto [output, upstream] = x.in;
    return {alpha *
            (LOG ? upstream - gradual_exp(output) * row.sum : output * (upstream - row.sum))};
  }
};

#endif
