// The core of HIP's language for a host compiler; kernels/language has the rest. It stands before
// each kernel, and includes no system header, since those would triple the time of a compile.
#include "thread.hpp"

#define __global__
#define __device__
#define __host__
#define __forceinline__ inline
#define __launch_bounds__(...)
// One block runs at a time. The alignment marks a variable as shared, and leaves a gap to fence.
#define __shared__ static __attribute__((aligned(EMULATOR_SPACING)))

extern "C" __attribute__((visibility("hidden"))) char emulator_dynamic_shared[];

namespace emulator {

static Launch* launch __attribute__((section(".data")));  // out of those gaps

template <class T>
T take(const char* arguments, unsigned long& offset) {
  offset = (offset + alignof(T) - 1) / alignof(T) * alignof(T) + sizeof(T);
  T value;
  __builtin_memcpy(&value, arguments + offset - sizeof(T), sizeof(T));
  return value;
}

template <class... Parameters>
void call(void (*kernel)(Parameters...), const char* arguments) {
  struct InOrder {  // only braces evaluate arguments from left to right
    InOrder(void (*kernel)(Parameters...), Parameters... values) { kernel(values...); }
  };
  [[maybe_unused]] unsigned long offset = 0;
  InOrder{kernel, take<Parameters>(arguments, offset)...};
}

}  // namespace emulator

#define threadIdx (emulator::launch->thread_index)
#define blockIdx (emulator::launch->block_index)
#define blockDim (emulator::launch->block_size)
#define gridDim (emulator::launch->grid_size)

inline void __syncthreads() { emulator::launch->barrier(); }
inline void __threadfence() {}

inline unsigned atomicAdd(unsigned* address, unsigned value) { return (*address += value) - value; }
inline int atomicAdd(int* address, int value) { return (*address += value) - value; }

extern "C" {
float acosf(float), asinf(float), atanf(float), atanhf(float), ceilf(float), cosf(float);
float coshf(float), erff(float), erfcf(float), exp2f(float), expf(float), expm1f(float);
float fabsf(float), floorf(float), lgammaf(float), log10f(float), log1pf(float), log2f(float);
float logf(float), rintf(float), roundf(float), sinf(float), sinhf(float), sqrtf(float);
float tanf(float), tanhf(float), truncf(float);
float atan2f(float, float), copysignf(float, float), fmodf(float, float), hypotf(float, float);
float powf(float, float), fmaf(float, float, float);
}
inline float fmaxf(float a, float b) { return a > b || b != b ? a : b; }
inline float fminf(float a, float b) { return a < b || b != b ? a : b; }
inline float rsqrtf(float x) { return 1.0f / sqrtf(x); }

// Follows the kernel, and gives the driver a way in. After the name come the size and alignment of
// dynamic shared memory. As a common symbol it is linked last, so its unused part fences the rest.
#define EMULATOR_ENTRY(name, ...)                                                          \
  asm(".comm emulator_dynamic_shared, " #__VA_ARGS__ "\n.hidden emulator_dynamic_shared"); \
  EMULATOR_EXPORT void emulator_bind(emulator::Launch* launch) {                           \
    emulator::launch = launch;                                                             \
    launch->wave_size = MIOPY_WAVE_SIZE;                                                   \
    launch->kernel = [](const char* arguments) { emulator::call(name, arguments); };       \
  }
