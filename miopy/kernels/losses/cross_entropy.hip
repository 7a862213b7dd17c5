// Cross-entropy with class weights w and smoothing e, over C classes with the target t:
//
//   loss = -(1 - e) w[t] log p[t] - e / C * sum(w log p),   p = softmax(logits)
//
// With CAPPED the logits first become cap tanh(logits / cap). That keeps their order, so the engine
// finds the max of the raw ones. Z_LOSS adds z w[t] logsumexp(logits)^2.
//
// Macros: those two, BACKWARD, SMOOTHED, LONG_ROWS, and SAVES_ROWS if rows' statistics pass through
// `saved`.
#include "losses/targets.hip"
#include "rowwise/op.hip"

enum { logits_slot, target_slot = first_row_slot, loss_slot };

struct SavedRow {
  float max, sum, class_weights;
};

using Logit = INPUTS::Type;

struct CrossEntropy : Defaults {
  const Logit* logits;
  Targets targets;
  i64 class_stride;
  float kept, spread;  // 1 - e and e / C
  float cap, z;

  MIOPY_INLINE Tanh bent(float x) const { return Tanh(x * (1 / cap)); }
  MIOPY_INLINE float capped(float x) const { return CAPPED ? cap * bent(x).value : x; }

  // Capped, the padding's -inf would count. Under a branch, each element would cap the max anew.
  MIOPY_INLINE float shift(const Statistics& s, const Element& x) const {
    const float max = capped(s.max);
    return CAPPED && x.is_padding ? infinity() : max;
  }

  MIOPY_INLINE void prefetch(const Position& at) const {
    miopy::prefetch(targets.targets + at.of[target_slot]);
    if (BACKWARD && !REDUCED) miopy::prefetch(targets.losses + at.of[loss_slot]);
    if (BACKWARD && SAVES_ROWS) miopy::prefetch(&saved(at));
  }

  MIOPY_INLINE SavedRow& saved(const Position& at) const {
    return reinterpret_cast<SavedRow*>(targets.saved + 2)[at.of[number_slot]];
  }
};

#if !BACKWARD

struct Op : CrossEntropy {
  static constexpr bool shifts = true;
  // A long row reads its target's logit on its own. A short one would feel that second wait for
  // memory, and picks the logit up in passing.
  static constexpr bool picks = !LONG_ROWS;
  // The sums: exp(x - max); the logit picked up; w; e / C w (max - x). With that factor in each
  // term, logits that are masked by the least float do not overflow the sum.
  enum { exponentials, picked, class_weights = 1 + picks, shortfalls };
  struct Row {
    Label label;
    Vector<Logit, 1> at_target;
  };

  MIOPY_INLINE Row begin(const Position& at) const {
    const Label label = targets.label(targets.targets[at.of[target_slot]]);
    const bool reads = !picks && label.index >= 0;
    const i64 offset = reads ? at.of[logits_slot] + label.index * class_stride : 0;
    return {label, load_or<1>(logits + offset, reads, 0)};
  }

  MIOPY_INLINE void add(Statistics& s, const Row& row, const Element& element) const {
    const int index = element.index;
    const float x = capped(element.in[0]), max = shift(s, element);
    s.sum[exponentials] += fast_exp(x - max);
    if (picks && index == row.label.index) s.sum[picked % SUMS] = x;
    if (SMOOTHED && targets.is_class(index)) {
      const float weight = targets.class_weight(index);
      s.sum[class_weights % SUMS] += weight;
      s.sum[shortfalls % SUMS] += spread * weight * (max - x);
    }
  }

