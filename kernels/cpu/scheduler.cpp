#include "scheduler.h"

#include <ucontext.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <numeric>
#include <random>
#include <vector>

#include "failure.h"

namespace shoalrt::cpu {

Index threadIdx, blockIdx, blockDim;

namespace {

constexpr int kMaxThreads = 1024;
constexpr size_t kMaxSharedBytes = 48 << 10;  // what CUDA grants without being asked for more
// Not a multiple of the page size, or the tops of all stacks would compete for one cache set.
constexpr size_t kStackBytes = (64 << 10) + 9 * 64;

// Where a thread has stopped: at a warp's exchange, at a barrier, or at the kernel's end.
struct Stop {
  int line = 0;
  Exchange exchange = nullptr;

  bool finished() const { return line == 0; }
  bool operator!=(const Stop& other) const {
    return line != other.line || exchange != other.exchange;
  }
};

struct Fiber {
  void* registers[5];
  Fiber* next;
  Stop stop;
  unsigned thread;
};

std::mutex one_grid_at_a_time;
Fiber scheduler, fibers[kMaxThreads];
Fiber* running = &scheduler;
alignas(64) char stacks[kMaxThreads][kStackBytes];
int started_fibers = 0;

const std::function<void()>* current_kernel;
void* block_memory;
void* lane_operands[kLanes];
const char* failure;

// swapcontext makes a system call each time, so ucontext only starts a fiber, and the compiler's
// own jumps switch between them. A jump may not share a function with its setjmp.
[[gnu::noinline, gnu::no_sanitize_address]] void jump_to(Fiber& fiber) {
  running = &fiber;
  threadIdx.x = fiber.thread;
  __builtin_longjmp(fiber.registers, 1);
}

[[gnu::noinline, gnu::no_sanitize_address]] void switch_to(Fiber& fiber) {
  if (!__builtin_setjmp(running->registers)) jump_to(fiber);
}

void stop_at(Stop stop) {
  running->stop = stop;
  switch_to(*running->next);
}

void fiber_main() {
  for (;;) {
    stop_at({});
    (*current_kernel)();
  }
}

[[gnu::noinline, gnu::no_sanitize_address]] void start_fiber(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_sp = stacks[thread];
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  running = &fibers[thread];
  running->thread = thread;
  running->next = &scheduler;
  if (!__builtin_setjmp(scheduler.registers)) setcontext(&context);
}

class Order {
 public:
  Order() {
    const char* setting = std::getenv("SHOALRT_THREAD_ORDER");
    mode_ = setting ? std::atoi(setting) : 0;
    random_.seed(mode_);
  }

  std::vector<int> of(int count) {
    std::vector<int> indices(count);
    std::iota(indices.begin(), indices.end(), 0);
    if (mode_ == 1) std::reverse(indices.begin(), indices.end());
    if (mode_ > 1) std::shuffle(indices.begin(), indices.end(), random_);
    return indices;
  }

 private:
  int mode_;
  std::minstd_rand random_;
};

[[noreturn]] void abandon_grid(const char* why) {
  started_fibers = 0;  // some are in the middle of the kernel
  throw Failure(SHOALRT_FAILED, why);
}

// Runs a warp up to a barrier or the kernel's end. Each lane hands over straight to the next.
void run_warp(Fiber* lanes, Order& order) {
  Fiber* first = &scheduler;
  const std::vector<int> sequence = order.of(kLanes);
  for (auto lane = sequence.rbegin(); lane != sequence.rend(); ++lane) {
    lanes[*lane].next = first;
    first = &lanes[*lane];
  }
  for (;;) {
    switch_to(*first);
    if (failure) abandon_grid(failure);
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lanes[lane].stop != lanes->stop) abandon_grid("the lanes of a warp diverged");
    }
    if (!lanes->stop.exchange) return;
    lanes->stop.exchange(lane_operands);
  }
}

void run_block(int threads, size_t shared_bytes, Order& order) {
  std::vector<unsigned char> memory(shared_bytes, 0xff);
  block_memory = memory.data();
  do {
    for (int warp : order.of(threads / kLanes)) run_warp(&fibers[warp * kLanes], order);
    for (int thread = 0; thread < threads; thread += kLanes) {
      if (fibers[thread].stop != fibers->stop) abandon_grid("a warp missed a barrier");
    }
  } while (!fibers->stop.finished());
}

}  // namespace

void run_grid(int blocks, int threads, size_t shared_bytes, const std::function<void()>& kernel) {
  if (blocks < 1 || threads < 1 || threads > kMaxThreads || threads % kLanes != 0 ||
      shared_bytes > kMaxSharedBytes) {
    throw Failure(SHOALRT_FAILED, "the launch configuration is invalid");
  }
  const std::lock_guard<std::mutex> lock(one_grid_at_a_time);
  while (started_fibers < threads) start_fiber(started_fibers++);
  current_kernel = &kernel;
  failure = nullptr;
  blockDim.x = threads;
  Order order;
  for (int block : order.of(blocks)) {
    blockIdx.x = block;
    run_block(threads, shared_bytes, order);
  }
}

void* shared_memory() { return block_memory; }

void wait_for_block(int line) { stop_at({line, nullptr}); }

void wait_for_warp(int line, void* operands, Exchange exchange) {
  lane_operands[threadIdx.x % kLanes] = operands;
  stop_at({line, exchange});
}

void fail(const char* why) { failure = why; }

}  // namespace shoalrt::cpu
