// Between the two sweeps over groups that are split among blocks.
#include "channels/merging.hip"

extern "C" __global__ void __launch_bounds__(BLOCK)
    channels_finish(const Tensors tensors, const Op op, const Merging merging) {
  await_stream();
  const i64 teams = BLOCK >> merging.lanes_log2;
  for (i64 first = blockIdx.x * teams; first < merging.targets; first += gridDim.x * teams)
    finish_groups(tensors, op, merging, first, least(first + teams, merging.targets));
}
