// What every kernel needs. It stands in for CuPy's headers, which take a second to compile.

using Long = long long;
using Word = unsigned long long;

#ifndef EMULATED  // the tests define these themselves, to check each index and to run on a CPU
template <class T> using Cells = T* __restrict__;
constexpr Long WARP = 32;
// A cell that other threads may be changing.
template <class T> __device__ T peek(T* cell) { return *(volatile T*)cell; }
#endif

// ---- The names that cupyx.jit uses in its output.

namespace thrust {
template <class T> struct complex {
  T re, im;
  __device__ complex(T re = 0, T im = 0) : re(re), im(im) {}
  template <class U> __device__ complex(complex<U> z) : re(z.re), im(z.im) {}
  __device__ bool operator==(complex z) const { return re == z.re && im == z.im; }
  __device__ bool operator!=(complex z) const { return !(*this == z); }
  __device__ complex operator+(complex z) const { return {re + z.re, im + z.im}; }
  __device__ complex operator-(complex z) const { return {re - z.re, im - z.im}; }
  __device__ complex operator*(complex z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
};
}  // namespace thrust

namespace STD {
template <class... T> struct tuple {};
template <class First, class... Rest> struct tuple<First, Rest...> {
  First first;
  tuple<Rest...> rest;
};
template <class A, class B> using pair = tuple<A, B>;
inline __device__ tuple<> make_tuple() { return {}; }
template <class First, class... Rest>
__device__ tuple<First, Rest...> make_tuple(First first, Rest... rest) {
  return {first, make_tuple(rest...)};
}
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) { return make_tuple(a, b); }
template <int n, class Tuple> __device__ auto get(Tuple items) {
  if constexpr (n == 0) return items.first;
  else return get<n - 1>(items.rest);
}
}  // namespace STD

inline __device__ Long _floor_divide(Long a, Long b) {
  const Long quotient = a / b;
  return quotient - (quotient * b != a && (a < 0) != (b < 0));
}

// ---- The functions of intrinsics.py.

constexpr unsigned EVERY_LANE = ~0u;

inline __device__ Long thread_number() { return Long(blockIdx.x) * blockDim.x + threadIdx.x; }
inline __device__ Long set_bits(Word word) { return __popcll(word); }
inline __device__ Long lowest_bit(Word word) { return __ffsll(Long(word)) - 1; }
inline __device__ Long votes(bool vote) { return __ballot_sync(EVERY_LANE, vote); }

template <class T> __device__ T from_lane(T value, int lane) {
  return __shfl_sync(EVERY_LANE, value, lane);
}
template <class T> __device__ thrust::complex<T> from_lane(thrust::complex<T> z, int lane) {
  return {from_lane(z.re, lane), from_lane(z.im, lane)};
}

// The sum over this lane and those before it, in each group of `lanes` neighbours.
template <class T> __device__ T sum_up_to(T total, int lane, int lanes) {
  for (int gap = 1; gap < lanes; gap *= 2) {
    const T earlier = __shfl_up_sync(EVERY_LANE, total, gap);
    if (lane >= gap) total += earlier;
  }
  return total;
}

inline __device__ Long or_into(Long* cell, Long bits) { return atomicOr((Word*)cell, Word(bits)); }

template <class T> __device__ T add_to(T* cell, T term) { return atomicAdd(cell, term); }
inline __device__ Long add_to(Long* cell, Long term) { return atomicAdd((Word*)cell, Word(term)); }
// In global memory, the card's own addition flushes subnormals. Only a tiny term can leave one.
inline __device__ float add_to(float* cell, float term) {
  if (!(fabsf(term) < 0x1p-100f)) return atomicAdd(cell, term);
  for (int seen = 0;;) {
    const int found = atomicCAS((int*)cell, seen, __float_as_int(__int_as_float(seen) + term));
    if (found == seen) return __int_as_float(seen);
    seen = found;
  }
}
template <class T>
__device__ thrust::complex<T> add_to(thrust::complex<T>* cell, thrust::complex<T> term) {
  return {add_to(&cell->re, term.re), add_to(&cell->im, term.im)};
}

inline __device__ Word bits_of(Long number) { return number; }
inline __device__ Word bits_of(double number) { return __double_as_longlong(number); }
inline __device__ Long swap_if(Long* cell, Long seen, Long wanted) {
  return atomicCAS((Word*)cell, bits_of(seen), bits_of(wanted));
}
inline __device__ double swap_if(double* cell, double seen, double wanted) {
  return __longlong_as_double(atomicCAS((Word*)cell, bits_of(seen), bits_of(wanted)));
}
