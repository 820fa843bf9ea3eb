// A loss of `losses/_voxels.py` and its gradient in the places of the nodes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "axes.h"
#include "cubic.h"
#include "memory.h"
#include "mismatches.h"
#include "workers.h"

namespace hamflow {

// The numbers are shared with `_native/voxels.py`.
enum class Mismatch : Index {
  kSquaredDifference = 0,
  kLocalCorrelation = 1,
  kInformation = 2,
  kOverlap = 3
};

// What Python passes, field for field as `_Arguments` in `_native/voxels.py` has it.
struct VoxelArguments {
  Mismatch mismatch;
  Shape nodes, voxels, windows, target_shape;
  const void *source, *weights, *target;
  const void* prices;  // of crushing, or null if it is free
  const void *splines[3], *window_matrices[3];
  const void *from_target_steps, *to_source_steps;
  Index bins;
  double floor, least_growth, free_growth, free_roundness;
};

// Dφ along one row of voxels, by central differences of the places, and the way back from it.
template <class T, int D>
class RowOfJacobians {
  using V = Vector<T>;
  static constexpr int W = kLanes<T>;

 public:
  using Matrix = std::array<std::array<V, D>, D>;

  RowOfJacobians(const VoxelArguments& given, const T* places)
      : shape_(given.voxels),
        places_(places),
        length_(shape_[2]),
        room_(divide_up(length_, W) * W),
        slopes_(D * D * room_) {
    for (int i = 0; i < D; ++i) {
      for (int j = 0; j < D; ++j) {
        left_[i][j] = V{} + static_cast<const T*>(given.from_target_steps)[i * D + j];
        right_[i][j] = V{} + static_cast<const T*>(given.to_source_steps)[i * D + j];
      }
    }
  }

  void read(Index row) {
    for_each_difference(row, [&](T* slopes, Index before, Index after, Index count, T factor) {
      const T* const places = places_;
      HAMFLOW_INDEPENDENT for (Index i = 0; i < count; ++i) {
        slopes[i] = factor * (places[after + i] - places[before + i]);
      }
    });
  }

  // The Jacobians of W voxels from this one on. Those past the row's end mean nothing.
  HAMFLOW_INLINE Matrix at(Index i) const {
    Matrix slopes;
    HAMFLOW_UNROLL for (int k = 0; k < D * D; ++k) {
      slopes[k / D][k % D] = load<W>(&slopes_[k * room_ + i]);
    }
    return product<false, false>(product<false, false>(left_, slopes), right_);
  }

  // Puts a gradient in the place of these Jacobians, for `pull_back`.
  HAMFLOW_INLINE void replace(Index i, const Matrix& gradient) {
    const Matrix slopes = product<false, true>(product<true, false>(left_, gradient), right_);
    HAMFLOW_UNROLL for (int k = 0; k < D * D; ++k) {
      store<W>(&slopes_[k * room_ + i], slopes[k / D][k % D]);
    }
  }

  // Adds to the gradient in the places, in this row and in the rows next to it.
  void pull_back(Index row, T* gradient) {
    for_each_difference(row, [&](T* slopes, Index before, Index after, Index count, T factor) {
      HAMFLOW_INDEPENDENT for (Index i = 0; i < count; ++i) gradient[after + i] +=
          factor * slopes[i];
      HAMFLOW_INDEPENDENT for (Index i = 0; i < count; ++i) gradient[before + i] -=
          factor * slopes[i];
    });
  }

  // The gradient of the determinant.
  static HAMFLOW_INLINE Matrix cofactors(const Matrix& m) {
    if constexpr (D == 2) {
      return {{{m[1][1], -m[1][0]}, {-m[0][1], m[0][0]}}};
    } else {
      Matrix found;
      HAMFLOW_UNROLL for (int k = 0; k < 9; ++k) {
        const int a = (k / 3 + 1) % 3, b = (k / 3 + 2) % 3, c = (k + 1) % 3, d = (k + 2) % 3;
        found[k / 3][k % 3] = m[a][c] * m[b][d] - m[a][d] * m[b][c];
      }
      return found;
    }
  }

  static HAMFLOW_INLINE V determinant(const Matrix& m) {
    const Matrix signed_minors = cofactors(m);
    V sum{};
    HAMFLOW_UNROLL for (int j = 0; j < D; ++j) sum += m[0][j] * signed_minors[0][j];
    return sum;
  }

