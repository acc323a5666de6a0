// Complex arithmetic with NumPy's results, for CuPy's own kernels. A plain function is preferred
// to a template, so these take the place of Thrust's.

namespace thrust {

// Smith's algorithm (1962), which squares nothing.
template <class T> __device__ complex<T> smith_quotient(complex<T> x, complex<T> y) {
  const T a = x.real(), b = x.imag(), c = y.real(), d = y.imag();
  if (c == 0 && d == 0) return {a / ::fabs(c), b / ::fabs(c)};
  if (::fabs(c) >= ::fabs(d)) {
    const T ratio = d / c, scale = 1 / (c + d * ratio);
    return {(a + b * ratio) * scale, (b - a * ratio) * scale};
  }
  const T ratio = c / d, scale = 1 / (d + c * ratio);
  return {(a * ratio + b) * scale, (b * ratio - a) * scale};
}

inline __device__ complex<float> operator/(const complex<float>& x, const complex<float>& y) {
  return smith_quotient(x, y);
}
inline __device__ complex<double> operator/(const complex<double>& x, const complex<double>& y) {
  return smith_quotient(x, y);
}

// Small whole exponents multiply. Through a logarithm, as for the rest, (2i)^2 is not quite real.
template <class T> __device__ complex<T> exact_power(complex<T> x, complex<T> y) {
  const int whole = y.imag() == 0 && ::fabs(y.real()) < 100 ? int(y.real()) : 0;
  if (y == complex<T>(0.5)) return sqrt(x);
  if (whole == 0 || whole != y.real())
    return y.real() < 0 && (::isinf(x.real()) || ::isinf(x.imag())) ? 0 : exp(log(x) * y);
  complex<T> power = 1;
  for (int bits = ::abs(whole); bits; bits /= 2, x *= x)
    if (bits & 1) power *= x;
  return whole < 0 ? complex<T>(1) / power : power;
}

inline __device__ complex<float> pow(const complex<float>& x, const complex<float>& y) {
  return exact_power(x, y);
}
inline __device__ complex<double> pow(const complex<double>& x, const complex<double>& y) {
  return exact_power(x, y);
}

}  // namespace thrust
