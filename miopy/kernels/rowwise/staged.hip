// Short rows, or rows with a small stride, in dense tensors of one layout. No vector fits such a
// row, so a block copies a run of whole rows to shared memory in vectors, works on it there, and
// copies the results out.
//
// Macros: each thread copies COPIES vectors of VECTOR elements, and holds ITEMS elements of a row.
// ALONE if no thread shares its row, and then MIN_ITEMS items exist; CONTIGUOUS if rows have
// stride 1. All inputs and outputs have one size, so each output takes an input's place.
#include "rowwise/engine.hip"

constexpr int capacity = BLOCK * COPIES * VECTOR;

struct Batching {
  i32 tile_rows;
  i32 members_log2;    // the lanes that share a row
  Divisor<i32> inner;  // the stride of a row, and so the number of rows that interleave
};

struct Stage {
  static constexpr int tensors = Inputs::size > Outputs::size ? Inputs::size : Outputs::size;
  alignas(16) u8 bytes[tensors][capacity * 16 / VECTOR];

  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* operator[](Tensor) {
    constexpr int place = Tensor::slot - (Tensor::slot < Inputs::size ? 0 : Inputs::size);
    return reinterpret_cast<typename Tensor::Type*>(bytes[place]);
  }
};

struct Tile : TileDefaults {
  Stage& stage;
  Position at;
  bool inside;
  int members_log2;
  int start, step, held;  // of this thread's items in the stage
  Element items[ITEMS];

  MIOPY_INLINE Tile(Stage& stage, const Geometry& geometry, const Batching& batching, i64 first_row,
                    int row, int row_count)
      : stage(stage), members_log2(ALONE ? 0 : batching.members_log2) {
    const int length = geometry.length;
    inside = row < row_count;
    row = inside ? row : 0;
    at = geometry.kept(first_row + row);
    const int inner = CONTIGUOUS ? 1 : batching.inner.size;
    const int outer = CONTIGUOUS ? row : batching.inner.quotient(row);
    start = row + (outer * (length - 1) + member()) * inner;
    step = inner << members_log2;
    // A thread with no row reads nothing, since the row's owner may be writing it.
    held = inside ? (length - member() + members() - 1) >> members_log2 : 0;
  }

  MIOPY_INLINE Position position(int) const { return at; }
  MIOPY_INLINE bool active() const { return inside; }
  MIOPY_INLINE int member(int = 0) const { return threadIdx.x & (members() - 1); }
  MIOPY_INLINE int members() const { return 1 << members_log2; }

  MIOPY_INLINE int item_index(int i) const { return member() + (i << members_log2); }
  MIOPY_INLINE bool has_item(int i) const {
    return i < MIN_ITEMS || i < (ROWS ? afresh(held) : held);
  }

  MIOPY_INLINE void load(i64) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      const int at = start + i * step;
      items[i] = {item_index(i)};
      Inputs::each([&](auto input) {
        items[i].in[input.index] = load_or<1>(stage[input] + at, has_item(i), padding())[0];
      });
    }
  }

  template <class Visit>
  MIOPY_INLINE void each(Visit visit, bool) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) visit(0, items[i]);
  }

  template <class Result>
  MIOPY_INLINE void store(const Op&, Result result) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      const Results results = result(0, items[i]);
      Outputs::each([&](auto output) {
        const auto y = from_float<typename decltype(output)::Type>(results.of[output.index]);
        if (has_item(i)) stage[output][start + i * step] = y;
      });
    }
  }

  template <class Combine>
  MIOPY_INLINE void combine(float (&x)[1], Combine with) const {
    MIOPY_NO_UNROLL
    for (int mask = 1; mask < members(); mask *= 2) x[0] = with(x[0], shuffle_xor(x[0], mask));
  }
};

// Every tile but the last is whole vectors; the first threads take the last one's remainder.
MIOPY_INLINE void copy_in(Stage& stage, const Tensors& tensors, i64 first, int count) {
  const int vectors = count / VECTOR, last = vectors * VECTOR + threadIdx.x;
  if (vectors) {
    Fragment<VECTOR> held[COPIES];
    const auto start = [&](auto input) { return tensors[input] + first; };
    MIOPY_UNROLL
    for (int i = 0; i < COPIES; ++i) {
      const int vector = i * BLOCK + threadIdx.x, at = vector * VECTOR;
      held[i].load<MIOPY_ALIGNED, MIOPY_ALIGNED>(start, at, vector < vectors);
    }
    MIOPY_UNROLL
    for (int i = 0; i < COPIES; ++i) {
      const int vector = i * BLOCK + threadIdx.x;
      Inputs::each([&](auto input) {
        if (vector < vectors) store<true>(stage[input] + vector * VECTOR, held[i].inputs[input]);
      });
    }
  }
  if (last < count) Inputs::each([&](auto in) { stage[in][last] = tensors[in][first + last]; });
}

MIOPY_INLINE void copy_out(Stage& stage, const Tensors& tensors, i64 first, int count) {
  const int vectors = count / VECTOR, last = vectors * VECTOR + threadIdx.x;
  MIOPY_UNROLL
  for (int i = 0; i < COPIES; ++i) {
    const int vector = i * BLOCK + threadIdx.x, at = vector * VECTOR;
    Outputs::each([&](auto out) {
      if (vector < vectors) store(tensors[out] + first + at, load<VECTOR, true>(stage[out] + at));
    });
  }
  if (last < count) Outputs::each([&](auto out) { tensors[out][first + last] = stage[out][last]; });
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    rowwise_staged(const Tensors tensors, const Op op, const Geometry geometry,
                   const Batching batching) {
  await_stream();
  __shared__ Stage stage;
  Totals totals = {};
  for (i64 number = blockIdx.x; number < geometry.tiles; number += gridDim.x) {
    const i64 first_row = number * batching.tile_rows, first = first_row * geometry.length;
    const int row_count = least<i64>(geometry.count - first_row, batching.tile_rows);
    const int count = row_count * geometry.length;

    // What the rows need besides, such as their targets, sets out with the copy and not after it.
    MIOPY_NO_UNROLL
    for (int row = threadIdx.x; ROWS && row < row_count; row += BLOCK)
      op.prefetch(geometry.kept(first_row + row));
    if (Inputs::size) copy_in(stage, tensors, first, count);
    __syncthreads();
    for (int batch = 0; batch < row_count; batch += BLOCK >> batching.members_log2) {
      const int row = batch + (threadIdx.x >> batching.members_log2);
      Tile tile(stage, geometry, batching, first_row, row, row_count);
      // Lanes that share rows shuffle, so they can only skip as a whole wave.
      const int first_of_wave =
          batch + (threadIdx.x / wave_size * wave_size >> batching.members_log2);
      if (ALONE ? tile.active() : first_of_wave < row_count)
        process(tile, tensors, op, geometry, totals);
    }
    __syncthreads();
    if (writes) copy_out(stage, tensors, first, count);
    if (writes) __syncthreads();
  }
  conclude(tensors, op, geometry, totals);
}