 private:
  template <bool TransposeA, bool TransposeB>
  static HAMFLOW_INLINE Matrix product(const Matrix& a, const Matrix& b) {
    Matrix found{};
    HAMFLOW_UNROLL for (int n = 0; n < D * D; ++n) {
      const int i = n / D, j = n % D;
      HAMFLOW_UNROLL for (int k = 0; k < D; ++k) {
        found[i][j] += (TransposeA ? a[k][i] : a[i][k]) * (TransposeB ? b[j][k] : b[k][j]);
      }
    }
    return found;
  }

  // Calls visit(slopes, before, after, count, factor) for each run of voxels whose slopes are
  // factor·(places[after + i] − places[before + i]). At an edge the difference is one-sided.
  template <class Visit>
  HAMFLOW_INLINE void for_each_difference(Index row, Visit visit) {
    for (int coordinate = 0; coordinate < D; ++coordinate) {
      const Index start = coordinate * volume_of(shape_) + row * length_;
      T* slopes = &slopes_[coordinate * D * room_];
      for (int axis = 3 - D; axis < 2; ++axis, slopes += room_) {
        const Index index = axis ? row % shape_[1] : row / shape_[1];
        const Index stride = axis ? length_ : shape_[1] * length_;
        const int back = index > 0, on = index + 1 < shape_[axis];
        visit(slopes, start - back * stride, start + on * stride, length_, T(1) / (back + on));
      }
      visit(slopes, start, start + 1, 1, T(1));
      visit(slopes + 1, start, start + 2, length_ - 2, T(0.5));
      visit(slopes + length_ - 1, start + length_ - 2, start + length_ - 1, 1, T(1));
    }
  }

  const Shape shape_;
  const T* const places_;
  const Index length_, room_;
  std::vector<T> slopes_;
  Matrix left_, right_;
};

template <class T, int D>
class VoxelLoss {
  using V = Vector<T>;
  using Jacobians = RowOfJacobians<T, D>;
  static constexpr int W = kLanes<T>;

 public:
  VoxelLoss(const VoxelArguments& given, const Workers& workers)
      : given_(given),
        workers_(workers),
        count_(volume_of(given.voxels)),
        length_(given.voxels[2]),
        has_growth_(given.mismatch == Mismatch::kLocalCorrelation ||
                    given.mismatch == Mismatch::kOverlap),
        places_(D * count_),
        gradient_(D * count_),
        values_(count_),
        growth_(has_growth_ ? count_ : 0) {}

  // `nodes` holds one array for each of the target's indices, and so does `in_nodes`.
  double evaluate(const T* nodes, T* in_nodes) const {
    const AxisMatrices<T> splines(given_.splines, given_.voxels, given_.nodes, false);
    splines.to_fine(nodes, places_.data(), D, workers_);
    in_ranges(workers_, count_, 1, [&](Index first, Index last) { read_target(first, last); });
    if (has_growth_) {
      in_ranges(workers_, count_ / length_, length_,
                [&](Index first, Index last) { find_growth(first, last); });
    }
    double loss = mismatch();
    in_ranges(workers_, count_, 1, [&](Index first, Index last) {
      for (T* slopes = gradient_.data(); slopes < &gradient_[D * count_]; slopes += count_) {
        for (Index i = first; i < last; ++i) slopes[i] *= values_[i];
      }
    });
    if (has_growth_ || given_.prices) loss += through_jacobians();
    splines.to_coarse(gradient_.data(), in_nodes, D, workers_);
    return loss;
  }

 private:
  // Up to W values of a row from the voxel `first` on, and zeros past the row's end.
  HAMFLOW_INLINE V part_of(const T* array, Index first, Index left) const {
    if (array && left >= W) return load<W>(array + first);
    V values{};
    for (Index lane = 0; array && lane < left; ++lane) values[lane] = array[first + lane];
    return values;
  }

  // Finds the target's values, and leaves its slopes in `gradient_`.
  void read_target(Index first, Index last) const {
    const Cubic<T, D> target(static_cast<const T*>(given_.target), given_.target_shape);
    for (Index i = first; i < last; ++i) {
      std::array<T, D> place;
      for (int k = 0; k < D; ++k) place[k] = places_[k * count_ + i];
      const auto sample = target.at(place);
      values_[i] = sample.value;
      for (int k = 0; k < D; ++k) gradient_[k * count_ + i] = sample.slopes[k];
    }
  }

