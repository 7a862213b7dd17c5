// Runs a grid, one block at a time, with a fiber for each thread.
//
// A wave runs as far as it can, up to the block's next barrier, before another starts. A missing
// barrier therefore shows, in one order of the threads or another. In the reversed and shuffled
// orders each block also starts with NaN in its shared memory, not the last block's values.
#pragma once
#include "fibers.hpp"
// After the fibers, which choose how the system's headers are read.
#include <stdarg.h>
#include <stdio.h>

#include "shared_memory.hpp"
#include "thread.hpp"

enum Order { forward, reversed, shuffled };

// A launch, and what became of it. host_kernel.py has its twin.
struct Job {
  void (*bind)(emulator::Launch*);
  const char* arguments;
  const Variable* shared;
  unsigned shared_count;
  dim3 grid, block;
  Order order;

  char failure[1024];
  const char* address;  // of the access that failed
  dim3 failed_block;
  int failed_thread;  // -1 if no one thread is to blame
};

enum State { ready, at_shuffle, at_barrier, finished };

struct Thread {
  Fiber fiber;
  State state;
  unsigned long long offered;
  unsigned source, width;
  int line;
  emulator::Shuffled received;
};

constexpr unsigned max_threads = 1024, narrowest_wave = 32;

static Thread threads[max_threads], *running;
static Job* job;
static emulator::Launch launch;
static unsigned long long seed;
static volatile bool is_in_kernel;  // and so holds no lock, and may be abandoned

static bool has_failed() { return job->failure[0]; }

static void record_failure(const char* why, const Thread* culprit = nullptr) {
  strncpy(job->failure, why, sizeof job->failure - 1);
  job->failed_block = launch.block_index;
  job->failed_thread = culprit ? culprit - threads : -1;
}

static void wait_for_others(State state) {
  is_in_kernel = false;
  running->state = state;
  switch_to(scheduler, running->fiber);
  is_in_kernel = true;
}

static void fail(const char* why) {
  record_failure(why, running);
  wait_for_others(finished);
}

static emulator::Shuffled shuffle(unsigned long long value, unsigned source, unsigned width,
                                  int line) {
  if (width > launch.wave_size || width & (width - 1))
    fail("a shuffle's width is no power of two up to the wave size");
  running->offered = value, running->source = source, running->width = width, running->line = line;
  wait_for_others(at_shuffle);
  return running->received;
}

static int print(const char* format, ...) {
  is_in_kernel = false;
  va_list values;
  va_start(values, format);
  const int printed = vprintf(format, values);
  va_end(values);
  fflush(stdout);
  is_in_kernel = true;
  return printed;
}

static void run_thread() {
  is_in_kernel = true;
  launch.kernel(job->arguments);
  wait_for_others(finished);
}

static void resume(unsigned thread) {
  const dim3 size = launch.block_size;
  launch.thread_index = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  launch.lane = thread & (launch.wave_size - 1);
  running = &threads[thread];
  if (!enter<run_thread>(running->fiber)) record_failure("no memory for a thread's stack");
}

// A permutation of 0 .. count - 1.
struct Sequence {
  unsigned long long count, start = 0, step = 1;

  explicit Sequence(unsigned long long count) : count(count) {
    if (job->order == reversed) start = step = count - 1;
    if (job->order != shuffled) return;
    seed = seed * 6364136223846793005ull + 1442695040888963407ull;
    start = (seed >> 40) % count;
    for (step = (seed >> 16) % count + 1; gcd(step, count) != 1;) ++step;
  }
  unsigned long long operator[](unsigned long long i) const {
    return job->order == forward ? i : (start + static_cast<unsigned __int128>(i) * step) % count;
  }
  static unsigned long long gcd(unsigned long long a, unsigned long long b) {
    return b ? gcd(b, a % b) : a;
  }
};

