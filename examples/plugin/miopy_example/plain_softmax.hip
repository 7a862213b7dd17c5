#include <hip/hip_runtime.h>

// Combines a value over the block, and gives every thread the result.
template <class Combine>
__device__ float block_reduce(float x, Combine combine) {
  static __shared__ float of_wave[BLOCK / warpSize];
  for (int step = warpSize / 2; step > 0; step /= 2) x = combine(x, __shfl_down(x, step));
  __syncthreads();  // the last reduction has been read
  if (threadIdx.x % warpSize == 0) of_wave[threadIdx.x / warpSize] = x;
  __syncthreads();
  x = of_wave[0];
  for (int wave = 1; wave < BLOCK / warpSize; ++wave) x = combine(x, of_wave[wave]);
  return x;
}

// One block reads a row into shared memory, once, and writes its softmax.
extern "C" __global__ void __launch_bounds__(BLOCK)
    plain_softmax(const float* input, float* output, int length) {
  extern __shared__ float4 quads[];
  float* row = reinterpret_cast<float*>(quads);
  input += size_t(blockIdx.x) * length;
  output += size_t(blockIdx.x) * length;

  const int whole = reinterpret_cast<uintptr_t>(input) % sizeof(float4) ? 0 : length / 4;
  for (int i = threadIdx.x; i < whole; i += BLOCK)
    quads[i] = reinterpret_cast<const float4*>(input)[i];
  for (int i = 4 * whole + threadIdx.x; i < length; i += BLOCK) row[i] = input[i];
  __syncthreads();

  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < length; i += BLOCK) top = max(top, row[i]);
  top = block_reduce(top, [](float a, float b) { return max(a, b); });
  for (int i = threadIdx.x; i < length; i += BLOCK) sum += row[i] = __expf(row[i] - top);
  sum = block_reduce(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < length; i += BLOCK) output[i] = __fdividef(row[i], sum);
}
