// What a kernel and the scheduler share.

// All else is hidden, or kernels would share the statics that stand in for shared memory.
#define EMULATOR_EXPORT extern "C" __attribute__((visibility("default")))

struct dim3 {
  unsigned x, y, z;
};

namespace emulator {

struct Launch {
  dim3 thread_index, block_index, block_size, grid_size;
  const char* arguments;
  void* dynamic_shared;
  // The kernel's library fills these in.
  unsigned wave_size;
  void (*kernel)(const char* arguments);
  // The scheduler fills these in.
  void (*barrier)();
  unsigned (*shuffle)(unsigned value, unsigned lane);
  void (*fail)(const char* why);
};

}  // namespace emulator
