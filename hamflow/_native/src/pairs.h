// Exact sums over all pairs, in O(N) memory.
//
// The targets are the rows of a matrix that is never stored, and the sources are its columns. A few
// rows at a time meet a strip of columns that stays in the first cache, in three passes: squared
// distances, the profile, and the sums. Where both ends of a pair receive sums, it is visited once.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "memory.h"
#include "problem.h"
#include "profiles.h"
#include "vectors.h"
#include "workers.h"

namespace hamflow {

// For D dimensions and M columns of weights.
template <class T, int D, int M, bool Force, bool Tangent>
class Pairs {
  using V = Vector<T>;
  static constexpr int W = kLanes<T>;
  static constexpr int kSums = M + (Force ? D : 0);
  static constexpr int kRows = kAbreast;
  static constexpr int kStrip = 1024 / sizeof(V);  // vectors
  // Blocks begin at multiples of this, and so hold whole vectors and whole groups of rows.
  static constexpr int kGrain = std::max(W, kRows);

  template <class X>
  struct Point {
    Number<X, Tangent> position[D], weight[M];
  };

  // The velocity, and then the force, of W points.
  struct Sums {
    V of[kSums];
  };

  // A side's points in nearly equal blocks.
  struct Blocks {
    Index points, count;

    Index vectors() const { return divide_up(points, kGrain) * kGrain / W; }
    Index start(Index block) const { return divide_up(points, kGrain) * block / count * kGrain; }
  };

 public:
  Pairs(const Problem<T>& problem, const Profile<T>& profile)
      : problem_(problem),
        profile_(profile),
        rows_(blocks_of(problem.targets)),
        columns_(blocks_of(problem.sources)),
        packed_(columns_.vectors()),
        row_sums_(rows_.vectors() * columns_.count),
        column_sums_(problem.ends == Ends::kBoth ? columns_.vectors() * rows_.count : 0) {}

  void run(const Workers& workers) {
    pack_sources();
    std::vector<std::pair<Index, Index>> tasks;
    const bool triangle = problem_.ends == Ends::kSame;
    for (Index i = 0; i < rows_.count; ++i) {
      for (Index j = triangle ? i + 1 : 0; j < columns_.count; ++j) tasks.emplace_back(i, j);
    }
    // The diagonal's blocks are half as much work, and so they even out the end.
    for (Index i = 0; triangle && i < rows_.count; ++i) tasks.emplace_back(i, i);
    workers.run(tasks.size(), [&](Index t) { sum_block(tasks[t].first, tasks[t].second); });
    unpack(problem_.targets, rows_, row_sums_.data(), columns_.count);
    if (problem_.ends == Ends::kBoth) {
      unpack(problem_.sources, columns_, column_sums_.data(), rows_.count);
    }
  }

 private:
  // Each pair of blocks is a task with its own sums. More of them share out better, and take
  // longer to add up.
  Blocks blocks_of(const Side<T>& side) const {
    const double pairs = double(problem_.targets.count) * problem_.sources.count;
    const double length = std::max(8 * std::sqrt(std::sqrt(pairs)), 128.0);
    return {side.count, Index(std::clamp(side.count / length + 0.5, 1.0, 16.0))};
  }

  static HAMFLOW_INLINE Point<T> point_of(const Side<T>& side, Index i, bool weighted) {
    Point<T> point{};
    for (int k = 0; k < D; ++k) point.position[k] = side.points.template at<Tangent>(i * D + k);
    for (int k = 0; weighted && k < M; ++k) {
      point.weight[k] = side.weights.template at<Tangent>(i * M + k);
    }
    return point;
  }

  static HAMFLOW_INLINE void set_lane(V& vector, int lane, T x) { vector[lane] = x; }
  static HAMFLOW_INLINE void set_lane(Dual<V>& vector, int lane, Dual<T> x) {
    vector.value[lane] = x.value;
    vector.tangent[lane] = x.tangent;
  }

