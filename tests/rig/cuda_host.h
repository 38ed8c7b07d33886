// Runs CUDA C++ on the host: one fiber for each thread of a block, one block at a time.
//
// It is compiled with -fsanitize=kernel-address, which makes g++ call __asan_load and __asan_store
// at each memory access. Those are defined here, and allow nothing outside the kernel's arguments.
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static __attribute__((section("shared")))
#define RUNTIME __attribute__((no_sanitize_address, noinline))

extern char __start_shared[] __attribute__((weak)), __stop_shared[] __attribute__((weak));
static struct { unsigned x; } threadIdx, blockIdx;

namespace host {
typedef unsigned long long Word;
enum State { READY, AT_BARRIER, AT_EXCHANGE, FINISHED };
enum Outcome { SUCCESS, DEADLOCK, BAD_ACCESS };
struct Range { char *begin, *end; Word writable; };
struct Fiber { jmp_buf context; State state; unsigned lanes, votes; Word offered, published; };
struct Launch { Word blocks, threads, reverse, range_count; Range* ranges; void** arguments; Word accesses; };

constexpr int MAX_THREADS = 1024, STACK = 32 << 10;
alignas(64) static char stacks[MAX_THREADS][STACK + 64];  // the odd size spreads them over the cache
static Fiber fibers[MAX_THREADS];
static jmp_buf scheduler;
static Launch* launch;
static void (*body)(void**);
static Outcome outcome;
static unsigned started;

RUNTIME static void pause(State state) {
  fibers[threadIdx.x].state = state;
  if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

RUNTIME static void resume(unsigned thread) {
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) _longjmp(fibers[thread].context, 1);
}

RUNTIME static void live() {
  for (;;) pause(FINISHED), body(launch->arguments);
}

// makecontext gives a fiber its stack. Later switches use _longjmp, which makes no system call.
RUNTIME static void start(unsigned thread) {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stacks[thread], 0, STACK};
  makecontext(&context, live, 0);
  threadIdx.x = thread;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Release each set of lanes that has all arrived at a shuffle or a vote.
RUNTIME static bool release(Fiber* warp) {
  unsigned waiting = 0, votes = 0, released = 0;
  for (int i = 0; i < 32; ++i) {
    waiting |= unsigned(warp[i].state == AT_EXCHANGE) << i;
    votes |= unsigned(warp[i].offered != 0) << i;
  }
  for (int i = 0; i < 32; ++i) {
    if (warp[i].state != AT_EXCHANGE || warp[i].lanes & ~waiting) continue;
    warp[i].state = READY;
    warp[i].published = warp[i].offered;
    warp[i].votes = votes & warp[i].lanes;
    ++released;
  }
  return released;
}

// Each warp runs as far ahead of the others as it can, so that a missing barrier shows.
RUNTIME static void run_block() {
  const unsigned threads = launch->threads, flip = launch->reverse ? threads - 1 : 0;
  memset(__start_shared, 0xff, __stop_shared - __start_shared);
  for (unsigned finished = 0; finished < threads && !outcome;) {
    for (unsigned t = 0; t < threads; ++t) fibers[t].state = READY;
    for (unsigned first = 0; first < threads; first += 32) {
      do {
        for (unsigned t = first; t < first + 32 && !outcome; ++t) {
          if (fibers[t ^ flip].state == READY) resume(t ^ flip);
        }
      } while (!outcome && release(fibers + ((first ^ flip) & ~31u)));
    }
    unsigned at_barrier = 0;
    for (unsigned t = 0; t < threads; ++t) {
      finished += fibers[t].state == FINISHED;
      at_barrier += fibers[t].state == AT_BARRIER;
    }
    if (!outcome && finished < threads && at_barrier < threads) outcome = DEADLOCK;
  }
}

RUNTIME static int run(Launch* request, void (*kernel)(void**)) {
  launch = request, body = kernel, outcome = SUCCESS;
  while (started < launch->threads) start(started++);
  for (Word b = 0; b < launch->blocks && !outcome; ++b) {
    blockIdx.x = launch->reverse ? launch->blocks - 1 - b : b;
    run_block();
  }
  if (outcome) started = 0;  // the fibers were left in mid-kernel
  return outcome;
}

RUNTIME static Word exchange(unsigned lanes, Word value, unsigned source) {
  Fiber& me = fibers[threadIdx.x];
  if (!(lanes >> threadIdx.x % 32 & lanes >> source & 1)) outcome = DEADLOCK;
  me.lanes = lanes, me.offered = value;
  pause(AT_EXCHANGE);
  return fibers[(threadIdx.x & ~31u) + source].published;
}

RUNTIME static unsigned vote(unsigned lanes, bool yes) {
  exchange(lanes, yes, threadIdx.x % 32);
  return fibers[threadIdx.x].votes;
}

RUNTIME static void check(char* at, Word size, bool write) {
  if (at >= __start_shared && at + size <= __stop_shared) return;
  if (at >= stacks[0] && at < stacks[MAX_THREADS]) return;
  ++launch->accesses;
  for (Range* r = launch->ranges; r < launch->ranges + launch->range_count; ++r) {
    if (at >= r->begin && at + size <= r->end && r->writable >= write) return;
  }
  outcome = BAD_ACCESS;
  pause(FINISHED);
}

template <class... A, size_t... I>
RUNTIME void call(void (*kernel)(A...), void** arguments, std::index_sequence<I...>) {
  kernel(*(A*)arguments[I]...);
}
template <class... A> void call(void (*kernel)(A...), void** arguments) {
  call(kernel, arguments, std::index_sequence_for<A...>());
}

// Each parameter as the compiler sees it: its access, NumPy kind and size, like "rf4" or "-i8".
template <class T> constexpr char ACCESS = '-';
template <class T> constexpr char ACCESS<T*> = std::is_const_v<T> ? 'r' : 'w';
template <class... A> RUNTIME const char* signature(void (*)(A...)) {
  static const char codes[][3] = {{ACCESS<A>, std::is_floating_point_v<std::remove_pointer_t<A>> ? 'f' : 'i',
                                   '0' + sizeof(std::remove_pointer_t<A>)}..., {}};
  return codes[0];
}
}  // namespace host

