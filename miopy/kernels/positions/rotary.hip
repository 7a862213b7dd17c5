// Rotary embeddings, with NORMED after an RMSNorm of each head (see norms/rms_norm.hip).
//
// A thread has two vectors of VECTOR elements in a head, which hold each other's partners. It takes
// them in ITEMS heads that share their angles, so that cos and sin are seldom read. With a norm,
// LANES neighbouring threads share a head. Where heads lie across memory, ABREAST neighbouring
// threads take the same places of neighbouring heads instead.
//
// Macros, besides those: BACKWARD and INTERLEAVED; ALL_TURN if every thread's vectors do; WRITES
// unless only the weight's gradient is wanted, and SUMS if that is; BLOCK; the indexer's RANK; and
// the types SOURCE (the input, or the upstream gradient), RESULT, INPUT (for a normed backward),
// COS, SIN and WEIGHT.
#include "early_launch.hip"
#include "miopy/indexer.hip"
#include "miopy/reduce.hip"
#include "miopy/vector.hip"

using namespace miopy;

// The last is no operand's: its offset counts the heads that share their angles.
enum { source_slot, result_slot, input_slot, cos_slot, sin_slot, head_slot, slots };
constexpr int held = 2 * VECTOR;

struct Tensors {
  const SOURCE* source;
  RESULT* result;
  const INPUT* input;
  const COS* cos;
  const SIN* sin;
  const WEIGHT* weight;
  float* parts;  // for each place, every block's part of the weight's gradient
};

struct Geometry {
  i64 length, turned;
  i64 heads, groups, tiles;  // a group is ITEMS of the heads that share their angles
  Divisor<i64> threads;      // of a group
  i64 head_strides[3], steps[head_slot], weight_step;
  Indexer<i64, RANK, slots> indexer;
};

struct Norm {
  float eps, inverse_length, eps_of_row, offset;
};

template <class T>
struct Pair {
  Vector<T, VECTOR> halves[2];
  MIOPY_INLINE float operator[](int i) const { return halves[i / VECTOR][i % VECTOR]; }
};

// Where a thread's two vectors lie in a head.
struct Places {
  i64 at[2];
  bool turns, exists[2];

  MIOPY_INLINE Places(const Geometry& geometry, i64 thread) {
    turns = ALL_TURN || thread * held < geometry.turned;
    // Vectors of neighbours hold their own partners, and may lie apart as halves do.
    const bool apart = turns && (!INTERLEAVED || VECTOR > 1);
    at[0] = thread * (apart ? VECTOR : held);
    at[1] = at[0] + (apart ? geometry.turned / 2 : VECTOR);
    MIOPY_UNROLL
    for (int h = 0; h < 2; ++h) exists[h] = ALL_TURN || at[h] < geometry.length;
  }

  MIOPY_INLINE i64 offset(int h, i64 step) const { return VECTOR > 1 ? at[h] : at[h] * step; }

  // Zeros where there is nothing. `spare` is a head that may be read instead.
  template <class T>
  MIOPY_INLINE Pair<T> read(const T* head, i64 step, bool valid, const T* spare) const {
    return {load_or<VECTOR>(head + offset(0, step), valid && exists[0], 0, spare),
            load_or<VECTOR>(head + offset(1, step), valid && exists[1], 0, spare)};
  }
};

MIOPY_INLINE void rotate(float (&x)[held], const Pair<COS>& cos, const Pair<SIN>& sin) {
  MIOPY_UNROLL
  for (int j = 0; j < VECTOR; ++j) {
    const int a = INTERLEAVED ? 2 * j : j, b = a + (INTERLEAVED ? 1 : VECTOR);
    const float first = x[a], second = x[b];
    x[a] = first * cos[a] + second * (BACKWARD ? sin[b] : -sin[a]);
    x[b] = second * cos[b] + first * (BACKWARD ? -sin[a] : sin[b]);
  }
}

template <class Term>
MIOPY_INLINE float sum_over_head(Term term) {
  float sum = 0;
  MIOPY_UNROLL
  for (int j = 0; j < held; ++j) sum += term(j);
  return group_reduce<LANES, BLOCK>(sum, Sum());
}

MIOPY_INLINE void normalise(float (&x)[held], const Pair<WEIGHT>& weight, const Norm& norm) {
  const float squares = sum_over_head([&](int j) { return x[j] * x[j]; });
  const float scale = fast_inverse_root(squares * norm.inverse_length + norm.eps);
  MIOPY_UNROLL
  for (int j = 0; j < held; ++j) x[j] = x[j] * scale * (weight[j] + norm.offset);
}