  MIOPY_INLINE void rebase(Statistics& s, float max) const {
    const float drop = capped(s.max) - capped(max);
    s.sum[exponentials] *= fast_exp(drop);
    if (SMOOTHED && s.sum[class_weights % SUMS] != 0)
      s.sum[shortfalls % SUMS] -= spread * s.sum[class_weights % SUMS] * drop;
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position& at, bool leads,
                           Totals& totals) const {
    if (!leads) return;
    const float max = capped(s.max), log_sum = fast_log(s.sum[exponentials]);
    const float weights = SMOOTHED ? s.sum[class_weights % SUMS] : 0;
    const float logit = picks ? s.sum[picked % SUMS] : capped(row.at_target[0]);
    float loss = kept * row.label.weight * (max - logit + log_sum);
    if (SMOOTHED) loss += s.sum[shortfalls % SUMS] + spread * weights * log_sum;
    if (Z_LOSS) loss += z * row.label.weight * (max + log_sum) * (max + log_sum);
    targets.record(row.label, loss, at.of[loss_slot], totals);
    targets.report(row.label, at.of[target_slot]);
    if (SAVES_ROWS) saved(at) = {max, s.sum[exponentials], weights};
  }

  MIOPY_INLINE void conclude(const Totals& totals) const {
    targets.conclude(totals);
    if (targets.saved) targets.saved[1] = 0;  // padding
  }
};

#else

struct Op : CrossEntropy {
  static constexpr bool shifts = !SAVES_ROWS;
  // The sums, unless they were saved: exp(x - max); w.
  struct Row {
    Label label;
    float upstream;
    SavedRow statistics;
    float at_target, per_exponential;
  };

  MIOPY_INLINE Row begin(const Position& at) const {
    return {targets.label(targets.targets[at.of[target_slot]]), targets.upstream(at.of[loss_slot]),
            SAVES_ROWS ? saved(at) : SavedRow()};
  }

  // Exponentials are 2^20 times too large, and so is their sum. That costs nothing, and keeps those
  // from flushing to zero that a loss scale would bring back into range.
  static constexpr int headroom = 20;

  MIOPY_INLINE float exponential(float x, float max) const {
    return fast_exp2(fmaf(capped(x) - max, log2_e, headroom));
  }

  // The cap's derivative needs the logit itself.
  MIOPY_INLINE float prepare(const Row& row, float max, float x) const {
    return CAPPED ? x : exponential(x, SAVES_ROWS ? row.statistics.max : max);
  }

  MIOPY_INLINE void add(Statistics& s, const Row&, const Element& x) const {
    s.sum[0] += CAPPED ? exponential(x.in[0], shift(s, x)) : x.in[0];
    if (SUMS == 2 && targets.is_class(x.index)) s.sum[SUMS / 2] += targets.class_weight(x.index);
  }

  MIOPY_INLINE void rebase(Statistics& s, float max) const {
    s.sum[0] *= fast_exp(capped(s.max) - capped(max));
  }

  MIOPY_INLINE void finish(Row& row, const Statistics& s, const Position& at, bool leads,
                           Totals&) const {
    if (!SAVES_ROWS) row.statistics = {capped(s.max), s.sum[0], s.sum[SUMS / 2]};
    if (SAVES_ROWS) row.statistics.sum *= 1 << headroom;
    const float at_target = kept * row.label.weight;
    float mass = SMOOTHED ? at_target + spread * row.statistics.class_weights : at_target;
    if (Z_LOSS) {
      const float log_sum = fast_log(row.statistics.sum * (1.f / (1 << headroom)));
      mass += 2 * z * row.label.weight * (row.statistics.max + log_sum);
    }
    row.at_target = at_target * row.upstream;
    row.per_exponential = row.label.mask(mass * row.upstream * fast_reciprocal(row.statistics.sum));
    if (leads) targets.report(row.label, at.of[target_slot]);
  }

  // The upstream gradient, which may carry a loss scale, is applied before the one rounding.
  MIOPY_INLINE Values<1> result(const Row& row, const Element& x) const {
    const int index = x.index;
    const float power = CAPPED ? exponential(x.in[0], row.statistics.max) : x.in[0];
    float gradient = power * row.per_exponential;
    if (index == row.label.index) gradient -= row.at_target;
    if (SMOOTHED && targets.is_class(index))
      gradient -= spread * row.upstream * targets.class_weight(index);
    if (CAPPED) gradient *= bent(x.in[0]).slope;
    return {row.label.index == Label::ignored ? 0 : gradient};  // whatever such a row holds
  }
};

#endif
