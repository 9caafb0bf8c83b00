// What NVRTC gives a CUDA program without any header, for a CPU's compiler. See emulator.cpp.
#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__
#define __align__(bytes)
#define UNCHECKED __attribute__((no_sanitize("thread")))

struct Index { unsigned x, y, z; };
extern "C" {
extern Index threadIdx, blockIdx, blockDim, gridDim;
extern unsigned char arena[];
void emulated_barrier(int line);
unsigned long long emulated_shuffle(unsigned lanes, unsigned long long bits, int distance,
                                    bool flips = false);
void emulated_ptx(const char* instruction, const unsigned long long* operands, unsigned* results);
void emulated_atomic(void* address, unsigned bytes);
int atomicCAS(int* address, int expected, int value);
}
#define __syncthreads() emulated_barrier(__LINE__)

template <class To, class From> UNCHECKED To same_bits(From value) {
  union { unsigned long long all; From from; To to; } bits = {0};
  bits.from = value;
  return bits.to;
}
template <class T> T __shfl_down_sync(unsigned lanes, T value, unsigned distance) {
  return same_bits<T>(emulated_shuffle(lanes, same_bits<unsigned long long>(value), distance));
}
template <class T> T __shfl_up_sync(unsigned lanes, T value, unsigned distance) {
  return same_bits<T>(emulated_shuffle(lanes, same_bits<unsigned long long>(value), -(int)distance));
}
template <class T> T __shfl_xor_sync(unsigned lanes, T value, int distance) {
  return same_bits<T>(emulated_shuffle(lanes, same_bits<unsigned long long>(value), distance, true));
}
// What inline_ptx.py puts in place of an `asm` statement calls these.
struct Results { unsigned at[4]; };
template <class... T> UNCHECKED Results run_ptx(const char* instruction, T... operands) {
  const unsigned long long listed[10] = {same_bits<unsigned long long>(operands)...};
  Results results;
  emulated_ptx(instruction, listed, results.at);
  return results;
}
template <class T> UNCHECKED void take_bits(T& to, unsigned bits) { to = same_bits<T>(bits); }
inline unsigned __cvta_generic_to_shared(const void* at) { return (const unsigned char*)at - arena; }
// Only the types that CUDA has. Fibers never interrupt each other, so a plain update is atomic.
#define ATOMIC(name, T, result)                  \
  UNCHECKED inline void name(T* at, T value) {   \
    emulated_atomic(at, sizeof(T));              \
    *at = result;                                \
  }
#define ORDER_ATOMICS(T) \
  ATOMIC(atomicMin, T, value < *at ? value : *at) ATOMIC(atomicMax, T, value > *at ? value : *at)
#define INTEGER_ATOMICS(T)                                                                  \
  ORDER_ATOMICS(T) ATOMIC(atomicAdd, T, (unsigned long long)*at + value)                    \
  ATOMIC(atomicAnd, T, *at & value) ATOMIC(atomicOr, T, *at | value) ATOMIC(atomicXor, T, *at ^ value)
INTEGER_ATOMICS(int) INTEGER_ATOMICS(unsigned) INTEGER_ATOMICS(unsigned long long)
ORDER_ATOMICS(long long) ATOMIC(atomicAdd, float, *at + value) ATOMIC(atomicAdd, double, *at + value)
inline float __uint_as_float(unsigned bits) { return same_bits<float>(bits); }
inline unsigned __float_as_uint(float x) { return same_bits<unsigned>(x); }
inline long long __double_as_longlong(double x) { return same_bits<long long>(x); }
inline double __longlong_as_double(long long bits) { return same_bits<double>(bits); }

// The float versions round a double's result, so they are nearer to the truth than a GPU's.
#define UNARY(name)                                              \
  inline double name(double x) { return __builtin_##name(x); }  \
  inline float name(float x) { return __builtin_##name(x); }    \
  inline float name##f(float x) { return __builtin_##name(x); }
#define BINARY(name)                                                          \
  inline double name(double x, double y) { return __builtin_##name(x, y); }  \
  inline float name(float x, float y) { return __builtin_##name(x, y); }     \
  inline float name##f(float x, float y) { return __builtin_##name(x, y); }
namespace device_math {
UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(sin) UNARY(cos) UNARY(atan) UNARY(tanh) UNARY(erf)
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(fabs) BINARY(pow) BINARY(fmod) BINARY(copysign)
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float rsqrtf(float x) { return rsqrt(x); }
}
using namespace device_math;

// Calls a kernel with arguments as the driver takes them: a pointer to each.
template <class... All, class... Taken>
UNCHECKED void invoke(void (*kernel)(All...), void** arguments, Taken... taken) {
  if constexpr (sizeof...(Taken) == sizeof...(All)) kernel((All)taken...);
  else invoke(kernel, arguments + 1, taken..., *(long long*)*arguments);
}
