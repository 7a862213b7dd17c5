// NLL's forward: reads each position's target, and then that one element of the input.
//
// Macros: BLOCK threads each take ITEMS positions a step; RANK and INDEX describe the indexer;
// INPUT is a type. Without GATHERS only the weights are summed, for a backward that has no saved
// total.
#include "early_launch.hip"
#include "losses/targets.hip"
#include "miopy/indexer.hip"

using namespace miopy;
using Index = INDEX;

enum Slot { input_slot, target_slot, loss_slot, slots };

extern "C" __global__ void __launch_bounds__(BLOCK)
    nll_gather(const INPUT* input, float* workspace, u32* counter, const Targets targets,
               const Index count, const Index class_stride,
               const Indexer<Index, RANK, slots> indexer) {
  await_stream();
  constexpr Index tile = BLOCK * ITEMS;
  float totals[2] = {};

  for (Index first = blockIdx.x * tile + threadIdx.x; first < count; first += gridDim.x * tile) {
    // The second load depends on the first, so each is issued for all items before any is used.
    Offsets<Index, slots> at[ITEMS];
    i64 target[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      at[i] = indexer(least<Index>(first + i * BLOCK, count - 1));
      target[i] = targets.targets[at[i].of[target_slot]];
    }
    Label label[ITEMS];
    Vector<INPUT, 1> picked[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      label[i] = targets.label(target[i]);
      const Index offset = at[i].of[input_slot] + label[i].index * class_stride;
      picked[i] = load_or<1>(GATHERS ? input + offset : input, GATHERS && label[i].index >= 0, 0);
    }
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      if (first + i * BLOCK >= count) break;
      targets.record(label[i], -label[i].weight * picked[i][0], at[i].of[loss_slot], totals);
      targets.report(label[i], at[i].of[target_slot]);
    }
  }
  // A backward's total weight goes before the partial sums.
  float* partials = gridDim.x > 1 && REDUCED ? workspace + 4 : nullptr;
  if (REDUCED ? grid_sum<BLOCK>(totals, partials, counter) : !blockIdx.x && !threadIdx.x)
    targets.conclude(totals);
}
