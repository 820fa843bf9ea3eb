// B-splines between points and a tile: a small dense array of the nodes that one bin can touch.
#pragma once

#include <algorithm>
#include <array>

#include "bins.h"
#include "bricks.h"
#include "problem.h"
#include "vectors.h"

namespace hamflow {

// The weights of a point's Order nodes, as polynomials in its distance past a node.
template <class T, int Order, int Nodes>
struct SplineTable {
  // By the recursion of Cox and de Boor: from order n, w_i becomes ((t + n − i) w_{i−1} + (1 − t +
  // i) w_i)/n.
  constexpr SplineTable() {
    double w[Order][Order] = {{1}};  // by node and by power of t
    for (int n = 1; n < Order; ++n) {
      for (int i = n; i >= 0; --i) {
        for (int k = n; k >= 0; --k) {
          double sum = (1 + i) * w[i][k] - (k ? w[i][k - 1] : 0);
          if (i) sum += (n - i) * w[i - 1][k] + (k ? w[i - 1][k - 1] : 0);
          w[i][k] = sum / n;
        }
      }
    }
    for (int i = 0; i < Order; ++i) {
      for (int k = 0; k < Order; ++k) {
        double c = w[i][k];
        for (int derivative = 0; derivative <= std::min(k, 2); c *= k - derivative++) {
          coefficients[derivative][k - derivative][i] = T(c);
        }
      }
    }
  }

  alignas(64) T coefficients[3][Order][Nodes] = {};  // by derivative, power and node
};

// Each channel of a tile is an array of kSide^(D − 1) rows. A row of a spline fills whole vectors,
// whose last lanes may be zero. With tangents, each column of weights has two channels.
template <class T, int D, int Order, bool Tangent>
class Splines {
  static constexpr int W = std::min(kLanes<T>, kBrick);
  static constexpr int kParts = divide_up(Order, W), kNodes = kParts * W;
  using V = Vector<T, W>;
  using Scalar = Number<T, Tangent>;
  using Row = Number<V, Tangent>;

 public:
  static constexpr int kSide = kBrick + Order - 1;
  static constexpr int kRow = divide_up(kBrick + kNodes - 1, kBrick) * kBrick;
  static constexpr int kChannel = power(kSide, D - 1) * kRow;
  static constexpr int kChannelsPerColumn = Tangent ? 2 : 1;

  // The spline of a side's point i.
  HAMFLOW_INLINE Splines(const Side<T>& side, Index i, T nodes_per_width, bool slopes)
      : side_(side), index_(i), nodes_per_width_(nodes_per_width) {
    HAMFLOW_UNROLL for (int axis = 0; axis < D; ++axis) {
      const Place<T> place(side.points.values[i * D + axis], nodes_per_width);
      first_ += place.within_brick() * stride(axis);
      const T speed = Tangent ? side.points.tangents[i * D + axis] * nodes_per_width : 0;
      HAMFLOW_UNROLL for (int lane = 0; lane < kNodes; lane += W) {
        store<W>(&weights_[axis].values[lane], polynomial<0>(place.fraction, lane));
        const V slope = polynomial<1>(place.fraction, lane);
        if (Tangent) store<W>(&weights_[axis].tangents[lane], speed * slope);
        if (slopes) store<W>(&slopes_[axis].values[lane], slope);
        if (slopes && Tangent) {
          store<W>(&slopes_[axis].tangents[lane], speed * polynomial<2>(place.fraction, lane));
        }
      }
    }
  }

  // Adds the point's weights to a tile.
  HAMFLOW_INLINE void spread(T* tile, int columns) const {
    for (int column = 0; column < columns; ++column) {
      const Scalar weight = side_.weights.template at<Tangent>(index_ * columns + column);
      for (int lane = 0; lane < kNodes; lane += W) {
        spread_from<0>(tile + offset(column) + lane, weight * weights_[D - 1].row(lane));
      }
    }
  }

