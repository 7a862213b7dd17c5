// Batch norm in small: a thread centres one channel of an (N, C) float32 input.
#include "miopy/platform.hip"

using namespace miopy;

extern "C" __global__ void centre(const float* input, float* running, float* output, i32* above,
                                  float* saved, i64 rows, i64 channels, float momentum) {
  const int channel = threadIdx.x;
  float mean = 0;
  for (int row = 0; row < rows; ++row) mean += input[row * channels + channel] / rows;
  above[channel] = 0;
  for (int row = 0; row < rows; ++row) {
    output[row * channels + channel] = input[row * channels + channel] - mean;
    above[channel] += input[row * channels + channel] > 0;
  }
  if (running) running[channel] += momentum * (mean - running[channel]);
  saved[channel] = 1.0f / rows;
}

extern "C" __global__ void centre_backward(const float* saved, const float* upstream,
                                           float* gradient, i64 rows, i64 channels, float) {
  const int channel = threadIdx.x;
  float mean = 0;
  for (int row = 0; row < rows; ++row) mean += upstream[row * channels + channel] * saved[channel];
  for (int row = 0; row < rows; ++row)
    gradient[row * channels + channel] = upstream[row * channels + channel] - mean;
}
