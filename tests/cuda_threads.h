// Starts the threads of a kernel: one at a time, or under ThreadSanitizer all at once.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

enum Fault { OUT_OF_BOUNDS = 1, SHARED_OVERRUN, BARRIER_MISSED };
using Call = void (*)(void** arguments);
struct Launch { unsigned blocks, threads, shared_bytes; Call call; void** arguments; };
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
static Block* blocks;
static void __syncthreads() { pthread_barrier_wait(&blocks[blockIdx.x].barrier); }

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
  for (unsigned n = 0; n < running.blocks; ++n) {
    pthread_barrier_init(&blocks[n].barrier, nullptr, running.threads);
    blocks[n].memory = new_shared();
  }
  for (size_t n = 0; n < total; ++n)
    if (pthread_create(&threads[n], nullptr, run_thread, (void*)n)) abort();
  for (size_t n = 0; n < total; ++n) pthread_join(threads[n], nullptr);
  for (unsigned n = 0; n < running.blocks; ++n) free_shared(blocks[n].memory);
  delete[] blocks;
  delete[] threads;
}

#else

// An order that is neither ascending nor descending.
static size_t shuffled(size_t n, size_t total) {
  const size_t prime = 1000003;
  return n * prime % total;
}

// Each thread of a block that has shared memory is a fibre, which yields at a barrier.
constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 1 << 15;
static ucontext_t scheduler, fibres[MOST_THREADS];
static char stacks[MOST_THREADS][STACK_BYTES];
static unsigned waiting;

static void __syncthreads() {
  if (!running.shared_bytes) abort();
  ++waiting;
  swapcontext(&fibres[threadIdx.x], &scheduler);
}

static void run_block() {
  unsigned char* memory = new_shared();
  block_memory = decltype(block_memory)(memory);
  for (unsigned n = 0; n < running.threads; ++n) {
    getcontext(&fibres[n]);
    fibres[n].uc_stack.ss_sp = stacks[n];
    fibres[n].uc_stack.ss_size = STACK_BYTES;
    fibres[n].uc_link = &scheduler;
    makecontext(&fibres[n], [] { running.call(running.arguments); }, 0);
  }
  do {
    waiting = 0;
    for (unsigned n = 0; n < running.threads; ++n) {
      threadIdx.x = shuffled(n, running.threads);
      swapcontext(&scheduler, &fibres[threadIdx.x]);
    }
  } while (waiting == running.threads);
  if (waiting) fault = BARRIER_MISSED;
  free_shared(memory);
}

static void run_grid() {
  if (running.shared_bytes) {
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

extern "C" int launch(unsigned blocks, unsigned threads, unsigned shared_bytes, Call call,
                      void** arguments) {
  running = {blocks, threads, shared_bytes, call, arguments};
  blockDim.x = threads;
  fault = 0;
  run_grid();
  return fault;
}