// Turns the norm's upstream gradient `g` into its input's, and adds the weight's to `sums`.
MIOPY_INLINE void normalise_back(float (&g)[held], const Pair<INPUT>& x, const Pair<WEIGHT>& weight,
                                 const Norm& norm, bool counts, float (&sums)[held]) {
  const auto weighted = [&](int j) { return g[j] * (weight[j] + norm.offset); };
  const float squares = sum_over_head([&](int j) { return x[j] * x[j]; });
  const float products = sum_over_head([&](int j) { return weighted(j) * x[j]; });
  const float scale = fast_inverse_root(squares * norm.inverse_length + norm.eps);
  const float projection = products / (squares + norm.eps_of_row);
  MIOPY_UNROLL
  for (int j = 0; j < held; ++j) {
    if (SUMS && counts) sums[j] += g[j] * (x[j] * scale);
    g[j] = fmaf(-x[j], projection, weighted(j)) * scale;
  }
}

// Adds up the sums of the block's groups, which makes the block one part.
MIOPY_INLINE void store_part(float* parts, const Geometry& geometry, const float (&sums)[held]) {
  __shared__ float shared[held][BLOCK + 1];
  MIOPY_UNROLL
  for (int j = 0; j < held; ++j) shared[j][threadIdx.x] = sums[j];
  __syncthreads();
  for (int own = threadIdx.x; own < LANES * held; own += BLOCK) {
    const int lane = own / held, j = own % held;
    const Places places(geometry, lane);
    const i64 place = (j < VECTOR ? places.at[0] : places.at[1]) + j % VECTOR;
    float total = 0;
    for (int thread = lane; thread < BLOCK; thread += LANES) total += shared[j][thread];
    if (place < geometry.length) parts[place * gridDim.x + blockIdx.x] = total;
  }
}

extern "C" __global__ void MIOPY_BOUNDS(BLOCK, BLOCKS_A_UNIT)
    rotary(const Tensors tensors, const Geometry geometry, const Norm norm) {
  await_stream();
  float sums[held] = {};
  MIOPY_NO_UNROLL
  for (i64 tile = blockIdx.x; tile < geometry.tiles; tile += gridDim.x) {
    const i64 number = tile * (BLOCK / ABREAST) + threadIdx.x / ABREAST;
    const i64 band = NORMED ? number / LANES : geometry.threads.quotient(number);
    const i64 group = band * ABREAST + threadIdx.x % ABREAST;
    const Places places(geometry,
                        NORMED ? threadIdx.x % LANES : number - band * geometry.threads.size);
    const auto at = geometry.indexer(least(group, geometry.groups - 1));
    const int heads =
        group < geometry.groups ? least<i64>(geometry.heads - at.of[head_slot], ITEMS) : 0;
    const auto read = [&](const auto* tensor, int slot, int item, bool valid) {
      const i64 start = at.of[slot] + (item ? item * geometry.head_strides[slot] : 0);
      return places.read(tensor + start, geometry.steps[slot], valid, tensor);
    };

    Pair<SOURCE> sources[ITEMS];
    Pair<INPUT> inputs[ITEMS];
    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      sources[i] = read(tensors.source, source_slot, i, i < heads);
      if (NORMED && BACKWARD) inputs[i] = read(tensors.input, input_slot, i, i < heads);
    }
    const Pair<COS> cos = read(tensors.cos, cos_slot, 0, places.turns);
    const Pair<SIN> sin = read(tensors.sin, sin_slot, 0, places.turns);
    Pair<WEIGHT> weight;
    if (NORMED) weight = places.read(tensors.weight, geometry.weight_step, true, tensors.weight);

    MIOPY_UNROLL
    for (int i = 0; i < ITEMS; ++i) {
      float x[held];
      MIOPY_UNROLL
      for (int j = 0; j < held; ++j) x[j] = sources[i][j];
      if constexpr (NORMED && !BACKWARD) normalise(x, weight, norm);
      if (places.turns) rotate(x, cos, sin);
      if constexpr (NORMED && BACKWARD) normalise_back(x, inputs[i], weight, norm, i < heads, sums);
      RESULT* head = tensors.result + at.of[result_slot] + i * geometry.head_strides[result_slot];
      MIOPY_UNROLL
      for (int h = 0; h < 2 * WRITES; ++h) {
        float y[VECTOR];
        MIOPY_UNROLL
        for (int j = 0; j < VECTOR; ++j) y[j] = x[h * VECTOR + j];
        if (i < heads && places.exists[h])
          store(head + places.offset(h, geometry.steps[result_slot]), y);
      }
    }
  }
  if constexpr (SUMS) store_part(tensors.parts, geometry, sums);
}
