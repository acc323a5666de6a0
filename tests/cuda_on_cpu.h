// Enough of CUDA and of CuPy's headers to run what cupyx.jit generates, with every index checked.
#include <cstddef>
#define __global__
#define __device__
#define __int_as_float(bits) __builtin_bit_cast(float, bits)
using std::ptrdiff_t;

static struct { unsigned x; } threadIdx, blockIdx, blockDim;
static int fault;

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

namespace thrust {
template <class T> struct complex {
  T re, im;
  complex(T re = 0, T im = 0) : re(re), im(im) {}
  template <class U> complex(complex<U> z) : re(z.re), im(z.im) {}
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
template <class T> bool isnan(T x) { return x != x; }
inline long long _floor_divide(long long a, long long b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Threads run one at a time, in an order that is neither ascending nor descending.
template <class Body> int launch(unsigned blocks, unsigned threads, Body body) {
  const unsigned long long total = 1ull * blocks * threads, stride = 1000003;
  blockDim.x = threads;
  fault = 0;
  for (unsigned long long n = 0; n < total; ++n) {
    blockIdx.x = n * stride % total / threads;
    threadIdx.x = n * stride % total % threads;
    body();
  }
  return fault;
}
