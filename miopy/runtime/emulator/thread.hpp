// What a kernel and the scheduler share.
#pragma once

// All else is hidden, or kernels would share the statics that stand in for shared memory.
#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};

namespace emulator {

// What a lane has after a shuffle.
struct Shuffled {
  unsigned long long value;   // all ones, which is NaN, from a lane that took no part
  unsigned long long ballot;  // the lanes whose value was not zero
};

struct Launch {
  dim3 thread_index, block_index, block_size, grid_size;
  unsigned lane;
  // The kernel's library fills these in.
  unsigned wave_size;
  void (*kernel)(const char* arguments);
  // The scheduler fills these in.
  void (*barrier)();
  // Each `width` lanes must come from one `line`, unless they have returned. With a width of 0
  // the whole wave must come, and `source` must be in it.
  Shuffled (*shuffle)(unsigned long long value, unsigned source, unsigned width, int line);
  int (*print)(const char* format, ...);
  void (*fail)(const char* why);
};

}  // namespace emulator
