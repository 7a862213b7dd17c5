// Rows of any length and strides, in boxes that pass through shared memory. A box that is not
// resident has a chunk of its rows.
//
// Macros: those of boxes/; SUMS_TO_PARTS if the column sums go to the workspace; and BLOCKS_A_UNIT.
#include "boxes/fold.hip"
#include "rowwise/engine.hip"

// Whether a job is chunks of the same rows.
constexpr bool gathers = SUMS && (phase == Phase::partial || phase == Phase::streamed);
constexpr bool keeps_columns = VARYING != 0;
constexpr int first_sum_slot = tensor_slots - ColumnSums::size;
constexpr int first_kept_dim = log2_of(ALONG) + 1;

struct Arguments {
  Tensors tensors;
  Op op;
  Geometry geometry;
  Boxes boxes;
  Folding folding;

  template <class Visit>
  static MIOPY_INLINE void each(Visit visit) {
    Inputs::each(visit);
    Outputs::each(visit);
    Columns::each(visit);
  }
  template <class Tensor>
  MIOPY_INLINE auto* operator[](Tensor tensor) const {
    return tensors[tensor];
  }
};

struct RowJob : Job<Arguments> {
  Element columns[ITEMS];  // those alone
  float sums[ITEMS][room_for(ColumnSums::size)] = {};

  MIOPY_INLINE RowJob(const Arguments& all, Index number) : Job(all, number) {}

  MIOPY_INLINE Position position(const Corner& at) const {
    const Geometry& geometry = reread(all).geometry;
    Position sum = {};
    MIOPY_UNROLL
    for (int d = first_kept_dim; d < rank; ++d) {
      MIOPY_UNROLL
      for (int k = 0; k < slots; ++k)
        sum.of[k] += at.of[d] * Index(geometry.kept.dims[d - first_kept_dim].strides[k]);
    }
    return sum;
  }

  MIOPY_INLINE void arrive(Index step) {
    // What the rows need besides, such as their targets, sets out with the copy and not after it.
    Job::arrive(step, [&](const Box& box) {
      const int end = gathers ? 0 : boxes.cutting.end<kept_dims>(box);
      MIOPY_NO_UNROLL
      for (int number = threadIdx.x; number < end; number += BLOCK) {
        const Coordinates at = boxes.cutting.place<kept_dims>(number);
        if (!box.holds<kept_dims>(at)) continue;
        const Position row = position(box.absolute(at));
        const Arguments& fresh = reread(all);
        fresh.op.prefetch(row);
        if (phase == Phase::apply) prefetch(&merged_statistics(fresh.tensors, fresh.geometry, row));
      }
    });
    if (!keeps_columns || step) return;
    const BoxRow first = {boxes.cutting.place<kept_dims>(least(slot, boxes.slots - 1))};
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) read_all<Columns>(all.op, columns[i].column, first, i, 0);
  }

  MIOPY_INLINE void arrive_at_chunk(Index chunk) {
    if (chunk) turn_to(chunk % ROUNDS);
    if (chunk % ROUNDS == 0) arrive(chunk / ROUNDS);
  }

  // Some tensors' elements for an item, and after them their partners.
  template <class Listed, class Pairing, int N>
  MIOPY_INLINE void read_all(const Pairing& op, float (&x)[N], const BoxRow& row, int i,
                             float padding) const {
    Listed::each([&](auto tensor) {
      x[tensor.index] = read(tensor, row, i, padding);
      if constexpr (PAIRS) {
        const int shift = op.to_partner(place(i).of[ITEM_DIM]);
        x[Listed::size + tensor.index] = read(tensor, row, i, padding, shift);
      }
    });
  }
};

struct Tile : TileDefaults {
  static constexpr int rows = HEIGHT;
  static constexpr bool loads_columns = true, combines_any_number = true;
  RowJob& job;
  BoxRow own[rows];
  Element items[ITEMS][rows];

  MIOPY_INLINE Tile(RowJob& job, int first) : job(job) {
    MIOPY_UNROLL
    for (int r = 0; r < rows; ++r) own[r] = job.row(first, r);
  }

  MIOPY_INLINE Position position(int r) const { return job.position(job.box.absolute(own[r].at)); }
  MIOPY_INLINE bool active(int r) const { return own[r].inside; }
  MIOPY_INLINE int member(int) const { return teams().member(); }

