// Rows that are contiguous in memory. LANES neighbouring threads share a row, and each holds ITEMS
// vectors of VECTOR elements of it.
//
// Macros, besides those: RAGGED if a row may begin or end inside a vector; IN_STEP if the tensors'
// rows are then all misaligned alike; LOOKS_AHEAD to prefetch the next row, where so few threads
// fit a unit that a block's barriers would idle the memory; and BLOCKS_A_UNIT.
//
// Column sums need rows that are whole vectors, and one chunk of them a block, so that a thread
// meets the same columns in each.
#include "rowwise/row_columns.hip"

// A ragged row is its whole aligned vectors, plus the elements before and after them, which the
// lanes take singly. A row of a few lanes that is only misaligned is not worth taking apart.
constexpr bool peels = RAGGED || (!MIOPY_ALIGNED && LANES >= VECTOR && !ColumnSums::size);
constexpr int edges = peels ? (2 * VECTOR - 2 + LANES - 1) / LANES : 0;

// The vectors are aligned in the first output, or else the first input, and maybe in the others.
constexpr int anchor_slot = writes ? Inputs::size : 0;
constexpr bool in_step = MIOPY_ALIGNED && IN_STEP;
constexpr bool anchor_aligned = peels || MIOPY_ALIGNED;

struct Tile : TileDefaults {
  static constexpr bool loads_columns = true, finds_max = compares_pairs<VECTOR>;
  ColumnTotals& column_totals;
  const Tensors& tensors;
  const Geometry& geometry;
  const Sharing& sharing;
  i64 row;
  int ahead;
  Position at;
  bool inside;
  int head, edge_count;  // elements before the vectors; those and the ones after
  i64 vectors;
  i64 first;  // the vector that this thread's items start from
  int left;   // how many vectors there are from that one on, at most a chunk's
  Fragment<VECTOR> items[ITEMS];
  Fragment<1> edge_items[edges ? edges : 1];

  MIOPY_INLINE Tile(const Tensors& tensors, const Geometry& geometry, const Sharing& sharing,
                    i64 row, int ahead, ColumnTotals& totals)
      : column_totals(totals),
        tensors(tensors),
        geometry(geometry),
        sharing(sharing),
        row(row),
        ahead(ahead),
        at(geometry.kept(least(row, geometry.count - 1))) {
    inside = row < geometry.count;
    head = 0;
    const auto peel = [&](auto tensor) {
      if (peels && tensor.slot == anchor_slot) head = elements_to_boundary<VECTOR>(start(tensor));
    };
    Inputs::each(peel);
    Outputs::each(peel);
    vectors = u64(geometry.length - head) / VECTOR;
    edge_count = geometry.length - vectors * VECTOR;
  }

  MIOPY_INLINE Position position(int) const { return at; }
  MIOPY_INLINE bool active(int) const { return inside; }
  MIOPY_INLINE int member(int = 0) const { return threadIdx.x % LANES; }
  MIOPY_INLINE int members() const { return LANES; }

  MIOPY_INLINE bool has_item(int i) const { return i * LANES < left; }
  MIOPY_INLINE i64 item_index(int i) const { return head + (first + i * LANES) * VECTOR; }
  // The edges go with the first chunk.
  MIOPY_INLINE bool has_edge(int i) const {
    return first + i * LANES < edge_count && first < LANES;
  }
  MIOPY_INLINE i64 edge_index(int i) const {
    const int edge = member() + i * LANES;
    return edge < head ? edge : vectors * VECTOR + edge;
  }

  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* start(Tensor tensor) const {
    return tensors[tensor] + at.of[tensor.slot];
  }

