// Read an image at a fractional place by Keys's cubic convolution, as `cubic` in
// `_imaging/interpolation.py` does.
#pragma once

#include <algorithm>
#include <array>

#include "axes.h"
#include "vectors.h"

namespace hamflow {

template <class T, int D>
class Cubic {
  using Four = Vector<T, 4>;

 public:
  struct Sample {
    T value;
    std::array<T, D> slopes;
  };

  Cubic(const T* voxels, const Shape& shape) : voxels_(voxels) {
    for (int k = 0; k < D; ++k) sizes_[k] = shape[3 - D + k];
  }

  // Beyond its edges the image goes on with the values there. NaN is read as far before an edge.
  HAMFLOW_INLINE Sample at(const std::array<T, D>& place) const {
    Four weights[D], slopes[D];
    Index first[D];
    for (int k = 0; k < D; ++k) {
      const T x = place[k] > -2 ? std::min(place[k], T(sizes_[k] + 1)) : -2;
      const Index below = Index(x + 2) - 2;
      const T t = x - T(below);
      first[k] = below - 1;
      const Four cubes = {-0.5, 1.5, -1.5, 0.5}, squares = {1, -2.5, 2, -0.5};
      const Four lines = {-0.5, 0, 0.5, 0}, constants = {0, 1, 0, 0};
      weights[k] = ((cubes * t + squares) * t + lines) * t + constants;
      slopes[k] = (3 * cubes * t + 2 * squares) * t + lines;
    }
    const Index across = first[D - 1], length = sizes_[D - 1];
    const bool is_inside = 0 <= across && across + 4 <= length;
    const auto row = [&](Index number) {
      const T* const start = voxels_ + number * length;
      if (is_inside) return load<4>(start + across);
      Four values;
      for (int i = 0; i < 4; ++i) values[i] = start[within(across + i, D - 1)];
      return values;
    };
    // The four rows of one plane, interpolated across them, and the slope across them.
    const auto plane = [&](Index first_row, Four& value, Four& slope) {
      value = slope = Four{};
      HAMFLOW_UNROLL for (int j = 0; j < 4; ++j) {
        const Four values = row(first_row + within(first[D - 2] + j, D - 2));
        value += weights[D - 2][j] * values;
        slope += slopes[D - 2][j] * values;
      }
    };
    Four line{}, line_slopes[D - 1] = {};
    if constexpr (D == 2) {
      plane(0, line, line_slopes[0]);
    } else {
      HAMFLOW_UNROLL for (int i = 0; i < 4; ++i) {
        Four value, slope;
        plane(within(first[0] + i, 0) * sizes_[1], value, slope);
        line += weights[0][i] * value;
        line_slopes[0] += slopes[0][i] * value;
        line_slopes[1] += weights[0][i] * slope;
      }
    }
    Sample sample{total<T, 4>(line * weights[D - 1]), {}};
    for (int k = 0; k < D - 1; ++k) sample.slopes[k] = total<T, 4>(line_slopes[k] * weights[D - 1]);
    sample.slopes[D - 1] = total<T, 4>(line * slopes[D - 1]);
    return sample;
  }

 private:
  HAMFLOW_INLINE Index within(Index index, int axis) const {
    return std::clamp<Index>(index, 0, sizes_[axis] - 1);
  }

  const T* voxels_;
  Index sizes_[D];
};

}  // namespace hamflow