  // Lanes past the last source have no weight.
  void pack_sources() {
    const Side<T>& sources = problem_.sources;
    std::fill(packed_.data() + sources.count / W, packed_.data() + columns_.vectors(), Point<V>{});
    for (Index j = 0; j < sources.count; ++j) {
      const Point<T> point = point_of(sources, j, true);
      for (int k = 0; k < D; ++k) set_lane(packed_[j / W].position[k], j % W, point.position[k]);
      for (int k = 0; k < M; ++k) set_lane(packed_[j / W].weight[k], j % W, point.weight[k]);
    }
  }

  void unpack(const Side<T>& side, const Blocks& blocks, const Sums* partial, Index parts) const {
    for (Index first = 0; first < side.count; first += W) {
      Sums sums = partial[first / W];
      for (Index part = 1; part < parts; ++part) {
        const Sums& more = partial[part * blocks.vectors() + first / W];
        for (int k = 0; k < kSums; ++k) sums.of[k] += more.of[k];
      }
      for (Index i = first; i < std::min(first + W, side.count); ++i) {
        for (int k = 0; k < M; ++k) side.velocity[i * M + k] = sums.of[k][i - first];
        for (int k = M; k < kSums; ++k) side.force[i * D + k - M] = sums.of[k][i - first];
      }
    }
  }

  void sum_block(Index row_block, Index column_block) const {
    const Index top = rows_.start(row_block), bottom = rows_.start(row_block + 1);
    const Index left = columns_.start(column_block) / W;
    const Index right = columns_.start(column_block + 1) / W;
    const bool diagonal = problem_.ends == Ends::kSame && row_block == column_block;

    Sums* const of_rows = &row_sums_[column_block * rows_.vectors()];
    std::fill(of_rows + top / W, of_rows + bottom / W, Sums{});
    Sums* of_columns = nullptr;
    if (problem_.ends != Ends::kTargets) {
      const Scratch<Sums>& all = problem_.ends == Ends::kSame ? row_sums_ : column_sums_;
      of_columns = &all[row_block * columns_.vectors()];
      std::fill(of_columns + left, of_columns + right, Sums{});
    }

    const Index strips = divide_up(right - left, kStrip);
    const Index length = divide_up(right - left, strips * (kGrain / W)) * (kGrain / W);
    for (Index strip = left; strip < right; strip += length) {
      const Index end = std::min(strip + length, right);
      for (Index row = top; row < std::min(bottom, rows_.points); row += kRows) {
        // On the diagonal, a row's own square is summed in full, and then only for its rows.
        const Index square = row / kGrain * kGrain / W;
        const Index first = diagonal ? std::max(strip, square) : strip;
        const Index shared = diagonal ? std::max(strip, square + kGrain / W) : strip;
        if (first >= end) break;
        sum_rows(row, first, of_columns ? shared : end, end, of_rows, of_columns);
      }
    }
  }

  static HAMFLOW_INLINE V value_of(V x) { return x; }
  static HAMFLOW_INLINE V value_of(Dual<V> x) { return x.value; }