// Ends the shuffle of the lanes from `first` up to `end`, if all of them are at that of `leader`.
static bool exchange(Thread* wave, unsigned first, unsigned end, const Thread& leader) {
  unsigned long long present = 0, ballot = 0;
  for (unsigned lane = first; lane < end; ++lane) {
    const Thread& each = wave[lane];
    if (each.state == finished && leader.width) continue;
    if (each.state != at_shuffle || each.width != leader.width || each.line != leader.line)
      return false;
    present |= 1ull << lane;
    ballot |= (each.offered != 0) * 1ull << lane;
  }
  for (unsigned lane = first; lane < end; ++lane) {
    Thread& each = wave[lane];
    if (each.state == finished) continue;
    const bool is_there = each.source < end && present >> each.source & 1;
    if (!is_there && !leader.width) record_failure("a shuffle read from outside its wave", &each);
    each.received = {is_there ? wave[each.source].offered : ~0ull, ballot};
    each.state = ready;
  }
  return true;
}

// Runs one wave until each of its lanes is at a barrier or has finished.
static void run_wave(unsigned first, unsigned lanes) {
  for (Thread* wave = threads + first;;) {
    const Sequence sequence(lanes);
    unsigned long long shuffling = 0;
    for (unsigned i = 0; i < lanes && !has_failed(); ++i) {
      const unsigned lane = sequence[i];
      if (wave[lane].state == ready) resume(first + lane);
      shuffling |= (wave[lane].state == at_shuffle) * 1ull << lane;
    }
    if (has_failed() || !shuffling) return;
    // Half of a wave of 64 may shuffle without the other, as it would where it is a whole wave.
    const bool is_one_half = !unsigned(shuffling) || !(shuffling >> narrowest_wave);
    bool has_moved = false;
    for (unsigned lane = 0; lane < lanes; ++lane) {
      if (wave[lane].state != at_shuffle) continue;
      unsigned width = wave[lane].width ? wave[lane].width : launch.wave_size;
      if (is_one_half && wave[lane].width > narrowest_wave) width = narrowest_wave;
      const unsigned start = lane / width * width;
      has_moved |= exchange(wave, start, start + width < lanes ? start + width : lanes, wave[lane]);
    }
    if (!has_moved)
      return record_failure("only some lanes of a wave reached a shuffle or vote",
                            wave + __builtin_ctzll(shuffling));
  }
}

static void run_block(unsigned count) {
  const unsigned width = launch.wave_size, waves = (count + width - 1) / width;
  for (unsigned waiting = count; waiting && !has_failed();) {
    for (unsigned thread = 0; thread < count; ++thread) threads[thread].state = ready;
    const Sequence sequence(waves);
    for (unsigned i = 0; i < waves; ++i) {
      const unsigned first = sequence[i] * width;
      run_wave(first, count - first < width ? count - first : width);
    }
    waiting = 0;
    for (unsigned thread = 0; thread < count; ++thread)
      waiting += threads[thread].state == at_barrier;
    if (!has_failed() && waiting && waiting < count)
      record_failure("only some threads of a block reached a barrier");
  }
}

static void run_grid() {
  const dim3 grid = launch.grid_size = job->grid, block = launch.block_size = job->block;
  launch.barrier = [] { wait_for_others(at_barrier); };
  launch.shuffle = shuffle, launch.print = print, launch.fail = fail;
  job->bind(&launch);
  seed = 1;
  const Variable *const shared = job->shared, *const end = shared + job->shared_count;
  const Sequence blocks(1ull * grid.x * grid.y * grid.z);
  for (unsigned long long i = 0; i < blocks.count && !has_failed(); ++i) {
    const unsigned long long at = blocks[i], row = at / grid.x;
    launch.block_index = {unsigned(at % grid.x), unsigned(row % grid.y), unsigned(row / grid.y)};
    // The last is the dynamic one.
    for (auto* each = job->order == forward ? end - 1 : shared; each < end; ++each)
      memset(each->start, 0xff, each->bytes);
    run_block(block.x * block.y * block.z);
    for (auto* each = shared; each < end && !has_failed(); ++each)
      if ((job->address = each->overrun())) record_failure("a stray write");
  }
  if (has_failed())  // some fibers are stuck inside the kernel: start them all afresh
    for (Thread& thread : threads) thread.fiber.started = false;
}
