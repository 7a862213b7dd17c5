// Rows that run across memory, so that neighbouring rows lie side by side. A thread holds ITEMS
// elements of each of VECTOR rows. A block is `lanes` threads wide, and the threads below one
// another share their rows. With VECTOR 1 this serves any strides.
//
// Macros, besides those: ALONE if no thread shares its rows; MIN_ITEMS, how many items every thread
// has; and LOOKS_AHEAD to prefetch, where a unit's blocks hold too little to keep the memory busy.
#include "rowwise/engine.hip"

constexpr int block_log2 = log2_of(BLOCK);
// A load that is one instruction may stand behind a branch. One in pieces would wait there.
constexpr bool stops_loading = (MIOPY_ALIGNED || VECTOR == 1) && unrolls_past_break;

struct Tile : TileDefaults {
  static constexpr int rows = VECTOR;
  static constexpr bool finds_max = compares_pairs<VECTOR>;
  const Tensors& tensors;
  const Geometry& geometry;
  Position at;
  Position step;  // from one of this thread's rows to the next
  int lanes_log2;
  i64 later;  // the group that this thread's successor will have
  bool inside;
  i64 first;  // the index of this thread's first item
  int held;   // how many of its items exist
  Fragment<VECTOR> items[ITEMS];

  MIOPY_INLINE Tile(const Tensors& tensors, const Geometry& geometry, const Position& step,
                    int lanes_log2, i64 number, int ahead)
      : tensors(tensors),
        geometry(geometry),
        step(step),
        lanes_log2(ALONE ? block_log2 : lanes_log2) {
    const i64 group = number * lanes() + lane();
    later = group + ahead * lanes();
    inside = group < geometry.count;
    at = geometry.kept(least(group, geometry.count - 1));
  }

  MIOPY_INLINE Position position(int r) const {
    Position row = at;
    MIOPY_UNROLL
    for (int k = 0; k < slots; ++k) row.of[k] += r * step.of[k];
    return row;
  }
  MIOPY_INLINE bool active(int) const { return inside; }
  MIOPY_INLINE int lanes() const { return 1 << lanes_log2; }
  MIOPY_INLINE int lane() const { return threadIdx.x & (lanes() - 1); }
  MIOPY_INLINE int member(int = 0) const { return ALONE ? 0 : threadIdx.x >> lanes_log2; }
  MIOPY_INLINE int members() const { return BLOCK >> lanes_log2; }

  MIOPY_INLINE bool has_item(int i) const { return i < MIN_ITEMS || i < afresh(held); }
  MIOPY_INLINE u32 item_index(int i) const { return first + i * members(); }

  // Where this thread's i-th item is in a tensor. `item` is where the one before it was.
  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* next(Tensor tensor, void*& item, int i) const {
    auto* row = tensors[tensor] + at.of[tensor.slot];
    if (ALONG_RANK > 1) return row + geometry.along(first + i * members()).of[tensor.slot];
    const i64 stride = geometry.along.dims[0].strides[tensor.slot];
    item = i ? advance(static_cast<decltype(row)>(item), members() * stride) : row + first * stride;
    return static_cast<decltype(row)>(item);
  }

