// Enough of CUDA to run the kernels, with every index of an array checked.
// cuda_threads.h starts their threads, and has what those do together.
#include <cstddef>
#define EMULATED
#define __global__
#define __device__
#define __launch_bounds__(threads)
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __float_as_int(number) __builtin_bit_cast(int, number)
#define __double_as_longlong(number) __builtin_bit_cast(long long, number)
#define __longlong_as_double(bits) __builtin_bit_cast(double, bits)
#define __umulhi(a, b) ((unsigned long long)(a) * (b) >> 32)
#define __popc __builtin_popcount
#define __popcll __builtin_popcountll
#define __ffs __builtin_ffs
#define __ffsll __builtin_ffsll
using std::ptrdiff_t;

static thread_local struct { unsigned x; } threadIdx, blockIdx;
static struct { unsigned x; } blockDim;
static int fault;

// These turn a kernel's declaration of its shared memory into one of a pointer to its block's.
#define __shared__ thread_local
#define shared_words (*block_memory)
thread_local unsigned long long (*block_memory)[];

// Relaxed, as CUDA's are: an atomic orders nothing around it.
template <class T> T peek(T* cell) { return __atomic_load_n(cell, __ATOMIC_RELAXED); }
template <class T> T atomicOr(T* cell, T bits) {
  return __atomic_fetch_or(cell, bits, __ATOMIC_RELAXED);
}
template <class T> T atomicCAS(T* cell, T expected, T value) {
  __atomic_compare_exchange(cell, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
template <class T> T atomicAdd(T* cell, T term) {
  T old{}, sum = old + term;
  while (!__atomic_compare_exchange(cell, &old, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    sum = old + term;
  return old;
}

template <class T> struct Cells {
  T* cells;
  long long length;
  T& operator[](long long at) const {
    static T elsewhere;
    if (at >= 0 && at < length) return cells[at];
    fault = 1;
    return elsewhere;
  }
};

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline double fabs(double x) { return __builtin_fabs(x); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
template <class T> bool isnan(T x) { return x != x; }
