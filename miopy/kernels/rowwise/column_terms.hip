// The first step of column sums that no walk has taken in passing. It reads the inputs again, with
// any strides. Along grid.y the rows are split into parts, and a block sums one part's terms.
//
// Macros: a thread has VECTOR neighbouring columns, and MEMBERS threads share those. ACROSS if
// neighbouring threads should take neighbouring rows.
#include "rowwise/fragment.hip"

constexpr int width = BLOCK / MEMBERS;

extern "C" __global__ void __launch_bounds__(BLOCK)
    rowwise_column_terms(const Tensors tensors, const Op op, const Geometry geometry,
                         const i64 part_rows) {
  await_stream();
  constexpr int in_flight = 4;
  __shared__ float shared[MEMBERS][width * VECTOR + 1];
  const int member = ACROSS ? threadIdx.x % MEMBERS : threadIdx.x / width;
  const int place = ACROSS ? threadIdx.x / MEMBERS : threadIdx.x % width;
  const i64 begin = blockIdx.y * part_rows, end = least(begin + part_rows, geometry.count);

  for (i64 tile = blockIdx.x; tile < geometry.tiles; tile += gridDim.x) {
    // The last vector may overlap the one before it, and then writes the rest alone.
    const i64 own = (tile * width + place) * VECTOR, first = least(own, geometry.length - VECTOR);
    const auto along = geometry.along(first);
    Vectors<VECTOR, Columns> columns;
    Columns::each([&](auto column) {
      columns[column] = load<VECTOR, false>(tensors[column] + along.of[column.slot]);
    });

    Results sums[VECTOR] = {};
    MIOPY_NO_UNROLL
    for (i64 next = begin + member; next < end; next += in_flight * MEMBERS) {
      Fragment<VECTOR> held[in_flight];
      Op::Row rows[in_flight];
      MIOPY_UNROLL
      for (int i = 0; i < in_flight; ++i) {
        const Position at = geometry.kept(least(next + i * MEMBERS, end - 1));
        const auto start = [&](auto input) {
          return tensors[input] + at.of[input.slot] + along.of[input.slot];
        };
        held[i].load<ALIGNED_ROWS && MIOPY_ALIGNED, ALIGNED_ROWS && MIOPY_ALIGNED>(start, 0, true);
        rows[i] = kept_row(tensors, geometry, at.of[number_slot]);
      }
      MIOPY_UNROLL
      for (int i = 0; i < in_flight * VECTOR; ++i) {
        const int row = i / VECTOR, j = i % VECTOR;
        Element x = held[row].element(j, first + j);
        Columns::each([&](auto column) { x.column[column.index] = columns[column][j]; });
        x.in[0] = op.prepare(rows[row], 0, x.in[0]);
        const Results terms = op.result(rows[row], x);
        ColumnSums::each([&](auto sum) {
          if (next + row * MEMBERS < end) sums[j].of[sum.index] += terms.of[sum.index];
        });
      }
    }

    ColumnSums::each([&](auto sum) {
      MIOPY_UNROLL
      for (int j = 0; j < VECTOR; ++j) shared[member][j * width + place] = sums[j].of[sum.index];
      __syncthreads();
      for (int j = member; j < VECTOR; j += MEMBERS) {
        float total = 0;
        for (int other = 0; other < MEMBERS; ++other) total += shared[other][j * width + place];
        if (first + j >= own) partial_sums(tensors, geometry, sum, blockIdx.y)[first + j] = total;
      }
      __syncthreads();
    });
  }
}
