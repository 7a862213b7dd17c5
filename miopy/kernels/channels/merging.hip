// Merging the workspace's records, always in the same order: a group's, or a channel's.
//
// Macros: CONCLUDES if each group is a whole channel, which is then concluded as it is finished.
#pragma once
#include "channels/op.hip"
#include "early_launch.hip"

// A target's records lie in runs. The first runs of all targets are side by side, from `start`.
struct Merging {
  i64 targets, records, start, run_stride;
  Divisor<i64> run;
  i64 finished;    // where the groups' finished records are
  i32 lanes_log2;  // of the team that takes a target
  ChannelIndexer channels;
};

// Calls `take(target, sums)` in one thread for each of these targets. For the whole block to call.
template <class Sums, bool ONE_RUN, class Take>
MIOPY_INLINE void merge_records(const Tensors& tensors, const Merging& merging, i64 begin, i64 end,
                                Take take) {
  constexpr int in_flight = 4;
  const int lanes = 1 << merging.lanes_log2, lane = threadIdx.x & (lanes - 1);
  MIOPY_NO_UNROLL
  for (i64 first = begin; first < end; first += BLOCK >> merging.lanes_log2) {
    const i64 target = first + (threadIdx.x >> merging.lanes_log2);
    const i64 records = target < end ? merging.records : 0;
    const auto* all = reinterpret_cast<const Sums*>(tensors.workspace + merging.start);
    Sums total = {};
    MIOPY_NO_UNROLL
    for (i64 next = lane; next < records; next += in_flight * lanes) {
      Sums held[in_flight] = {};
      MIOPY_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const i64 record = next + i * lanes, run = ONE_RUN ? 0 : merging.run.quotient(record);
        const i64 at = (target - run) * merging.run.size + run * merging.run_stride + record;
        if (record < records) held[i] = all[at];
      }
      MIOPY_UNROLL
      for (int i = 1; i < in_flight; ++i) held[0].merge(held[i]);
      total.merge(held[0]);
    }
    merge_team(total, lanes);
    if (target < end && lane == 0) take(target, total);
  }
}

MIOPY_INLINE void finish_groups(const Tensors& tensors, const Op& op, const Merging& merging,
                                i64 begin, i64 end) {
  merge_records<Partial, true>(tensors, merging, begin, end, [&](i64 group, const Partial& sums) {
    const Channel channel = {tensors, merging.channels(CONCLUDES ? group : 0), group};
    const Record finished = op.finish(channel, sums);
    tensors.workspace[merging.finished + group] = finished;
    if (CONCLUDES) op.conclude(channel, finished);
  });
}
