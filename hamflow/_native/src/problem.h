// What is to be summed. For targets x with weights a, and sources y with weights p:
//
//   velocity_i = Σ_j k(x_i, y_j) p_j          force_i = ∂(a_i·velocity_i)/∂x_i
//
// Points are in units of the kernel's width. All arrays are row-major.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "vectors.h"

namespace hamflow {

// Which ends of each pair receive sums. The numbers are shared with `_sums/_native_call.py`.
enum class Ends {
  kTargets = 0,
  kSame = 1,  // the targets are the sources
  kBoth = 2,  // the sources also receive the sums in which the two have changed places
};

// An input array, and its tangent if the problem has them.
template <class T>
struct Input {
  const T* values = nullptr;
  const T* tangents = nullptr;

  template <bool Tangent>
  HAMFLOW_INLINE Number<T, Tangent> at(Index i) const {
    return number<Tangent>(values[i], Tangent ? tangents[i] : T{});
  }
};

// The targets or the sources.
template <class T>
struct Side {
  Index count = 0;
  Input<T> points;        // count × dimensions
  Input<T> weights;       // count × columns; targets have them only for a force
  T* velocity = nullptr;  // count × columns, if this side receives sums
  T* force = nullptr;     // count × dimensions, if it also receives a force
};

template <class T>
struct Problem {
  Side<T> targets, sources;
  int dimensions = 0, columns = 0;
  Ends ends = Ends::kTargets;
  bool force = false;
  bool tangent = false;  // whether the results are the sums' tangents, and not the sums

  // Sets the results of a side's points from `first` up to `last`.
  void fill(const Side<T>& side, Index first, Index last, T value) const {
    if (side.velocity)
      std::fill(side.velocity + first * columns, side.velocity + last * columns, value);
    if (side.force)
      std::fill(side.force + first * dimensions, side.force + last * dimensions, value);
  }

  void fill(T value) const {
    fill(targets, 0, targets.count, value);
    fill(sources, 0, sources.count, value);
  }
};

template <class T>
constexpr T kNaN = std::numeric_limits<T>::quiet_NaN();

// Calls `use` with the one of these constants that equals `value`, as a type.
template <auto... Choices, class Value, class Use>
void with_constant(Value value, Use use) {
  ((value == Choices ? use(std::integral_constant<Value, Choices>{}) : void()), ...);
}

}  // namespace hamflow
