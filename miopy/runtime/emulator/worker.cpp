// Runs a launch on a thread of its own, so that its caller can heed Ctrl-C, and turns the signals
// that a faulty kernel raises into failures. One launch runs at a time.
#include "scheduler.hpp"
// After the scheduler, which chooses how the system's headers are read.
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <time.h>

constexpr int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
constexpr int stop_signal = SIGURG;  // ignored by default, should one come late

static pthread_t worker;
static sem_t done;
static struct sigaction former[NSIG];

static bool is_worker() { return pthread_equal(pthread_self(), worker); }

static void catch_with(int signal, void (*handler)(int, siginfo_t*, void*)) {
  struct sigaction action = {};
  action.sa_sigaction = handler;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER | SA_RESTART;
  sigaction(signal, &action, &former[signal]);
}

static void restore(int signal) { sigaction(signal, &former[signal], nullptr); }

static void on_fault(int signal, siginfo_t* about, void*) {
  if (!is_worker() || !running) return restore(signal), void(raise(signal));
  if (signal == SIGFPE) fail("an integer division by zero");
  if (signal == SIGILL || signal == SIGTRAP) fail("a misaligned access, or a trap");
  if (about->si_code == SI_KERNEL) fail("a misaligned access, or one through a wild pointer");
  const char* const address = static_cast<const char*>(about->si_addr);
  if (size_t(static_cast<const char*>(running->fiber.stack) - address) <= stack_fence_bytes)
    fail("its local variables or its recursion take over 128 KiB");
  job->address = address;
  fail(size_t(address) < page_bytes ? "an access through a null pointer" : "a stray access");
}

static void* work(void*) {
  static char handler_stack[stack_bytes];
  stack_t own = {handler_stack, 0, sizeof handler_stack}, other;
  worker = pthread_self();
  sigaltstack(&own, &other);
  // AddressSanitizer's own report of a fault has the file and line.
  const bool catches = !__asan_poison_memory_region;
  for (const int signal : faults)
    if (catches) catch_with(signal, on_fault);
  run_grid();
  running = nullptr;
  for (const int signal : faults)
    if (catches) restore(signal);
  sigaltstack(&other, nullptr);
  sem_post(&done);
  return nullptr;
}

static bool ends_within(long milliseconds) {
  timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  const long nanoseconds = until.tv_nsec + milliseconds * 1000000;
  until = {until.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
  if (sem_timedwait(&done, &until)) return false;
  pthread_join(worker, nullptr);
  job = nullptr;
  return true;
}

// Abandons the launch that is running, if one is.
EMULATOR_EXPORT void emulator_stop() {
  if (!job) return;
  catch_with(stop_signal, [](int, siginfo_t*, void*) {
    if (!is_worker()) return;
    // The scheduler soon looks for a failure, where a kernel may never come back to it.
    is_in_kernel ? fail("it was stopped") : record_failure("it was stopped");
  });
  do pthread_kill(worker, stop_signal);
  while (!ends_within(1));
  restore(stop_signal);
}

EMULATOR_EXPORT void emulator_start(Job* next) {
  emulator_stop();  // in case a second Ctrl-C kept the last caller from that
  job = next;
  job->failure[0] = 0, job->address = nullptr;
  sem_init(&done, 0, 0);
  if (!pthread_create(&worker, nullptr, work, nullptr)) return;
  record_failure("the system has no thread to run it on");
  job = nullptr;
}

// Waits a moment. True once the launch has ended.
EMULATOR_EXPORT bool emulator_has_ended() { return !job || ends_within(50); }

EMULATOR_EXPORT void emulator_fence(const Variable* variable) { variable->fence(); }