  // kRows rows against the vectors from `first` to `end`, which get sums too from `shared` on.
  void sum_rows(Index row, Index first, Index shared, Index end, Sums* of_rows,
                Sums* of_columns) const {
    const Side<T>& targets = problem_.targets;
    const int count = end - first;
    const Point<V>* const columns = &packed_[first];
    V room[3][kRows * kStrip];

    T positions[kRows][D];
    for (int r = 0; r < kRows; ++r) {
      const Index i = std::min(row + r, targets.count - 1);
      for (int k = 0; k < D; ++k) positions[r][k] = targets.points.values[i * D + k];
    }
    for (int j = 0; j < count; ++j) {
      HAMFLOW_UNROLL for (int r = 0; r < kRows; ++r) {
        V z = positions[r][0] - value_of(columns[j].position[0]), s = z * z;
        HAMFLOW_UNROLL for (int k = 1; k < D; ++k) {
          z = positions[r][k] - value_of(columns[j].position[k]);
          s += z * z;
        }
        room[0][j * kRows + r] = s;
      }
    }

    const auto values = profile_.evaluate({room[0], room[1], room[2]}, count * kRows);

    for (int r = 0; r < kRows && row + r < targets.count; ++r) {
      const Index i = row + r;
      const Point<T> target = point_of(targets, i, Force);
      Sums sums{};
      for (int j = 0; j < shared - first; ++j) {
        add_pairs<false>(target, columns[j], values, j * kRows + r, sums, nullptr);
      }
      if constexpr (Force) {
        for (int j = shared - first; j < count; ++j) {
          add_pairs<true>(target, columns[j], values, j * kRows + r, sums, of_columns + first + j);
        }
      }
      HAMFLOW_UNROLL for (int k = 0; k < kSums; ++k) of_rows[i / W].of[k][i % W] +=
          total<T, W>(sums.of[k]);
    }
  }

  // One target against W sources. With z = y − x, the target's force is −2f′ (a·p) z.
  template <bool BothEnds>
  static HAMFLOW_INLINE void add_pairs(const Point<T>& target, const Point<V>& sources,
                                       typename Profile<T>::Values values, int at, Sums& of_target,
                                       [[maybe_unused]] Sums* __restrict of_sources) {
    Number<V, Tangent> z[D];
    HAMFLOW_UNROLL for (int k = 0; k < D; ++k) z[k] = sources.position[k] - target.position[k];
    V approach{};  // the tangent of −s/2
    if constexpr (Tangent) {
      approach = -(z[0].value * z[0].tangent);
      HAMFLOW_UNROLL for (int k = 1; k < D; ++k) approach -= z[k].value * z[k].tangent;
    }

    const auto kernel = number<Tangent>(values.value[at], values.slope[at] * approach);
    HAMFLOW_UNROLL for (int k = 0; k < M; ++k) {
      add_result(of_target.of[k], kernel, sources.weight[k]);
      if constexpr (BothEnds) add_result(of_sources->of[k], kernel, target.weight[k]);
    }
    if constexpr (Force) {
      auto inner = target.weight[0] * sources.weight[0];
      HAMFLOW_UNROLL for (int k = 1; k < M; ++k)
          add_product(inner, target.weight[k], sources.weight[k]);
      const auto pull = number<Tangent>(values.slope[at], values.curvature[at] * approach) * inner;
      HAMFLOW_UNROLL for (int k = 0; k < D; ++k) {
        const V force = result_of(pull * z[k]);
        of_target.of[M + k] += force;
        if constexpr (BothEnds) of_sources->of[M + k] -= force;
      }
    }
  }

  const Problem<T>& problem_;
  const Profile<T>& profile_;
  const Blocks rows_, columns_;
  const Scratch<Point<V>> packed_;
  const Scratch<Sums> row_sums_;     // for each block of columns
  const Scratch<Sums> column_sums_;  // for each block of rows
};

template <class T>
void sum_pairs(const Problem<T>& problem, Profile<T> profile, const Workers& workers) {
  if (!profile.is_finite()) return problem.fill(kNaN<T>);
  profile.allow_for_round_off(problem.sources.points.values,
                              problem.sources.count * problem.dimensions);
  with_constant<1, 2, 3>(problem.dimensions, [&](auto dimensions) {
    with_constant<1, 2, 3, 6>(problem.columns, [&](auto columns) {
      with_constant<false, true>(problem.force, [&](auto force) {
        with_constant<false, true>(problem.tangent, [&](auto tangent) {
          Pairs<T, decltype(dimensions)::value, decltype(columns)::value, decltype(force)::value,
                decltype(tangent)::value>(problem, profile)
              .run(workers);
        });
      });
    });
  });
}

}  // namespace hamflow
