// Enough of CUDA and of CuPy's headers to run the kernels, with every index of an array checked.
// cuda_threads.h starts their threads.
#include <cstddef>
#define __global__
#define __device__
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
#define __popcll __builtin_popcountll
#define __ffsll __builtin_ffsll
using std::ptrdiff_t;

static thread_local struct { unsigned x; } threadIdx, blockIdx;
static struct { unsigned x; } blockDim;
static int fault;

// These turn a kernel's declaration of its shared memory into one of a pointer to its block's.
#define __shared__ thread_local
#define shared_words (*block_memory)
thread_local unsigned long long (*block_memory)[];
static void __syncthreads();

// Relaxed, as CUDA's are: an atomic orders nothing around it.
template <class T> T atomicOr(T* cell, T bits) {
  return __atomic_fetch_or(cell, bits, __ATOMIC_RELAXED);
}
template <class T> T atomicCAS(T* cell, T expected, T value) {
  __atomic_compare_exchange(cell, &expected, &value, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return expected;
}
template <class T> void atomicAdd(T* cell, T term) {
  T old{}, sum = term;
  while (!__atomic_compare_exchange(cell, &old, &sum, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
    sum = old + term;
}

template <class T, int, bool, bool> struct CArray {
  T* cells;
  long long length;
  T& operator[](long long at) const {
    static T elsewhere;
    if (at >= 0 && at < length) return cells[at];
    fault = 1;
    return elsewhere;
  }
};

#define CHECKED_CELLS
template <class T> using Cells = CArray<T, 1, true, true>;

namespace thrust {
template <class T> struct complex {
  T re, im;
  complex(T re = 0, T im = 0) : re(re), im(im) {}
  template <class U> complex(complex<U> z) : re(z.re), im(z.im) {}
  bool operator==(complex z) const { return re == z.re && im == z.im; }
  bool operator!=(complex z) const { return !(*this == z); }
  complex operator+(complex z) const { return {re + z.re, im + z.im}; }
  complex operator-(complex z) const { return {re - z.re, im - z.im}; }
  complex operator*(complex z) const { return {re * z.re - im * z.im, re * z.im + im * z.re}; }
};
}  // namespace thrust

namespace STD {
template <class... T> struct tuple {};
template <class First, class... Rest> struct tuple<First, Rest...> {
  First first;
  tuple<Rest...> rest;
};
template <class A, class B> using pair = tuple<A, B>;
inline tuple<> make_tuple() { return {}; }
template <class First, class... Rest> tuple<First, Rest...> make_tuple(First first, Rest... rest) {
  return {first, make_tuple(rest...)};
}
template <class A, class B> pair<A, B> make_pair(A a, B b) { return make_tuple(a, b); }
template <int n, class Tuple> auto get(Tuple items) {
  if constexpr (n == 0) return items.first;
  else return get<n - 1>(items.rest);
}
}  // namespace STD

template <class T> T min(T a, T b) { return b < a ? b : a; }
template <class T> T max(T a, T b) { return a < b ? b : a; }
inline double fabs(double x) { return __builtin_fabs(x); }
inline float fabsf(float x) { return __builtin_fabsf(x); }
template <class T> bool isnan(T x) { return x != x; }
inline long long _floor_divide(long long a, long long b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}
