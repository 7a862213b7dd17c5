// The summed triplet loss on squared distances, with a weight for each row.
#include "rowwise/op.hip"

struct Op : Defaults {
  const WEIGHT* weights;
  TOTAL* total;
  struct Row {};

  MIOPY_INLINE Row begin(const Position&) const { return {}; }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    const auto [anchor, positive, negative] = x.in;
    s.sum[0] += (anchor - positive) * (anchor - positive);
    s.sum[1] += (anchor - negative) * (anchor - negative);
  }

  MIOPY_INLINE void finish(Row&, const Statistics& s, const Position& at, bool leads,
                           Totals& totals) const {
    if (leads) totals[0] += to_float(weights[at.of[first_row_slot]]) * rectify(s.sum[0] - s.sum[1]);
  }

  MIOPY_INLINE void conclude(const Totals& totals) const { *total = from_float<TOTAL>(totals[0]); }
};
