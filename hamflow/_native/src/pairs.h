// Exact sums over all pairs, in O(N) memory.
//
// The targets are the rows of a matrix that is never stored, and the sources are its columns. Each
// block of it is a task with sums of its own. Where both ends of a pair receive sums, it is visited
// once.
#pragma once

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "memory.h"
#include "problem.h"
#include "profiles.h"
#include "strips.h"
#include "vectors.h"
#include "workers.h"

namespace hamflow {

template <class T>
class Pairs {
  using V = Vector<T>;
  static constexpr int W = kLanes<T>, kRows = Strip<T>::kRows;
  // Blocks begin at multiples of this, and so hold whole packs and whole groups of rows.
  static constexpr int kGrain = std::max(W, kRows);

  // A side's points in nearly equal blocks.
  struct Blocks {
    Index points, count;

    Index packs() const { return divide_up(points, kGrain) * kGrain / W; }
    Index start(Index block) const { return divide_up(points, kGrain) * block / count * kGrain; }
  };

 public:
  Pairs(const Problem<T>& problem, const Profile<T>& profile)
      : problem_(problem),
        profile_(profile),
        add_strip_(strip_sums_for(problem)),
        pack_size_((problem.dimensions + problem.columns) * (problem.tangent ? 2 : 1)),
        sums_size_(problem.columns + (problem.force ? problem.dimensions : 0)),
        rows_(blocks_of(problem.targets)),
        columns_(blocks_of(problem.sources)),
        packed_(columns_.packs() * pack_size_),
        row_sums_(rows_.packs() * columns_.count * sums_size_),
        column_sums_(problem.ends == Ends::kBoth ? columns_.packs() * rows_.count * sums_size_
                                                 : 0) {}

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
  // More blocks share out better, and take longer to add up.
  Blocks blocks_of(const Side<T>& side) const {
    const double pairs = double(problem_.targets.count) * problem_.sources.count;
    const double length = std::max(8 * std::sqrt(std::sqrt(pairs)), 128.0);
    return {side.count, Index(std::clamp(side.count / length + 0.5, 1.0, 16.0))};
  }

  // Lanes past the last source have no weight.
  void pack_sources() {
    const Side<T>& sources = problem_.sources;
    V* const packs = packed_.data();
    std::fill(packs + sources.count / W * pack_size_, packs + columns_.packs() * pack_size_, V{});
    int entry = 0;
    const auto pack = [&](const T* column, int stride) {
      for (Index j = 0; j < sources.count; ++j) {
        packs[j / W * pack_size_ + entry][j % W] = column[j * stride];
      }
      ++entry;
    };
    for (const auto& [input, length] : {std::pair(sources.points, problem_.dimensions),
                                        std::pair(sources.weights, problem_.columns)}) {
      for (int k = 0; k < length; ++k) {
        pack(input.values + k, length);
        if (problem_.tangent) pack(input.tangents + k, length);
      }
    }
  }

  // Adds up the parts, in order, and writes the side's results.
  void unpack(const Side<T>& side, const Blocks& blocks, V* sums, Index parts) const {
    const Index length = blocks.packs() * sums_size_;
    for (Index part = 1; part < parts; ++part) {
      for (Index i = 0; i < length; ++i) sums[i] += sums[part * length + i];
    }
    const int m = problem_.columns, d = problem_.dimensions;
    for (int k = 0; k < sums_size_; ++k) {
      T* const column = k < m ? side.velocity + k : side.force + (k - m);
      const int stride = k < m ? m : d;
      for (Index i = 0; i < side.count; ++i) {
        column[i * stride] = sums[i / W * sums_size_ + k][i % W];
      }
    }
  }

  void sum_block(Index row_block, Index column_block) const {
    const Index top = rows_.start(row_block), bottom = rows_.start(row_block + 1);
    const Index left = columns_.start(column_block) / W;
    const Index right = columns_.start(column_block + 1) / W;
    const bool diagonal = problem_.ends == Ends::kSame && row_block == column_block;

    V* const of_rows = &row_sums_[column_block * rows_.packs() * sums_size_];
    std::fill(of_rows + top / W * sums_size_, of_rows + bottom / W * sums_size_, V{});
    V* of_columns = nullptr;
    if (problem_.ends != Ends::kTargets) {
      const Scratch<V>& all = problem_.ends == Ends::kSame ? row_sums_ : column_sums_;
      of_columns = &all[row_block * columns_.packs() * sums_size_];
      std::fill(of_columns + left * sums_size_, of_columns + right * sums_size_, V{});
    }

    const Index strips = divide_up(right - left, Strip<T>::kMostPacks);
    const Index length = divide_up(right - left, strips * (kGrain / W)) * (kGrain / W);
    for (Index strip = left; strip < right; strip += length) {
      const Index end = std::min(strip + length, right);
      for (Index row = top; row < std::min(bottom, rows_.points); row += kRows) {
        // On the diagonal, a row's own square is summed in full, and then only for its rows.
        const Index square = row / kGrain * kGrain / W;
        const Index first = diagonal ? std::max(strip, square) : strip;
        const Index shared = diagonal ? std::max(strip, square + kGrain / W) : strip;
        if (first >= end) break;
        add_strip_(problem_.targets, profile_,
                   {row, &packed_[first * pack_size_], int(end - first),
                    int((of_columns ? shared : end) - first), of_rows,
                    of_columns ? of_columns + first * sums_size_ : nullptr});
      }
    }
  }

  const Problem<T>& problem_;
  const Profile<T>& profile_;
  const AddStrip<T> add_strip_;
  const int pack_size_, sums_size_;  // in vectors
  const Blocks rows_, columns_;
  const Scratch<V> packed_;
  const Scratch<V> row_sums_;     // for each block of columns
  const Scratch<V> column_sums_;  // for each block of rows
};

template <class T>
void sum_pairs(const Problem<T>& problem, Profile<T> profile, const Workers& workers) {
  if (!profile.is_finite()) return problem.fill(kNaN<T>);
  profile.allow_for_round_off(problem.sources.points.values,
                              problem.sources.count * problem.dimensions);
  Pairs<T>(problem, profile).run(workers);
}

}  // namespace hamflow
