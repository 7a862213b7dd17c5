// Runs a grid, one block at a time, with a fiber for each thread.
//
// A wave runs as far as it can, up to the block's next barrier, before another starts. A missing
// barrier therefore shows, in one order of the threads or another. In the reversed and shuffled
// orders each block also starts with NaN in its shared memory, not the last block's values.

#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <dlfcn.h>
#include <link.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "thread.hpp"

// These exist only under AddressSanitizer, which must be told of each change of stack.
extern "C" __attribute__((weak)) void __sanitizer_start_switch_fiber(void**, const void*, size_t);
extern "C" __attribute__((weak)) void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);

namespace {

constexpr unsigned max_threads = 1024;
constexpr size_t stack_bytes = 128 * 1024;

enum State { ready, at_shuffle, at_barrier, finished };
enum Order { forward, reversed, shuffled };

struct Fiber {
  jmp_buf resume;
  const void* stack;
  size_t stack_size;
  State state;
  unsigned offered, source_lane, received;
};

Fiber fibers[max_threads], scheduler;
Fiber* running;
emulator::Launch* launch;
const char* failure;
unsigned long long seed;

void switch_to(Fiber& next, Fiber& self, const ucontext_t* first_entry = nullptr) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_size);
  // Unlike swapcontext, these make no system call.
  if (!_setjmp(self.resume)) {
    if (first_entry) setcontext(first_entry);
    _longjmp(next.resume, 1);
  }
  if (__sanitizer_finish_switch_fiber) {
    const bool back = &self != &scheduler;
    __sanitizer_finish_switch_fiber(fake_stack, back ? &scheduler.stack : nullptr,
                                    back ? &scheduler.stack_size : nullptr);
  }
}

void pause(State state) {
  running->state = state;
  switch_to(scheduler, *running);
}

void fiber_main() {
  if (__sanitizer_finish_switch_fiber)
    __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
  for (;;) {
    launch->kernel(launch->arguments);
    pause(finished);
  }
}

bool started[max_threads];

void resume(unsigned thread) {
  const dim3 size = launch->block_size;
  launch->thread_index = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  Fiber& fiber = *(running = &fibers[thread]);
  if (started[thread]) return switch_to(fiber, scheduler);
  if (!fiber.stack) {
    void* stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) {
      failure = "no memory for a thread's stack";
      return;
    }
    mprotect(stack, 4096, PROT_NONE);
    fiber.stack = stack;
    fiber.stack_size = stack_bytes;
  }
  static ucontext_t entry;
  getcontext(&entry);
  entry.uc_stack = {const_cast<void*>(fiber.stack), 0, stack_bytes};
  makecontext(&entry, fiber_main, 0);
  started[thread] = true;
  switch_to(fiber, scheduler, &entry);
}

// A permutation of 0 .. count - 1.
struct Sequence {
  unsigned long long count, start = 0, step = 1;

  Sequence(unsigned long long count, Order order) : count(count) {
    if (order == reversed) start = step = count - 1;
    if (order != shuffled) return;
    seed = seed * 6364136223846793005ull + 1442695040888963407ull;
    start = (seed >> 40) % count;
    for (step = (seed >> 16) % count + 1; gcd(step, count) != 1;) ++step;
  }
  unsigned long long operator[](unsigned long long i) const {
    return (start + static_cast<unsigned __int128>(i) * step) % count;
  }
  static unsigned long long gcd(unsigned long long a, unsigned long long b) {
    return b ? gcd(b, a % b) : a;
  }
};

// Runs one wave until each of its lanes is at a barrier or has finished.
void run_wave(unsigned first, unsigned lanes, Order order) {
  for (Fiber* wave = fibers + first;;) {
    const Sequence sequence(lanes, order);
    unsigned shuffling = 0;
    for (unsigned i = 0; i < lanes && !failure; ++i) {
      const unsigned lane = order == forward ? i : sequence[i];
      if (wave[lane].state == ready) resume(first + lane);
      shuffling += wave[lane].state == at_shuffle;
    }
    if (failure || !shuffling) return;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      const unsigned source = wave[lane].source_lane;
      if (shuffling < lanes) failure = "only some lanes of a wave reached a shuffle";
      if (!failure && source >= lanes) failure = "a shuffle read from outside its wave";
      if (failure) return;
      wave[lane].received = wave[source].offered;
      wave[lane].state = ready;
    }
  }
}

void run_block(unsigned threads, Order order) {
  const unsigned width = launch->wave_size, waves = (threads + width - 1) / width;
  for (unsigned waiting = threads; waiting && !failure;) {
    for (unsigned thread = 0; thread < threads; ++thread) fibers[thread].state = ready;
    const Sequence sequence(waves, order);
    for (unsigned i = 0; i < waves; ++i) {
      const unsigned first = sequence[i] * width;
      run_wave(first, threads - first < width ? threads - first : width, order);
    }
    waiting = 0;
    for (unsigned thread = 0; thread < threads; ++thread)
      waiting += fibers[thread].state == at_barrier;
    if (!failure && waiting && waiting < threads)
      failure = "only some threads of a block reached a barrier";
  }
}

// The zeroed statics of a kernel's library, which stand in for shared memory.
struct Statics {
  char* start = nullptr;
  size_t bytes = 0;

  explicit Statics(const void* function) {
    Dl_info library;
    if (!function || !dladdr(function, &library)) return;
    char* base = static_cast<char*>(library.dli_fbase);
    const auto* header = reinterpret_cast<const ElfW(Ehdr)*>(base);
    const auto* segment = reinterpret_cast<const ElfW(Phdr)*>(base + header->e_phoff);
    for (const auto* end = segment + header->e_phnum; segment < end; ++segment) {
      if (segment->p_type != PT_LOAD) continue;
      start = base + segment->p_vaddr + segment->p_filesz;
      bytes = segment->p_memsz - segment->p_filesz;
    }
  }
};

}  // namespace

// Returns null, or what went wrong. One launch runs at a time.
EMULATOR_EXPORT const char* emulator_run(void (*bind)(emulator::Launch*), const char* arguments,
                                         unsigned x, unsigned y, unsigned z, unsigned threads,
                                         unsigned shared_bytes, int order) {
  static emulator::Launch current;
  current = {{}, {}, {threads, 1, 1}, {x, y, z}, arguments, malloc(shared_bytes)};
  current.barrier = [] { pause(at_barrier); };
  current.shuffle = [](unsigned value, unsigned lane) {
    running->offered = value;
    running->source_lane = lane;
    pause(at_shuffle);
    return running->received;
  };
  current.fail = [](const char* why) {
    failure = why;
    pause(finished);
  };
  launch = &current;
  // AddressSanitizer keeps records of its own among the statics.
  const bool poisons = order != forward && !__sanitizer_start_switch_fiber;
  const Statics shared(poisons ? reinterpret_cast<const void*>(bind) : nullptr);
  failure = nullptr;
  seed = 1;
  const Sequence blocks(1ull * x * y * z, Order(order));
  for (unsigned long long i = 0; i < blocks.count && !failure; ++i) {
    const unsigned long long block = blocks[i];
    current.block_index = {unsigned(block % x), unsigned(block / x % y), unsigned(block / x / y)};
    if (shared.bytes) memset(shared.start, 0xff, shared.bytes);
    if (shared_bytes) memset(current.dynamic_shared, 0xff, shared_bytes);
    bind(launch);
    run_block(threads, Order(order));
  }
  free(current.dynamic_shared);
  if (failure)  // some fibers are stuck inside the kernel: start them all afresh
    for (bool& flag : started) flag = false;
  return failure;
}
