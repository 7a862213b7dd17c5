// For operands that are contiguous along two different dims. A block takes a square tile of those
// dims, and turns the crossed operands over in shared memory, so every access is coalesced.
//
// Macros: BLOCK, SIDE (of a tile), VECTOR, and the RANK of the indexer, which counts tiles.
#include "pointwise/element.hip"

constexpr int items = SIDE * SIDE / (BLOCK * VECTOR);

struct Tiling {
  i64 tiles;
  i64 sizes[2];        // along the straight operands' contiguous dim, and the crossed ones'
  i64 pitches[slots];  // each operand's stride along the dim that it is not contiguous in
  Indexer<i64, RANK, slots + 2> corner;  // the last two offsets are a tile's two coordinates
};

// Where a thread's i-th vector lies in a tile.
MIOPY_INLINE int line_of(int i) { return (i * BLOCK + threadIdx.x) * VECTOR / SIDE; }
MIOPY_INLINE int column_of() { return threadIdx.x * VECTOR % SIDE; }

// Transposes the tile that the block holds as x[:][which][:].
template <int N>
MIOPY_INLINE void turn_over(float (&x)[items][N][VECTOR], int which, float (*tile)[SIDE + 1]) {
  MIOPY_UNROLL
  for (int i = 0; i < items; ++i) {
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) tile[line_of(i)][column_of() + j] = x[i][which][j];
  }
  __syncthreads();
  MIOPY_UNROLL
  for (int i = 0; i < items; ++i) {
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) x[i][which][j] = tile[column_of() + j][line_of(i)];
  }
  __syncthreads();
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    pointwise_transposed(const Elements elements, const Tiling tiling) {
  await_stream();
  __shared__ float tile[SIDE][SIDE + 1];  // the odd pitch spreads a column over the banks
  ElementSums sums = {};

  for (i64 number = blockIdx.x; number < tiling.tiles; number += gridDim.x) {
    const auto corner = tiling.corner(number);
    const int extents[] = {int(least<i64>(tiling.sizes[0] - corner.of[slots], SIDE)),
                           int(least<i64>(tiling.sizes[1] - corner.of[slots + 1], SIDE))};
    const auto inside = [&](bool crossed, int i) {
      return afresh(column_of()) < extents[crossed] && line_of(i) < extents[!crossed];
    };
    // Outside the tensor this gives the nearest vector inside, so that loads need no branch.
    const auto offset = [&](auto op, int i) {
      constexpr bool crossed = decltype(op)::access == Access::crossed;
      return corner.of[op.slot] +
             least(line_of(i), extents[!crossed] - 1) * tiling.pitches[op.slot] +
             (op.repeats ? 0 : least(column_of(), extents[crossed] - VECTOR));
    };

    float x[items][Inputs::size][VECTOR], y[items][results][VECTOR];
    ElementSums of_tile = {};
    MIOPY_UNROLL
    for (int i = 0; i < items; ++i)
      Inputs::each([&](auto op) { elements.read(op, offset(op, i), x[i][op.slot]); });
    Inputs::each([&](auto op) {
      if (op.access == Access::crossed) turn_over(x, op.slot, tile);
    });
    MIOPY_UNROLL
    for (int i = 0; i < items; ++i) {
      of_tile.add(elements.compute(x[i], y[i]), inside(false, i));
      // Otherwise each element's comparisons are kept until the last output is stored.
      Outputs::each([&](auto op) {
        MIOPY_UNROLL
        for (float& result : y[i][op.result]) result = Outputs::size > 1 ? afresh(result) : result;
      });
    }
    sums.add(of_tile);
    Outputs::each([&](auto op) {
      using Op = decltype(op);
      constexpr bool crossed = Op::access == Access::crossed;
      if (crossed) turn_over(y, Op::result, tile);
      MIOPY_UNROLL
      for (int i = 0; i < items; ++i) {
        if (inside(crossed, i))
          store<Op::aligned>(elements.pointer(op) + offset(op, i), y[i][Op::result]);
      }
    });
  }
  elements.conclude<BLOCK>(sums);
}