  // Writes the point's results, from the field on a tile.
  template <bool Force>
  HAMFLOW_INLINE void gather(const T* tile, int columns) const {
    V force[D] = {};
    for (int column = 0; column < columns; ++column) {
      V velocity{};
      for (int lane = 0; lane < kNodes; lane += W) {
        const Jet jet = gather_from<0, Force>(tile + offset(column) + lane);
        const Row across = weights_[D - 1].row(lane);
        add_result(velocity, across, jet.value);
        if constexpr (Force) {
          const Scalar weight = side_.weights.template at<Tangent>(index_ * columns + column);
          for (int k = 0; k < D - 1; ++k) add_result(force[k], weight * across, jet.slopes[k]);
          add_result(force[D - 1], weight * slopes_[D - 1].row(lane), jet.value);
        }
      }
      side_.velocity[index_ * columns + column] = total<T, W>(velocity);
    }
    for (int k = 0; Force && k < D; ++k) {
      side_.force[index_ * D + k] = nodes_per_width_ * total<T, W>(force[k]);
    }
  }

 private:
  static constexpr SplineTable<T, Order, kNodes> kTable{};

  static constexpr int stride(int axis) {
    return axis == D - 1 ? 1 : power(kSide, D - 2 - axis) * kRow;
  }

  // A number for each node along one axis.
  struct Weights {
    alignas(sizeof(V)) T values[kNodes], tangents[kNodes];

    HAMFLOW_INLINE Scalar at(int i) const {
      return number<Tangent>(values[i], Tangent ? tangents[i] : 0);
    }
    HAMFLOW_INLINE Row row(int lane) const { return load_row(values + lane, tangents + lane); }
  };

  // A row of the field, interpolated along the other axes, and its slopes along those.
  struct Jet {
    Row value, slopes[D];
  };

  static HAMFLOW_INLINE Row load_row(const T* values, const T* tangents) {
    return number<Tangent>(load<W>(values), Tangent ? load<W>(tangents) : V{});
  }

  static HAMFLOW_INLINE Row load_nodes(const T* at) {
    return load_row(at, Tangent ? at + kChannel : at);
  }

  template <int Derivative>
  static HAMFLOW_INLINE V polynomial(T t, int lane) {
    const auto& coefficients = kTable.coefficients[Derivative];
    V sum = load<W>(&coefficients[Order - 1 - Derivative][lane]);
    HAMFLOW_UNROLL for (int k = Order - 2 - Derivative; k >= 0; --k) {
      sum = sum * t + load<W>(&coefficients[k][lane]);
    }
    return sum;
  }

  HAMFLOW_INLINE int offset(int column) const {
    return first_ + column * kChannelsPerColumn * kChannel;
  }

  static HAMFLOW_INLINE void add_to_nodes(T* at, Scalar weight, Row row) {
    Row sum = load_nodes(at);
    add_product(sum, weight, row);
    if constexpr (Tangent) {
      store<W>(at, sum.value);
      store<W>(at + kChannel, sum.tangent);
    } else {
      store<W>(at, sum);
    }
  }

  template <int Axis>
  HAMFLOW_INLINE void spread_from(T* at, Row row) const {
    if constexpr (D == 1) {
      add_to_nodes(at, number<Tangent>(T{1}, T{0}), row);
    } else if constexpr (Axis == D - 2) {
      HAMFLOW_UNROLL for (int i = 0; i < Order; ++i)
          add_to_nodes(at + i * kRow, weights_[Axis].at(i), row);
    } else {
      for (int i = 0; i < Order; ++i)
        spread_from<Axis + 1>(at + i * stride(Axis), weights_[Axis].at(i) * row);
    }
  }

  template <int Axis, bool Force>
  HAMFLOW_INLINE Jet gather_from(const T* at) const {
    Jet sum{};
    if constexpr (Axis == D - 1) {
      sum.value = load_nodes(at);
    } else {
      HAMFLOW_UNROLL for (int i = 0; i < Order; ++i) {
        const Jet inner = gather_from<Axis + 1, Force>(at + i * stride(Axis));
        const Scalar weight = weights_[Axis].at(i);
        add_product(sum.value, weight, inner.value);
        if constexpr (Force) {
          add_product(sum.slopes[Axis], slopes_[Axis].at(i), inner.value);
          for (int k = Axis + 1; k < D - 1; ++k)
            add_product(sum.slopes[k], weight, inner.slopes[k]);
        }
      }
    }
    return sum;
  }

  const Side<T>& side_;
  const Index index_;
  const T nodes_per_width_;
  int first_ = 0;  // the first node's place in a tile
  Weights weights_[D], slopes_[D];
};

}  // namespace hamflow
