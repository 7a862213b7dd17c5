// The last launch: adds up each channel's records over the samples.
#include "channels/merging.hip"

extern "C" __global__ void __launch_bounds__(BLOCK)
    channels_conclude(const Tensors tensors, const Op op, const Merging merging) {
  await_stream();
  const i64 teams = BLOCK >> merging.lanes_log2;
  for (i64 first = blockIdx.x * teams; first < merging.targets; first += gridDim.x * teams) {
    const i64 end = least(first + teams, merging.targets);
    merge_records<Record, false>(tensors, merging, first, end, [&](i64 number, const Record& sums) {
      op.conclude({tensors, merging.channels(number)}, sums);
    });
  }
}