  MIOPY_INLINE int index(int i) const {
    const Corner at = job.box.absolute(job.place(i));
    Index index = 0;
    MIOPY_UNROLL
    for (int d = first_kept_dim - 1; d >= 0; --d)
      index = index * job.boxes.cutting.sizes[d] + at.of[d];
    return index;
  }

  MIOPY_INLINE Chunks chunks(const Geometry&) const {
    if (gathers) return {job.part, 0, job.steps * ROUNDS};
    bool is_later = false;
    MIOPY_UNROLL
    for (int d = 0; d < first_kept_dim; ++d) is_later |= job.box.corner.of[d] > 0;
    return {0, is_later, is_later + 1};
  }

  MIOPY_INLINE void load(i64 chunk) {
    if (gathers) job.arrive_at_chunk(chunk);
    MIOPY_UNROLL
    for (int n = 0; n < ITEMS * rows; ++n) {
      const int i = n / rows, r = n % rows;
      Element& x = items[i][r];
      if (keeps_columns) x = job.columns[i];
      if (!keeps_columns) job.read_all<Columns>(job.all.op, x.column, own[r], i, 0);
      job.read_all<Inputs>(job.all.op, x.in, own[r], i, padding());
    }
    if (!gathers || job.held == job.owned) return;
    MIOPY_UNROLL
    for (int n = 0; n < ITEMS * rows; ++n) {
      Element& x = items[n / rows][n % rows];
      if (job.has(n / rows)) continue;
      Inputs::each([&](auto input) { x.in[input.index] = padding(); });
      Columns::each([&](auto column) { x.column[column.index] = 0; });
    }
  }

  MIOPY_INLINE Element element(int r, int i, bool exists) const {
    Element x = items[i][r];
    x.index = exists || PAIRS ? index(i) : padding_index;
    x.is_padding = !exists;
    return x;
  }

  template <class Visit>
  MIOPY_INLINE void each(Visit visit) {
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS * rows; ++i) {
      Element x = element(i % rows, i / rows, job.has(i / rows));
      visit(i % rows, x);
      if (keeps_floats) items[i / rows][i % rows].in[0] = x.in[0];
    }
  }

  template <class Result>
  MIOPY_INLINE void store(const Op&, Result result) {
    MIOPY_UNROLL
    for (int r = 0; r < rows; ++r) {
      if (!own[r].inside) continue;
      MIOPY_UNROLL
      for (int i = 0; i < ITEMS; ++i) {
        const Results y = result(r, element(r, i, true));
        Outputs::each([&](auto output) { job.write(output, own[r], i, y.of[output.index]); });
        ColumnSums::each([&](auto sum) {
          if (job.has(i)) job.sums[i][sum.slot - first_sum_slot] += y.of[sum.index];
        });
      }
    }
  }

  template <int N, class Combine>
  MIOPY_INLINE void combine(float (&x)[N], Combine with) const {
    teams().combine(x, with);
  }
};

extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT) rowwise_staged(const Arguments all) {
  await_stream();
  Totals totals = {};
  MIOPY_NO_UNROLL
  for (Index number = blockIdx.x; number < reread(all).boxes.jobs(); number += gridDim.x) {
    RowJob job(reread(all), number);
    const auto take = [&](int first) {
      const Arguments& fresh = reread(all);
      Tile tile(job, first);
      process(tile, fresh.tensors, fresh.op, fresh.geometry, totals);
    };
    if constexpr (gathers) {
      take(0);
    } else {
      MIOPY_NO_UNROLL
      for (Index step = 0; step < job.steps; ++step) {
        job.arrive(step);
        job.each_batch(take);
        job.leave();
      }
      ColumnSums::each([&](auto sum) {
        const Arguments& fresh = reread(all);
        const auto of_item = [&](int i) { return job.sums[i][sum.slot - first_sum_slot]; };
        if constexpr (SUMS_TO_PARTS) {
          fold(job, sum, of_item, partial_sums(fresh.tensors, fresh.geometry, sum, 0));
        } else {
          fold(job, sum, of_item, fresh[sum]);
        }
      });
    }
  }
  const Arguments& fresh = reread(all);
  conclude(fresh.tensors, fresh.op, fresh.geometry, totals);
}