  void find_growth(Index first_row, Index last_row) const {
    Jacobians jacobians(given_, places_.data());
    for (Index row = first_row; row < last_row; ++row) {
      jacobians.read(row);
      for (Index i = 0; i < length_; i += W) {
        const V growth = Jacobians::determinant(jacobians.at(i));
        T* const to = &growth_[row * length_ + i];
        if (length_ - i >= W) {
          store<W>(to, growth);
        } else {
          for (Index lane = 0; lane < length_ - i; ++lane) to[lane] = growth[lane];
        }
      }
    }
  }

  double mismatch() const {
    const Compared<T> images{count_, static_cast<const T*>(given_.source),
                             static_cast<const T*>(given_.weights), values_.data(), growth_.data()};
    if (given_.mismatch == Mismatch::kSquaredDifference)
      return squared_difference(images, workers_);
    if (given_.mismatch == Mismatch::kOverlap) return overlap(images, workers_);
    if (!has_growth_) return mutual_information(images, given_.bins, workers_);
    const AxisMatrices<T> windows(given_.window_matrices, given_.voxels, given_.windows, true);
    return local_correlation(images, windows, volume_of(given_.windows), given_.floor,
                             T(given_.least_growth), workers_);
  }

  // Returns the penalty on crushing, and adds all that acts through Dφ to the gradient.
  double through_jacobians() const {
    // A slab also adds to the layer on either side of it, so only every second slab can run at
    // once.
    const Index layers = given_.voxels[3 - D], rows_in_layer = count_ / length_ / layers;
    const Index thickness = std::max<Index>(2, kVoxelsInTask / 2 / (rows_in_layer * length_));
    std::vector<double> penalties(divide_up(layers, thickness));
    for (const Index parity : {0, 1}) {
      workers_.run((penalties.size() + 1 - parity) / 2, [&](Index task) {
        const Index slab = 2 * task + parity, end = std::min(layers, (slab + 1) * thickness);
        Jacobians jacobians(given_, places_.data());
        for (Index row = slab * thickness * rows_in_layer; row < end * rows_in_layer; ++row)
          penalties[slab] += through_row(row, jacobians);
      });
    }
    return std::accumulate(penalties.begin(), penalties.end(), 0.0);
  }

  T through_row(Index row, Jacobians& jacobians) const {
    const T least_square = T(given_.least_growth * given_.least_growth);
    const T over_growth = T(1 / given_.free_growth), over_roundness = T(1 / given_.free_roundness);
    const auto positive_part = [](V x) { return x > 0 ? x : V{}; };
    V penalty{};
    jacobians.read(row);
    for (Index i = 0; i < length_; i += W) {
      const auto matrix = jacobians.at(i);
      const V growth = Jacobians::determinant(matrix);
      V square{}, volume;  // the volume is that of a similarity with the same mean square
      HAMFLOW_UNROLL for (int k = 0; k < D * D; ++k) {
        square += matrix[k / D][k % D] * matrix[k / D][k % D] * (T(1) / D);
      }
      const auto is_large = square > least_square;
      volume = square = is_large ? square : V{} + least_square;
      for (int lane = 0; D == 3 && lane < W; ++lane) volume[lane] *= std::sqrt(square[lane]);
      const V roundness = growth / volume;
      const V crushed = positive_part(1 - growth * over_growth);
      const V drawn_out = positive_part(1 - roundness * over_roundness);

      const Index first = row * length_ + i;
      const V price = part_of(static_cast<const T*>(given_.prices), first, length_ - i);
      penalty += price * (crushed * crushed + drawn_out * drawn_out);
      const V in_roundness = -2 * over_roundness * price * drawn_out;
      const V in_growth = part_of(has_growth_ ? growth_.data() : nullptr, first, length_ - i) -
                          2 * over_growth * price * crushed + in_roundness / volume;
      const V along_matrix = is_large ? -in_roundness * roundness / square : V{};
      auto slope = Jacobians::cofactors(matrix);
      HAMFLOW_UNROLL for (int k = 0; k < D * D; ++k) {
        slope[k / D][k % D] = in_growth * slope[k / D][k % D] + along_matrix * matrix[k / D][k % D];
      }
      jacobians.replace(i, slope);
    }
    jacobians.pull_back(row, gradient_.data());
    return total<T, W>(penalty);
  }

  const VoxelArguments& given_;
  const Workers& workers_;
  const Index count_, length_;
  const bool has_growth_;
  const Scratch<T> places_, gradient_;
  const Scratch<T> values_, growth_;  // after `mismatch`, the gradient in each
};

}  // namespace hamflow
