// Vectors of the processor's own width, and dual numbers made of them.
//
// These are the compilers' generic vectors, so one source serves every instruction set.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#define HAMFLOW_INLINE inline __attribute__((always_inline))
#define HAMFLOW_UNROLL _Pragma("GCC unroll 16")

// Before a loop whose rounds touch nothing of each other's, so that the compiler vectorises it.
#if defined(__clang__)
#define HAMFLOW_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define HAMFLOW_INDEPENDENT _Pragma("GCC ivdep")
#endif

#if defined(_WIN32)
#define HAMFLOW_EXPORT extern "C" __declspec(dllexport)
#else
#define HAMFLOW_EXPORT extern "C" __attribute__((visibility("default")))
#endif

#ifndef HAMFLOW_VECTOR_BYTES
#if defined(__AVX512F__)
#define HAMFLOW_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define HAMFLOW_VECTOR_BYTES 32
#else
#define HAMFLOW_VECTOR_BYTES 16
#endif
#endif

namespace hamflow {

using Index = std::int64_t;

constexpr Index divide_up(Index a, Index b) { return (a + b - 1) / b; }

template <class T>
constexpr int kLanes = HAMFLOW_VECTOR_BYTES / sizeof(T);

template <class T, int Lanes>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Lanes * sizeof(T))));
  typedef T Unaligned __attribute__((vector_size(Lanes * sizeof(T)), aligned(sizeof(T))));
};

template <class T, int Lanes = kLanes<T>>
using Vector = typename VectorOf<T, Lanes>::Type;

template <int Lanes, class T>
HAMFLOW_INLINE Vector<T, Lanes> load(const T* from) {
  return *reinterpret_cast<const typename VectorOf<T, Lanes>::Unaligned*>(from);
}

template <int Lanes, class T>
HAMFLOW_INLINE void store(T* to, Vector<T, Lanes> value) {
  *reinterpret_cast<typename VectorOf<T, Lanes>::Unaligned*>(to) = value;
}

// The sum of a vector's lanes, by halves.
template <class T, int Lanes>
HAMFLOW_INLINE T total(Vector<T, Lanes> v) {
  if constexpr (Lanes == 2) {
    return v[0] + v[1];
  } else {
    Vector<T, Lanes / 2> halves[2];
    std::memcpy(halves, &v, sizeof v);
    return total<T, Lanes / 2>(halves[0] + halves[1]);
  }
}

// A value with its derivative along one direction. Each sum is written once, for any Number, and
// its tangent is the same code on these. The compiler drops the values that no tangent needs.
template <class X>
struct Dual {
  X value, tangent;
};

template <class X, bool Tangent>
using Number = std::conditional_t<Tangent, Dual<X>, X>;

template <bool Tangent, class X>
HAMFLOW_INLINE Number<X, Tangent> number(X value, [[maybe_unused]] X tangent) {
  if constexpr (Tangent) {
    return {value, tangent};
  } else {
    return value;
  }
}

// What a sum returns: the tangent if there is one, and else the value.
template <class X>
HAMFLOW_INLINE X result_of(X x) {
  return x;
}

template <class X>
HAMFLOW_INLINE X result_of(Dual<X> x) {
  return x.tangent;
}

template <class A, class B>
HAMFLOW_INLINE auto operator-(Dual<A> a, Dual<B> b) {
  return Dual<decltype(a.value - b.value)>{a.value - b.value, a.tangent - b.tangent};
}

template <class A, class B>
HAMFLOW_INLINE auto operator*(Dual<A> a, Dual<B> b) {
  return Dual<decltype(a.value * b.value)>{a.value * b.value,
                                           a.value * b.tangent + a.tangent * b.value};
}

// sum += a·b, in fused multiply-adds alone.
template <class S, class A, class B>
HAMFLOW_INLINE void add_product(S& sum, A a, B b) {
  sum += a * b;
}

template <class S, class A, class B>
HAMFLOW_INLINE void add_product(Dual<S>& sum, Dual<A> a, Dual<B> b) {
  sum.value += a.value * b.value;
  sum.tangent += a.value * b.tangent;
  sum.tangent += a.tangent * b.value;
}

// sum += result_of(a·b).
template <class S, class A, class B>
HAMFLOW_INLINE void add_result(S& sum, A a, B b) {
  sum += a * b;
}

template <class S, class A, class B>
HAMFLOW_INLINE void add_result(S& sum, Dual<A> a, Dual<B> b) {
  sum += a.value * b.tangent;
  sum += a.tangent * b.value;
}

}  // namespace hamflow