#define CHECK(size)                                                                        \
  extern "C" RUNTIME void __asan_load##size##_noabort(char* at) { host::check(at, size, 0); } \
  extern "C" RUNTIME void __asan_store##size##_noabort(char* at) { host::check(at, size, 1); }
CHECK(1) CHECK(2) CHECK(4) CHECK(8) CHECK(16)
extern "C" RUNTIME void __asan_loadN_noabort(char* at, size_t size) { host::check(at, size, 0); }
extern "C" RUNTIME void __asan_storeN_noabort(char* at, size_t size) { host::check(at, size, 1); }

#define EXPORT(kernel)                                                          \
  extern "C" const char* signature_##kernel() { return host::signature(kernel); } \
  extern "C" int launch_##kernel(host::Launch* launch) {                        \
    return host::run(launch, [](void** arguments) { host::call(kernel, arguments); }); }

inline void __syncthreads() { host::pause(host::AT_BARRIER); }
inline unsigned __ballot_sync(unsigned lanes, bool yes) { return host::vote(lanes, yes); }
template <class T> T __shfl_sync(unsigned lanes, T value, int source) {
  host::Word bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = host::exchange(lanes, bits, source & 31);
  memcpy(&value, &bits, sizeof value);
  return value;
}
template <class T> T __shfl_xor_sync(unsigned lanes, T value, int step) {
  return __shfl_sync(lanes, value, threadIdx.x ^ step);
}
inline int atomicCAS(int* at, int expected, int value) { return __sync_val_compare_and_swap(at, expected, value); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
template <class T> T min(T a, T b) { return a < b ? a : b; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
