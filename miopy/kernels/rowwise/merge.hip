// Between the passes over rows that are split among blocks: a wave merges each row's splits.
#include "rowwise/engine.hip"

struct Tile : TileDefaults {
  Position at;
  bool inside;

  MIOPY_INLINE Position position(int) const { return at; }
  MIOPY_INLINE bool active() const { return inside; }
  MIOPY_INLINE int member(int) const { return threadIdx.x % wave_size; }
  MIOPY_INLINE int members() const { return wave_size; }

  template <class Combine>
  MIOPY_INLINE void combine(float (&x)[1], Combine with) const {
    x[0] = group_reduce<wave_size>(x[0], with);
  }
};

extern "C" __global__ void __launch_bounds__(BLOCK)
    rowwise_merge(const Tensors tensors, const Op op, const Geometry geometry) {
  await_stream();
  Totals totals = {};
  for (i64 number = blockIdx.x; number < geometry.tiles; number += gridDim.x) {
    const i64 row = number * (BLOCK / wave_size) + threadIdx.x / wave_size;
    Tile tile = {{}, geometry.kept(least(row, geometry.count - 1)), row < geometry.count};
    process(tile, tensors, op, geometry, totals);
  }
  conclude(tensors, op, geometry, totals);
}