  MIOPY_INLINE void load(i64 chunk) {
    first = chunk * (members() * ITEMS) + member();
    const int left = least<i64>(geometry.length - first, members() * ITEMS);
    held = (left + members() - 1) >> (block_log2 - lanes_log2);
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      Inputs::each([&](auto input) {
        items[i].inputs[input] = Vector<typename decltype(input)::Type, VECTOR>::filled(padding());
      });
    }
    void* cursors[tensor_slots];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      if (stops_loading && !has_item(i)) break;
      Inputs::each([&](auto input) {
        items[i].inputs[input] =
            load_or<VECTOR>(next(input, cursors[input.slot], i), stops_loading || has_item(i),
                            padding(), tensors[input] + at.of[input.slot]);
      });
    }
    if (LOOKS_AHEAD) warm();
  }

  // Brings into the cache the rows of the block that will take this one's place. The lanes that
  // share 64 bytes of a line take turns.
  MIOPY_INLINE void warm() const {
    if (later >= geometry.count) return;
    const Position row = geometry.kept(later);
    const int turns = least<int>(lanes(), 64 / (VECTOR * sizeof(FirstInput::Type)));
    MIOPY_NO_UNROLL
    for (int i = lane() & (turns - 1); i < held; i += turns) {
      const auto place = geometry.along(first + i * members());
      Inputs::each([&](auto input) {
        prefetch_far(tensors[input] + row.of[input.slot] + place.of[input.slot]);
      });
    }
  }

  template <int N>
  MIOPY_INLINE void raise(float (&max)[N]) {
    raise_each(max, items);
  }

  template <class Visit>
  MIOPY_INLINE void each(Visit visit) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      items[i].stay_packed(true);
      MIOPY_UNROLL
      for (int r = 0; r < VECTOR; ++r)
        items[i].visit(r, r, items[i].element(r, item_index(i), true), visit);
    }
  }

  template <class Result>
  MIOPY_INLINE void store(const Op& op, Result result) {
    if (!inside) return;
    void* cursors[tensor_slots];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      items[i].stay_packed(false);
      if (!has_item(i)) {
        if (unrolls_past_break) break;
        continue;
      }
      Results y[VECTOR];
      MIOPY_UNROLL
      for (int r = 0; r < VECTOR; ++r) y[r] = result(r, items[i].element(r, item_index(i), false));
      const auto where = [&](auto output) { return next(output, cursors[output.slot], i); };
      store_results<MIOPY_ALIGNED, MIOPY_ALIGNED>(op, y, where);
    }
  }

  // First within each wave. What is left goes through shared memory, one thread a row.
  template <class Combine>
  MIOPY_INLINE void combine(float (&x)[VECTOR], Combine with) const {
    if (ALONE) return;
    MIOPY_NO_UNROLL
    for (int mask = lanes(); mask < wave_size; mask *= 2) {
      MIOPY_UNROLL
      for (int r = 0; r < VECTOR; ++r) x[r] = with(x[r], shuffle_xor(x[r], mask));
    }
    float* shared = exchange_buffer<BLOCK * VECTOR>();
    const int width = lanes() * VECTOR;
    const int parts = least(members(), BLOCK / wave_size);
    const int part = least(member(), int(threadIdx.x / wave_size));
    if (threadIdx.x % wave_size < lanes()) {
      MIOPY_UNROLL
      for (int r = 0; r < VECTOR; ++r) shared[part * width + r * lanes() + lane()] = x[r];
    }
    __syncthreads();
    if (VECTOR <= 2 && parts <= 4) {  // then each thread may as well read them all
      MIOPY_UNROLL
      for (int r = 0; r < VECTOR; ++r) {
        const auto of = [&](int p) { return shared[p * width + r * lanes() + lane()]; };
        x[r] = parts > 1 ? with(of(0), of(1)) : of(0);
        if (parts > 2) x[r] = with(x[r], with(of(2), of(3)));
      }
      return __syncthreads();
    }
    MIOPY_NO_UNROLL
    for (int row = threadIdx.x; row < width; row += BLOCK) {
      float combined = shared[row];
      if (parts > 1) combined = with(combined, shared[width + row]);
      MIOPY_NO_UNROLL
      for (int p = 2; p < parts; p += 2)
        combined = with(combined, with(shared[p * width + row], shared[(p + 1) * width + row]));
      shared[row] = combined;
    }
    __syncthreads();
    MIOPY_UNROLL
    for (int r = 0; r < VECTOR; ++r) x[r] = shared[r * lanes() + lane()];
    __syncthreads();
  }
};

// Left to itself the compiler may take a few registers more than let 1024 threads share a unit.
constexpr bool fits_64_registers = BLOCK == 512 || (keeps_floats && ITEMS * VECTOR <= 32 && !ROWS);
constexpr bool fits_80_registers = phase == Phase::partial && is_light && VECTOR == 8 && ITEMS <= 4;
constexpr int threads_a_unit = fits_64_registers ? 1024 : fits_80_registers ? 768 : 0;

// `ahead` is how many blocks the device holds at once.
extern "C" __global__ void MIOPY_BOUNDS(BLOCK, threads_a_unit / BLOCK)
    rowwise_columns(const Tensors tensors, const Op op, const Geometry geometry,
                    const Position step, const i32 lanes_log2, const i32 ahead) {
  await_stream();
  Totals totals = {};
  for (i64 number = blockIdx.x; number < geometry.tiles; number += gridDim.x) {
    Tile tile(tensors, geometry, step, lanes_log2, number, ahead);
    process(tile, tensors, op, geometry, totals);
  }
  conclude(tensors, op, geometry, totals);
}
