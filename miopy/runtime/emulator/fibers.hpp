// A stack for each thread of a block, and switching between those and the scheduler's.
#pragma once
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

// These exist only under AddressSanitizer, which must be told of each change of stack.
extern "C" __attribute__((weak)) void __sanitizer_start_switch_fiber(void**, const void*, size_t);
extern "C" __attribute__((weak)) void __sanitizer_finish_switch_fiber(void*, const void**, size_t*);

constexpr size_t stack_bytes = 128 * 1024, stack_fence_bytes = 64 * 1024;

struct Fiber {
  jmp_buf context;
  const void* stack;
  size_t stack_size;
  bool started;
};

static Fiber scheduler;

static void switch_to(Fiber& next, Fiber& self, const ucontext_t* first_entry = nullptr) {
  void* fake_stack = nullptr;
  if (__sanitizer_start_switch_fiber)
    __sanitizer_start_switch_fiber(&fake_stack, next.stack, next.stack_size);
  // Unlike swapcontext, these make no system call.
  if (!_setjmp(self.context)) {
    if (first_entry) setcontext(first_entry);
    _longjmp(next.context, 1);
  }
  if (__sanitizer_finish_switch_fiber) {
    const bool back = &self != &scheduler;
    __sanitizer_finish_switch_fiber(fake_stack, back ? &scheduler.stack : nullptr,
                                    back ? &scheduler.stack_size : nullptr);
  }
}

// Goes on with a fiber until it switches back. False if there is no memory for its stack.
template <void (*BODY)()>
bool enter(Fiber& fiber) {
  if (fiber.started) return switch_to(fiber, scheduler), true;
  if (!fiber.stack) {
    void* fence = mmap(nullptr, stack_fence_bytes + stack_bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (fence == MAP_FAILED) return false;
    mprotect(fence, stack_fence_bytes, PROT_NONE);
    fiber.stack = static_cast<char*>(fence) + stack_fence_bytes;
    fiber.stack_size = stack_bytes;
  }
  static ucontext_t entry;
  getcontext(&entry);
  // Staggered, so that the stacks' tops do not all fall into the same sets of the host's cache.
  const size_t stagger = size_t(fiber.stack) / (stack_fence_bytes + stack_bytes) % 64 * 320;
  entry.uc_stack = {const_cast<void*>(fiber.stack), 0, stack_bytes - stagger % 4096};
  void (*start)() = [] {
    if (__sanitizer_finish_switch_fiber)
      __sanitizer_finish_switch_fiber(nullptr, &scheduler.stack, &scheduler.stack_size);
    for (;;) BODY();
  };
  makecontext(&entry, start, 0);
  fiber.started = true;
  return switch_to(fiber, scheduler, &entry), true;
}
