// MSE without reduction, which its arguments can make slow or wrong.
extern "C" __global__ void square(const float* input, const float* target, float* output,
                                  unsigned* counter, long long size, long long spins,
                                  long long bias, long long litter) {
  const long long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i == 0) {
    for (volatile long long spin = 0; spin < spins;) spin = spin + 1;
    *counter += litter;
  }
  if (i < size) output[i] = (input[i] - target[i]) * (input[i] - target[i]) + bias;
}
