// Apply a small matrix along each axis of an array of voxels.
//
// The matrices are splines and windows, whose entries are negligible away from the diagonal. Only
// the band that matters is visited, so the cost follows the voxels whatever the array's shape.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <vector>

#include "memory.h"
#include "vectors.h"
#include "workers.h"

namespace hamflow {

// The sizes of an array in C order. A picture's first size is 1.
using Shape = std::array<Index, 3>;

constexpr Index volume_of(const Shape& shape) { return shape[0] * shape[1] * shape[2]; }

// About this many voxels make a task, which then takes far longer than handing it to a thread.
constexpr Index kVoxelsInTask = 1 << 13;

// Calls visit(first, last) for ranges that cover `count` items, each of which has `size` voxels.
template <class Visit>
void in_ranges(const Workers& workers, Index count, Index size, Visit visit) {
  const Index each = divide_up(kVoxelsInTask, size);
  workers.run(divide_up(count, each),
              [&](Index task) { visit(task * each, std::min(count, (task + 1) * each)); });
}

// A row-major matrix, with the range of columns that matter in each row.
template <class T>
struct Banded {
  // `entry(i, j)` gives the matrix.
  template <class Entry>
  Banded(Index rows, Index columns, Entry entry)
      : rows(rows), columns(columns), entries(rows * columns), first(rows), last(rows) {
    for (Index i = 0; i < rows; ++i) {
      first[i] = columns;
      for (Index j = 0; j < columns; ++j) {
        if (std::abs(entry(i, j)) < std::numeric_limits<T>::epsilon() / 16) continue;
        entries[i * columns + j] = entry(i, j);
        first[i] = std::min(first[i], j);
        last[i] = j + 1;
      }
    }
  }

  Index rows, columns;
  std::vector<T> entries;
  std::vector<Index> first, last;
};

// One matrix for each axis, between a fine grid and a coarse one, with their transposes.
template <class T>
class AxisMatrices {
 public:
  // Each matrix has a row for each fine index, or with `is_transposed` for each coarse one. A
  // picture's first matrix is null.
  AxisMatrices(const void* const* matrices, const Shape& fine, const Shape& coarse,
               bool is_transposed)
      : fine_(fine), coarse_(coarse), is_flat_(!matrices[0]) {
    for (int axis = 0; axis < 3; ++axis) {
      const T* const given = static_cast<const T*>(matrices[axis]);
      const auto entry = [&](Index i, Index j) {
        return !given ? T{1} : given[is_transposed ? j * fine[axis] + i : i * coarse[axis] + j];
      };
      up_.emplace_back(fine[axis], coarse[axis], entry);
      down_.emplace_back(coarse[axis], fine[axis], [&](Index j, Index i) { return entry(i, j); });
    }
  }

  // Both directions take the last axis while the array is small, since that axis costs the most.
  void to_fine(const T* from, T* to, Index channels, const Workers& workers) const {
    const Scratch<T> rows(channels * coarse_[0] * coarse_[1] * fine_[2]);
    along_last(up_[2], down_[2], from, rows.data(), channels * coarse_[0] * coarse_[1], workers);
    if (is_flat_) return along(up_[1], rows.data(), to, channels, fine_[2], workers);
    const Scratch<T> planes(channels * coarse_[0] * fine_[1] * fine_[2]);
    along(up_[1], rows.data(), planes.data(), channels * coarse_[0], fine_[2], workers);
    along(up_[0], planes.data(), to, channels, fine_[1] * fine_[2], workers);
  }

  // The transpose of `to_fine`.
  void to_coarse(const T* from, T* to, Index channels, const Workers& workers) const {
    const Scratch<T> rows(channels * coarse_[0] * coarse_[1] * fine_[2]);
    if (is_flat_) {
      along(down_[1], from, rows.data(), channels, fine_[2], workers);
    } else {
      const Scratch<T> planes(channels * coarse_[0] * fine_[1] * fine_[2]);
      along(down_[0], from, planes.data(), channels, fine_[1] * fine_[2], workers);
      along(down_[1], planes.data(), rows.data(), channels * coarse_[0], fine_[2], workers);
    }
    along_last(down_[2], up_[2], rows.data(), to, channels * coarse_[0] * coarse_[1], workers);
  }

 private:
  static constexpr int kAbreast = 4, kBlock = kAbreast * kLanes<T>;

  // to[i] = Σ_j factors[j]·rows[j·stride + i], for j from `first` up to `last` and i under `count`.
  static void combine(const T* factors, Index first, Index last, const T* rows, Index stride, T* to,
                      Index count) {
    constexpr int W = kLanes<T>;
    if (count < W) {
      std::fill_n(to, count, T{});
      for (Index j = first; j < last; ++j) {
        for (Index i = 0; i < count; ++i) to[i] += factors[j] * rows[j * stride + i];
      }
      return;
    }
    for (Index i = 0; i < count; i += kBlock) {
      Vector<T> sums[kAbreast] = {};
      Index starts[kAbreast];  // the last vectors overlap, so that none reaches past the end
      HAMFLOW_UNROLL for (int k = 0; k < kAbreast; ++k) starts[k] = std::min(i + k * W, count - W);
      for (Index j = first; j < last; ++j) {
        HAMFLOW_UNROLL for (int k = 0; k < kAbreast; ++k) {
          sums[k] += factors[j] * load<W>(rows + j * stride + starts[k]);
        }
      }
      HAMFLOW_UNROLL for (int k = 0; k < kAbreast; ++k) store<W>(to + starts[k], sums[k]);
    }
  }

  // Along the middle axis of an array of the shape (outer, matrix.columns, inner).
  static void along(const Banded<T>& matrix, const T* from, T* to, Index outer, Index inner,
                    const Workers& workers) {
    // A strip of the inner axis goes through all rows, so that what they share stays in the cache.
    const Index strip = 16 * kBlock, strips = divide_up(inner, strip);
    const Index size = std::max(matrix.rows, matrix.columns) * std::min(inner, strip);
    in_ranges(workers, outer * strips, size, [&](Index first, Index last) {
      for (Index part = first; part < last; ++part) {
        const Index o = part / strips, start = part % strips * strip;
        for (Index i = 0; i < matrix.rows; ++i) {
          combine(&matrix.entries[i * matrix.columns], matrix.first[i], matrix.last[i],
                  from + o * matrix.columns * inner + start, inner,
                  to + (o * matrix.rows + i) * inner + start, std::min(strip, inner - start));
        }
      }
    });
  }

  // Along the last axis. The vectors then run over the results, and so along the transpose's rows.
  static void along_last(const Banded<T>& matrix, const Banded<T>& transpose, const T* from, T* to,
                         Index outer, const Workers& workers) {
    in_ranges(workers, outer, std::max(matrix.rows, matrix.columns), [&](Index first, Index last) {
      for (Index i = 0; i < matrix.rows;) {
        const Index count = matrix.rows - i < kBlock + kLanes<T> ? matrix.rows - i : kBlock;
        const Index low = *std::min_element(&matrix.first[i], &matrix.first[i] + count);
        const Index high = *std::max_element(&matrix.last[i], &matrix.last[i] + count);
        for (Index o = first; o < last; ++o) {
          combine(from + o * matrix.columns, low, high, &transpose.entries[i], matrix.rows,
                  to + o * matrix.rows + i, count);
        }
        i += count;
      }
    });
  }

  Shape fine_, coarse_;
  bool is_flat_;
  std::vector<Banded<T>> up_, down_;
};

}  // namespace hamflow
