// Starts the threads of a kernel: one at a time, or under ThreadSanitizer all at once.
#include <pthread.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum Fault { OUT_OF_BOUNDS = 1, SHARED_OVERRUN, BARRIER_MISSED };
using Call = void (*)(void** arguments);
struct Launch { unsigned blocks, threads, shared_bytes, cooperates; Call call; void** arguments; };
static Launch running;

// Calls a kernel with arguments that lie at these addresses.
template <size_t...> struct Numbers {};
template <class... T, size_t... n>
void apply(void (*kernel)(T...), void** at, Numbers<n...>) { kernel(*(T*)at[n]...); }
template <class... T> void apply(void (*kernel)(T...), void** at) {
  apply(kernel, at, Numbers<__integer_pack(sizeof...(T))...>{});
}

// Shared memory starts as garbage, and has a guard behind it.
constexpr unsigned GUARD_BYTES = 1 << 12, GARBAGE = 0x5a;
static unsigned char* new_shared() {
  const unsigned size = running.shared_bytes + GUARD_BYTES;
  return (unsigned char*)memset(malloc(size), GARBAGE, size);
}
static void free_shared(unsigned char* memory) {
  for (unsigned n = 0; n < GUARD_BYTES; ++n)
    if (memory[running.shared_bytes + n] != GARBAGE) fault = SHARED_OVERRUN;
  free(memory);
}

#ifdef __SANITIZE_THREAD__

struct Block { pthread_barrier_t barrier; unsigned char* memory; };
struct Warp { pthread_barrier_t barrier; unsigned long long offers[WARP]; };
static Block* blocks;
static Warp* warps;
static void __syncthreads() { pthread_barrier_wait(&blocks[blockIdx.x].barrier); }
static Warp& own_warp() { return warps[(blockIdx.x * blockDim.x + threadIdx.x) / WARP]; }
static void sync_warp() { pthread_barrier_wait(&own_warp().barrier); }

static void* run_thread(void* number) {
  blockIdx.x = size_t(number) / running.threads;
  threadIdx.x = size_t(number) % running.threads;
  block_memory = decltype(block_memory)(blocks[blockIdx.x].memory);
  running.call(running.arguments);
  return nullptr;
}

// All blocks run together, so that nothing but a barrier orders two threads.
static void run_grid() {
  const size_t total = size_t(running.blocks) * running.threads;
  pthread_t* threads = new pthread_t[total];
  blocks = new Block[running.blocks];
  warps = new Warp[total / WARP];
  for (size_t n = 0; n < total / WARP; ++n) pthread_barrier_init(&warps[n].barrier, nullptr, WARP);
  for (unsigned n = 0; n < running.blocks; ++n) {
    pthread_barrier_init(&blocks[n].barrier, nullptr, running.threads);
    blocks[n].memory = new_shared();
  }
  for (size_t n = 0; n < total; ++n)
    if (pthread_create(&threads[n], nullptr, run_thread, (void*)n)) abort();
  for (size_t n = 0; n < total; ++n) pthread_join(threads[n], nullptr);
  for (unsigned n = 0; n < running.blocks; ++n) free_shared(blocks[n].memory);
  delete[] warps;
  delete[] blocks;
  delete[] threads;
}

#else

// An order that is neither ascending nor descending.
static size_t shuffled(size_t n, size_t total) {
  const size_t prime = 1000003;
  return n * prime % total;
}

// Where threads cooperate, each of a block's is a fibre, which yields at a barrier.
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 1 << 15;
struct Barrier { unsigned arrived, round; };
struct Warp { Barrier barrier; unsigned long long offers[WARP]; };
static Barrier block_barrier;
static Warp warps[MOST_THREADS / WARP];
struct Fibre { jmp_buf resume; bool has_ended; alignas(16) char stack[STACK_BYTES]; };
static Fibre fibres[MOST_THREADS];
static unsigned made_fibres;
static jmp_buf scheduler;
static bool has_moved;

// By long jumps, since swapcontext makes a system call each time.
static void yield() {
  if (!_setjmp(fibres[threadIdx.x].resume)) _longjmp(scheduler, 1);
}

static void wait_at(Barrier& barrier, unsigned threads) {
  const unsigned round = barrier.round;
  if (++barrier.arrived == threads) barrier = {0, round + 1};
  has_moved = true;
  do yield();
  while (barrier.round == round);
}

static void __syncthreads() { wait_at(block_barrier, running.threads); }
static Warp& own_warp() { return warps[threadIdx.x / WARP]; }
static void sync_warp() { wait_at(own_warp().barrier, WARP); }

// A fibre is made once, and then serves every block.
static void run_fibre() {
  while (true) {
    yield();
    running.call(running.arguments);
    has_moved = fibres[threadIdx.x].has_ended = true;
  }
}

static void make_fibre() {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {fibres[made_fibres].stack, 0, STACK_BYTES};
  makecontext(&context, run_fibre, 0);
  threadIdx.x = made_fibres++;
  if (!_setjmp(scheduler)) setcontext(&context);
}

static void run_block() {
  unsigned char* memory = new_shared();
  block_memory = decltype(block_memory)(memory);
  block_barrier = {};
  while (made_fibres < running.threads) make_fibre();
  for (unsigned n = 0; n < running.threads; ++n) {
    fibres[n].has_ended = false;
    warps[n / WARP].barrier = {};
  }
  do {
    has_moved = false;
    for (unsigned n = 0; n < running.threads; ++n) {
      threadIdx.x = shuffled(n, running.threads);
      Fibre& fibre = fibres[threadIdx.x];
      if (!fibre.has_ended && !_setjmp(scheduler)) _longjmp(fibre.resume, 1);
    }
  } while (has_moved);
  for (unsigned n = 0; n < running.threads; ++n)
    if (!fibres[n].has_ended) fault = BARRIER_MISSED, made_fibres = 0;
  free_shared(memory);
}

static void run_grid() {
  if (running.cooperates) {
    for (unsigned n = 0; n < running.blocks; ++n) {
      blockIdx.x = shuffled(n, running.blocks);
      run_block();
    }
    return;
  }
  const size_t total = size_t(running.blocks) * running.threads;
  for (size_t n = 0; n < total; ++n) {
    blockIdx.x = shuffled(n, total) / running.threads;
    threadIdx.x = shuffled(n, total) % running.threads;
    running.call(running.arguments);
  }
}

#endif

template <class T> T __shfl_sync(unsigned, T value, int lane) {
  memcpy(&own_warp().offers[threadIdx.x % WARP], &value, sizeof value);
  sync_warp();
  memcpy(&value, &own_warp().offers[lane % WARP], sizeof value);
  sync_warp();
  return value;
}
template <class T> T __shfl_up_sync(unsigned lanes, T value, int gap) {
  const int lane = threadIdx.x % WARP;
  return __shfl_sync(lanes, value, lane >= gap ? lane - gap : lane);
}
static unsigned __ballot_sync(unsigned, bool vote) {
  own_warp().offers[threadIdx.x % WARP] = vote;
  sync_warp();
  unsigned votes = 0;
  for (int lane = 0; lane < WARP; ++lane) votes |= own_warp().offers[lane] << lane;
  sync_warp();
  return votes;
}

extern "C" int launch(unsigned blocks, unsigned threads, unsigned shared_bytes, unsigned cooperates,
                      Call call, void** arguments) {
  running = {blocks, threads, shared_bytes, cooperates, call, arguments};
  blockDim.x = threads;
  fault = 0;
  run_grid();
  return fault;
}
