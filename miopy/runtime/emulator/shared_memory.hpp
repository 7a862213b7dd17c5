// Fences around each shared variable: whole pages that fault, and before those a pattern.
#pragma once
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" __attribute__((weak)) void __asan_poison_memory_region(const volatile void*, size_t);
extern "C" __attribute__((weak)) void __asan_unpoison_memory_region(const volatile void*, size_t);

static const size_t page_bytes = sysconf(_SC_PAGESIZE);

// Unlike mprotect, this also gives the memory back.
static void forbid(char* start, size_t bytes) {
  constexpr int anew = MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  if (bytes) mmap(start, bytes, PROT_NONE, anew, -1, 0);
}

struct Variable {
  char* start;
  size_t bytes;
  size_t room;  // up to the next thing in memory
  size_t lead;  // free before it, in whole pages

  // From its end to the next page.
  size_t slack() const {
    const size_t to_page = -size_t(start + bytes) % page_bytes;
    return to_page < room - bytes ? to_page : room - bytes;
  }

  void fence() const {
    char* const end = start + bytes + slack();
    forbid(start - lead, lead);
    forbid(end, (start + room - end) / page_bytes * page_bytes);
    mprotect(start, end - start, PROT_READ | PROT_WRITE);
    if (__asan_unpoison_memory_region) __asan_unpoison_memory_region(start, end - start);
    memset(start, 0xff, end - start);
    if (__asan_poison_memory_region) __asan_poison_memory_region(start + bytes, slack());
  }

  // The first byte of the pattern that was written over, or null.
  const char* overrun() const {
    const char* const first = start + bytes;
    const size_t count = __asan_poison_memory_region ? 0 : slack();  // which saw the write itself
    if (!count || (*first == '\xff' && !memcmp(first, first + 1, count - 1))) return nullptr;
    for (const char* byte = first;; ++byte)
      if (*byte != '\xff') return byte;
  }
};
