// The norms of channel_terms.hip with each group as a row.
//
// Macros, besides those: OF_ROWS, a list of the Operand types that have an element for each row.
// Those are the running statistics, and where a row is a whole channel all its parameters. If not,
// WEIGHT and BIAS tell whether those are among the columns.
#include "norms/channel_terms.hip"
#include "rowwise/op.hip"

using OfRows = List<OF_ROWS>;

struct Op : Defaults {
  static constexpr bool centres = !BACKWARD && MEASURES;
  Normaliser* saved;
  void* of_rows[grad_bias + 1];
  float eps, momentum, inverse_count, unbiasing;  // the last is count / (count - 1)

  struct Row {
    Normaliser normaliser;
    float weight, bias;
    Pull pull;
  };
  // The sums of d and d d, where d = x - centre. In a backward they are of g w and g w d, where w
  // is the column's.
  enum { plain, products };

  // Calls `visit` with the row's element of an operand, unless there is none.
  template <class Visit>
  MIOPY_INLINE void with(int index, const Position& at, Visit visit) const {
    OfRows::each([&](auto each) {
      auto* first = static_cast<typename decltype(each)::Type*>(of_rows[each.index]);
      if (each.index == index) visit(first[at.of[first_row_slot + each.slot]]);
    });
  }
  MIOPY_INLINE float read(int index, const Position& at, float absent = 0) const {
    with(index, at, [&](auto& element) { absent = to_float(element); });
    return absent;
  }
  MIOPY_INLINE void write(int index, const Position& at, float value) const {
    const float values[] = {value};
    with(index, at, [&](auto& element) { store<true>(&element, values); });
  }

  static MIOPY_INLINE float input(const Element& x) { return x.in[0]; }
  static MIOPY_INLINE float column_weight(const Element& x) { return WEIGHT ? x.column[0] : 1; }
  static MIOPY_INLINE Affine affine(const Row& row, const Element& x) {
    return row.normaliser.affine(WEIGHT ? x.column[0] : row.weight,
                                 BIAS ? x.column[WEIGHT * BIAS] : row.bias);
  }

  MIOPY_INLINE void prefetch(const Position& at) const {
    if (BACKWARD && MEASURES) miopy::prefetch(saved + at.of[number_slot]);
    MIOPY_UNROLL
    for (int index = weight; index <= running_var; ++index)
      with(index, at, [](auto& element) { miopy::prefetch(&element); });
  }

  MIOPY_INLINE Normaliser normaliser(const Position& at) const {
    if (MEASURES) return BACKWARD ? saved[at.of[number_slot]] : Normaliser();
    return {read(running_mean, at), 0, fast_inverse_root(read(running_var, at) + eps)};
  }

  MIOPY_INLINE Row begin(const Position& at) const {
    return {normaliser(at), read(weight, at, 1), read(bias, at)};
  }

  MIOPY_INLINE void add(Statistics& s, const Row& row, const Element& x) const {
    const float deviation = x.in[0] - (BACKWARD ? row.normaliser.centre : s.centre);
    const float term = BACKWARD ? affine(row, x).upstream(x.in) * column_weight(x) : deviation;
    if (!x.is_padding) s.sum[plain] += term, s.sum[SUMS ? products : 0] += term * deviation;
  }

  MIOPY_INLINE void recentre(Statistics& s, float step) const {
    const float moved = fmaf(s.count, step, s.sum[plain]);
    s.sum[SUMS ? products : 0] += step * (s.sum[plain] + moved);
    s.sum[plain] = moved;
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position& at, bool leads,
                           Totals&) const {
    const float total = s.sum[plain], second = s.sum[SUMS ? products : 0];
    if (BACKWARD) {
      const float normed = row.normaliser.normed(total, second), share = row.weight * inverse_count;
      row.pull = row.normaliser.pull(total * share, normed * share);
      if (leads) write(grad_weight, at, normed), write(grad_bias, at, total);
    }
    if (!centres) return;
    const float residue = total * inverse_count;
    const float variance = rectify(fmaf(-residue, residue, second * inverse_count));
    row.normaliser = {s.centre, residue, fast_inverse_root(variance + eps)};
    if (!leads) return;
    saved[at.of[number_slot]] = row.normaliser;
    const auto update = [&](int index, float measured) {
      write(index, at, fmaf(1 - momentum, read(index, at), momentum * measured));
    };
    update(running_mean, s.centre + residue);
    update(running_var, variance * unbiasing);
  }

  MIOPY_INLINE Values<4> result(const Row& row, const Element& x) const {
    const Affine own = affine(row, x);
    if (!BACKWARD) return {own.output(x.in)};
    const float g = own.upstream(x.in), normed = row.normaliser.normed(1, x.in[0] - own.centre);
    return {row.pull.gradient(own, x.in[0], g), g, g * normed, g};
  }
};
