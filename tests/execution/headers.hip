// Every name that docs/writing-a-solver.md promises to plugins.
#include "miopy/math.hip"
#include "miopy/platform.hip"
#include "miopy/pointwise.hip"
#include "miopy/reduce.hip"
#include "miopy/vector.hip"

using namespace miopy;

static_assert(sizeof(i8) + sizeof(u8) + sizeof(i32) + sizeof(u32) == 10);
static_assert(sizeof(i64) + sizeof(u64) + sizeof(f16) + sizeof(bf16) + sizeof(f32) == 24);
static_assert(wave_size == 32 || wave_size == 64);

MIOPY_INLINE Derivatives<2> pair(float x) { return {rectify(x), sign(x)}; }

extern "C" __global__ void __launch_bounds__(128)
    uses_every_promise(const f16* in, bf16* out, float* partials, u32* counter) {
  const Vector<f16, 8> wide = load<8>(in), loose = load<8, false>(in + 1);
  float x[2] = {to_float(*in) + infinity(), MIOPY_ALIGNED ? not_a_number() : pair(wide[0]).by[1]};
  MIOPY_UNROLL
  for (int i = 0; i < 8; ++i) x[0] += wide[i] * shuffle_xor(loose[i], 1);
  x[1] = group_reduce<16, 128>(x[1], Max()) + group_reduce<128>(x[0], Sum());
  store(out, x);
  x[0] += *dynamic_shared<float>();
  store<false>(out + 3, x);
  if (grid_sum<128>(x, partials, counter)) *out = from_float<bf16>(x[0]);
}
