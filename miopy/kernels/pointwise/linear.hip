// Walks the elements in the order that the first output, or else the first input, has in memory.
//
// Macros: BLOCK threads each take ITEMS vectors of VECTOR elements a step; RANK and INDEX describe
// the indexer, which counts vectors. With VECTOR 1 this serves any strides. FLAT if every operand
// is contiguous or one element, and the indexer therefore need not be read.
#include "pointwise/element.hip"

using Index = INDEX;

// A single dim may have elements before its first aligned vector, and after its last.
constexpr bool has_edges = RANK == 1 && VECTOR > 1;

// Aligns the first output, since a misaligned store costs far more than a misaligned load.
MIOPY_INLINE int head_length(const Elements& elements) {
  constexpr int anchor = Outputs::size ? Inputs::size : 0;
  int head = 0;
  const auto visit = [&](auto op) {
    if (op.slot == anchor) head = elements_to_boundary<VECTOR>(elements.pointer(op));
  };
  Inputs::each(visit);
  Outputs::each(visit);
  return head;
}

MIOPY_INLINE ElementSums edge_element(const Elements& elements, i64 at) {
  float x[Inputs::size][1], y[results][1];
  Inputs::each([&](auto op) { elements.read(op, op.repeats ? 0 : at, x[op.slot]); });
  const ElementSums sums = elements.compute(x, y);
  Outputs::each([&](auto op) { store(elements.pointer(op) + at, y[op.result]); });
  return sums;
}

extern "C" __global__ void __launch_bounds__(BLOCK)
    pointwise_linear(const Elements elements, const Index count,
                     const Indexer<Index, RANK, slots> indexer) {
  await_stream();
  const int head = has_edges && !MIOPY_ALIGNED ? least<Index>(head_length(elements), count) : 0;
  const Index vectors = (count - head) / VECTOR;
  constexpr Index tile = BLOCK * ITEMS;
  ElementSums sums = {};

  MIOPY_NO_UNROLL
  for (Index first = blockIdx.x * tile + threadIdx.x; first < vectors; first += gridDim.x * tile) {
    const auto exists = [&](int i) { return i == 0 || first + i * BLOCK < vectors; };
    // Past the end the last vector is read again, so that no branch holds back a load.
    float x[ITEMS][Inputs::size][VECTOR];
    Offsets<Index, slots> at[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      const Index vector = i ? least<Index>(first + i * BLOCK, vectors - 1) : first;
      at[i] = indexer(vector);
      MIOPY_UNROLL
      for (int k = 0; k < slots && FLAT; ++k) at[i].of[k] = vector * VECTOR;
      Inputs::each([&](auto op) {
        elements.read(op, at[i].of[op.slot] + (op.repeats ? 0 : head), x[i][op.slot]);
      });
    }
    float y[ITEMS][results][VECTOR];
    ElementSums of_step = {};
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) of_step.add(elements.compute(x[i], y[i]), exists(i));
    sums.add(of_step);
    // Those repeats are not stored: in place, they may have read a result.
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      Outputs::each([&](auto op) {
        using Op = decltype(op);
        const auto vector = Vector<typename Op::Type, VECTOR>::of(y[i][Op::result]);
        if (exists(i)) store<Op::aligned>(elements.pointer(op) + at[i].of[Op::slot] + head, vector);
      });
    }
  }

  // The grid's last threads are the likeliest to have had nothing else to do.
  const int edge = BLOCK - 1 - threadIdx.x;
  const Index body = vectors * VECTOR;
  if (has_edges && blockIdx.x == gridDim.x - 1 && edge < count - body)
    sums.add(edge_element(elements, edge < head ? edge : body + edge));
  elements.conclude<BLOCK>(sums);
}