  MIOPY_INLINE void load(i64 chunk) {
    first = chunk * (LANES * ITEMS) + member();
    left = least<i64>(vectors - first, LANES * ITEMS);
    const auto row = [&](auto input) { return start(input); };
    constexpr bool first_aligned = writes ? in_step : anchor_aligned;
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i)
      items[i].load<first_aligned, in_step>(row, item_index(i), has_item(i));
    MIOPY_UNROLL
    for (int i = 0; i < edges; ++i) edge_items[i].load<true, true>(row, edge_index(i), has_edge(i));
  }

  // Joined blocks all wait at about the same time. Meanwhile the memory brings into the cache what
  // the block needs that will take this one's place.
  MIOPY_INLINE void look_ahead() const {
    if (!joins) return;
    const u32 later = blockIdx.x + ahead, rows_later = later / gridDim.x;
    if (row + rows_later >= geometry.count) return;
    constexpr int chunk = LANES * ITEMS * VECTOR, line = 8 * VECTOR;
    const Position next = geometry.kept(row + rows_later);
    const int first = (later - rows_later * gridDim.x) * chunk;
    const int place = member() * line;
    if (place >= chunk || first + place >= geometry.length) return;
    Inputs::each(
        [&](auto input) { prefetch_far(tensors[input] + next.of[input.slot] + first + place); });
  }

  template <int N>
  MIOPY_INLINE void raise(float (&max)[N]) {
    const auto pairs = greatest<N * VECTOR>(items);
    MIOPY_UNROLL
    for (int j = 0; j < VECTOR; ++j) max[0] = fmaxf(max[0], pairs[j]);
    MIOPY_UNROLL
    for (int i = 0; i < edges; ++i) max[0] = fmaxf(max[0], edge_items[i].element(0, 0, true).in[0]);
  }

  MIOPY_INLINE void warm() const {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      const int vector = i * LANES + member();
      Inputs::each([&](auto input) {
        if (vector < vectors) prefetch_far(start(input) + vector * VECTOR);
      });
    }
  }

  // A fragment's elements. Many rows share their columns, which so come from the cache at each use.
  template <int N>
  MIOPY_INLINE void unpack(Element (&x)[N], Fragment<N>& held, i64 index, bool exists,
                           bool is_summed = false) const {
    held.stay_packed(is_summed);
    const u32 first_index = exists ? index : padding_index;
    MIOPY_UNROLL
    for (int j = 0; j < N; ++j) {
      x[j] = held.element(j, first_index + j, is_summed);
      x[j].is_padding = !exists;
    }
    Columns::each([&](auto column) {
      const auto* p = VARIES ? start(column) : tensors[column];
      load_columns<peels>(x, column, p, geometry, sharing, index, exists);
    });
  }

  template <class Visit>
  MIOPY_INLINE void each(Visit visit) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      Element x[VECTOR];
      unpack(x, items[i], item_index(i), has_item(i), true);
      MIOPY_UNROLL
      for (int j = 0; j < VECTOR; ++j) items[i].visit(j, 0, x[j], visit);
    }
    MIOPY_UNROLL
    for (int i = 0; i < edges; ++i) {
      Element x[1];
      unpack(x, edge_items[i], edge_index(i), has_edge(i), true);
      edge_items[i].visit(0, 0, x[0], visit);
    }
  }

  template <class Result>
  MIOPY_INLINE void store(const Op& op, Result result) {
    if (!inside) return;
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      if (!has_item(i)) continue;
      Element x[VECTOR];
      unpack(x, items[i], item_index(i), true);
      Results y[VECTOR];
      MIOPY_UNROLL
      for (int j = 0; j < VECTOR; ++j) {
        y[j] = result(0, x[j]);
        ColumnSums::each(
            [&](auto sum) { column_totals[i][j].of[sum.index] += y[j].of[sum.index]; });
      }
      const auto where = [&](auto output) { return start(output) + item_index(i); };
      store_results<anchor_aligned, in_step>(op, y, where);
    }
    MIOPY_UNROLL
    for (int i = 0; i < edges; ++i) {
      if (!has_edge(i)) continue;
      Element x[1];
      unpack(x, edge_items[i], edge_index(i), true);
      const Results y[] = {result(0, x[0])};
      store_results<true, true>(op, y, [&](auto output) { return start(output) + edge_index(i); });
    }
  }

  template <class Combine>
  MIOPY_INLINE void combine(float (&x)[1], Combine with) const {
    x[0] = group_reduce<LANES, BLOCK>(x[0], with);
  }
};

// `ahead` is how many blocks the device holds at once.
extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT)
    rowwise_rows(const Tensors tensors, const Op op, const Geometry geometry, const Sharing sharing,
                 const i32 ahead) {
  await_stream();
  // Blocks that join have neighbouring numbers, and so start together.
  Totals totals = {};
  ColumnTotals column_totals = {};
  for (i64 number = joins ? blockIdx.y : blockIdx.x; number < geometry.tiles; number += gridDim.x) {
    const i64 row = sharing.row(number);
    if (LOOKS_AHEAD)
      Tile(tensors, geometry, sharing, sharing.row(number + gridDim.x), 0, column_totals).warm();
    Tile tile(tensors, geometry, sharing, row, ahead, column_totals);
    process(tile, tensors, op, geometry, totals);
    if (joins) break;
  }
  if (finishes) store_part(tensors, geometry, sharing, column_totals);
  conclude(tensors, op, geometry, totals);
}
