// Radial kernels f(s) of the squared distance s, for whole arrays of it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <iterator>
#include <limits>

#include "vectors.h"

namespace hamflow {

// The numbers are shared with `_sums/_interface.py`.
enum class Family { kGaussian = 0, kCauchy = 1, kMatern12 = 2, kMatern32 = 3, kMatern52 = 4 };

// Minimax polynomials for (2^x − 1)/x on [−½, ½]. 2^x is then within 1e-7 or 2.3e-16 of itself.
constexpr float kPowerOfTwo32[] = {0.6931469775988575f, 0.24022242085173215f, 0.055507337436910074f,
                                   0.009671512648911309f, 0.001326472706533548f};
constexpr double kPowerOfTwo64[] = {
    0.6931471805599492,     0.240226506959091,    0.05550410866448181,    0.009618129107983098,
    0.001333355822580119,   0.000154035299942916, 1.5252659427189757e-05, 1.3215653572490965e-06,
    1.0208323088731765e-07, 7.038183421280539e-09};

// Several vectors go through a profile side by side, since each is one long chain of operations.
constexpr int kAbreast = 4;

template <class T>
class Profile {
  using V = Vector<T>;
  static constexpr bool kSingle = sizeof(T) == 4;
  static constexpr T kBias = std::numeric_limits<T>::max_exponent - 1;
  static constexpr T kLog2E = T(1.4426950408889634);

 public:
  // f, −2f′ and 4f″, which for the Gaussian are one and the same.
  struct Values {
    V *value, *slope, *curvature;
  };

  // With `terms`, rows of a rate and a weight, the kernel is Σ weight·exp(−rate·s/2).
  Profile(Family family, const T* terms, Index term_count)
      : family_(family), terms_(terms), term_count_(term_count) {}

  bool is_finite() const {
    for (Index i = 0; i < 2 * term_count_; ++i) {
      if (!(terms_[i] >= 0 && std::isfinite(terms_[i]))) return false;
    }
    return true;
  }

  // Matérn ½ has a corner. Points that differ by round-off alone must not feel its slope.
  void allow_for_round_off(const T* coordinates, Index count) {
    if (family_ != Family::kMatern12) return;
    T largest = 0;
    for (Index i = 0; i < count; ++i) largest = std::max(largest, std::abs(coordinates[i]));
    corner_ = 8 * std::numeric_limits<T>::epsilon() * (1 + largest);
  }

  // The profile at `count` vectors of s, which are in `room.value`. The count is a multiple of
  // kAbreast. The results are in the room, and may share it.
  __attribute__((noinline)) Values evaluate(Values room, int count) const {
    if (family_ == Family::kGaussian && term_count_ == 0) {
      for (V* s = room.value; s < room.value + count; s += kAbreast) decay(s, T(0.5), s);
      return {room.value, room.value, room.value};
    }
    for (int i = 0; i < count; i += kAbreast) {
      const Values at = {room.value + i, room.slope + i, room.curvature + i};
      switch (family_) {
        case Family::kGaussian:
          gaussians(at);
          break;
        case Family::kCauchy:
          cauchy(at);
          break;
        case Family::kMatern12:
          matern<1>(at);
          break;
        case Family::kMatern32:
          matern<3>(at);
          break;
        case Family::kMatern52:
          matern<5>(at);
          break;
      }
    }
    return room;
  }

 private:
  static constexpr const auto& coefficients() {
    if constexpr (kSingle) {
      return kPowerOfTwo32;
    } else {
      return kPowerOfTwo64;
    }
  }

  // exp(−rate·x) for kAbreast vectors x ≥ 0. It is exactly 0 far away.
  HAMFLOW_INLINE void decay(const V* x, T rate, V* result) const {
    using Bits = Vector<std::conditional_t<kSingle, std::uint32_t, std::uint64_t>, kLanes<T>>;
    constexpr int kMantissa = std::numeric_limits<T>::digits - 1;
    constexpr int kDegree = std::size(coefficients());
    // Adding this rounds to a whole number n, and leaves the exponent of 2^n in the lowest bits.
    constexpr T kRounder = T(1.5) * (Index{1} << kMantissa) + kBias;

    const V least = V{} + least_power_;
    V whole[kAbreast], fraction[kAbreast], sum[kAbreast];
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
      V power = x[i] * (-rate * kLog2E);
      power = power > least ? power : least;
      const V rounded = power + kRounder;
      fraction[i] = power - (rounded - kRounder);
      whole[i] = V(Bits(rounded) << kMantissa);
      sum[i] = V{} + coefficients()[kDegree - 1];
    }
    HAMFLOW_UNROLL for (int k = kDegree - 2; k >= 0; --k) {
      HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) sum[i] =
          sum[i] * fraction[i] + coefficients()[k];
    }
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) result[i] =
        (sum[i] * fraction[i] + 1) * whole[i];
  }

  HAMFLOW_INLINE void gaussians(Values at) const {
    V s[kAbreast], bell[kAbreast];
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
      s[i] = at.value[i];
      at.value[i] = at.slope[i] = at.curvature[i] = V{};
    }
    for (Index term = 0; term < term_count_; ++term) {
      const T rate = terms_[2 * term], weight = terms_[2 * term + 1];
      decay(s, rate / 2, bell);
      HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
        at.value[i] += weight * bell[i];
        at.slope[i] += weight * rate * bell[i];
        at.curvature[i] += weight * rate * rate * bell[i];
      }
    }
  }

  static HAMFLOW_INLINE void cauchy(Values at) {
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
      const V f = 1 / (1 + at.value[i]);
      at.value[i] = f;
      at.slope[i] = 2 * f * f;
      at.curvature[i] = 8 * f * f * f;
    }
  }

  // For the smoothness Halves/2, in terms of u = √(Halves·s).
  template <int Halves>
  HAMFLOW_INLINE void matern(Values at) const {
    constexpr T kFloor = std::numeric_limits<T>::epsilon() / 4, kCeiling = 1000;
    V u[kAbreast], e[kAbreast];
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
      V square = Halves * at.value[i];
      square = square > kFloor * kFloor ? square : V{} + kFloor * kFloor;
      square = square < kCeiling * kCeiling ? square : V{} + kCeiling * kCeiling;
      for (int lane = 0; lane < kLanes<T>; ++lane) u[i][lane] = std::sqrt(square[lane]);
    }
    decay(u, 1, e);
    HAMFLOW_UNROLL for (int i = 0; i < kAbreast; ++i) {
      if constexpr (Halves == 1) {
        const V inverse = u[i] > corner_ ? 1 / u[i] : V{};
        at.value[i] = e[i];
        at.slope[i] = e[i] * inverse;
        at.curvature[i] = e[i] * (1 + u[i]) * inverse * inverse * inverse;
      } else if constexpr (Halves == 3) {
        at.value[i] = (1 + u[i]) * e[i];
        at.slope[i] = 3 * e[i];
        at.curvature[i] = 9 * e[i] / u[i];
      } else {
        at.value[i] = (1 + u[i] + u[i] * u[i] * (T(1) / 3)) * e[i];
        at.slope[i] = T(5) / 3 * (1 + u[i]) * e[i];
        at.curvature[i] = T(25) / 3 * e[i];
      }
    }
  }

  Family family_;
  const T* terms_;
  Index term_count_;
  T corner_ = 0;
  // 2^−bias gets the bits of zero. Against a constant, GCC would not use the maximum instruction.
  T least_power_ = -kBias;
};

}  // namespace hamflow
