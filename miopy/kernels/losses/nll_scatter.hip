// NLL's backward on many classes: one launch clears the gradient, and the next writes each
// position's one element.
//
// Macros: a BLOCK's threads; RANK and INDEX describe the indexer; INPUT is the gradient's type.
#include "early_launch.hip"
#include "losses/targets.hip"
#include "miopy/indexer.hip"

using namespace miopy;
using Index = INDEX;

enum Slot { input_slot, target_slot, loss_slot, slots };

extern "C" __global__ void __launch_bounds__(BLOCK) nll_clear(INPUT* gradient, const i64 size) {
  await_stream();
  constexpr int width = 16 / sizeof(INPUT);
  const int head = least<i64>(elements_to_boundary<width>(gradient), size);
  const i64 vectors = (size - head) / width, first = i64(blockIdx.x) * BLOCK + threadIdx.x;
  for (i64 at = first; at < vectors; at += i64(gridDim.x) * BLOCK)
    store<true>(gradient + head + at * width, Vector<INPUT, width>());
  if (first < size - vectors * width)
    gradient[first < head ? first : vectors * width + first] = from_float<INPUT>(0);
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    nll_scatter(INPUT* gradient, const Targets targets, const Index count, const Index class_stride,
                const Indexer<Index, RANK, slots> indexer) {
  await_stream();
  for (Index own = blockIdx.x * BLOCK + threadIdx.x; own < count; own += gridDim.x * BLOCK) {
    const auto at = indexer(own);
    const Label label = targets.label(targets.targets[at.of[target_slot]]);
    const float at_target = -label.weight * targets.upstream(at.of[loss_slot]);
    INPUT* row = gradient + at.of[input_slot];
    if (label.index >= 0) row[label.index * class_stride] = from_float<INPUT>(at_target);
    MIOPY_NO_UNROLL
    for (Index index = 0; label.index == Label::invalid && index < targets.classes; ++index)
      row[index * class_stride] = from_float<INPUT>(not_a_number());
    targets.report(label, at.of[target_slot]);
  }
}
