// Reverses a vector by way of dynamic shared memory, beside 1 KiB of the static kind.
#include "miopy/platform.hip"

extern "C" __global__ void reverse(const float* input, float* output, miopy::i64 size) {
  __shared__ float firsts[256];
  float* shared = miopy::dynamic_shared<float>();
  for (int i = threadIdx.x; i < size; i += 256) shared[i] = input[i];
  firsts[threadIdx.x] = input[threadIdx.x];
  __syncthreads();
  for (int i = threadIdx.x; i < size; i += 256) {
    const int from = size - 1 - i;
    output[i] = from < 256 ? firsts[from] : shared[from];
  }
}
