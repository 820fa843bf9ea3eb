// Points sorted by the brick in which their splines begin.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "bricks.h"
#include "memory.h"
#include "problem.h"

namespace hamflow {

constexpr double kFarthest = 1e17;  // widths from the origin, so that a node's number fits 62 bits
constexpr double kMostNodesPerWidth = 16;

// Where a coordinate lies on the lattice. One that is out of range, or NaN, is put at the origin;
// the handler then replaces the results that depend on it.
template <class T>
struct Place {
  HAMFLOW_INLINE Place(T coordinate, T nodes_per_width) {
    const T u = std::abs(coordinate) < T(kFarthest) ? coordinate * nodes_per_width : 0;
    node = Index(u);
    node -= u < T(node);
    fraction = u - T(node);
  }

  Index brick() const { return node >> kBrickBits; }
  int within_brick() const { return node & (kBrick - 1); }

  Index node;
  T fraction;
};

template <int D>
struct Bin {
  Key<D> key;
  std::uint32_t first = 0, count = 0;  // its range in the order of the points
  std::uint8_t nodes[D] = {};          // along each axis, a bit for each node that starts a spline

  int lowest(int axis) const { return __builtin_ctz(nodes[axis]); }
  int highest(int axis) const { return 31 - __builtin_clz(nodes[axis]); }
};

template <class T, int D>
struct Bins {
  Bins(const Side<T>& side, T nodes_per_width) : order(side.count) {
    KeyTable<D> table;
    const Scratch<int> bin_of(side.count);
    for (Index i = 0; i < side.count; ++i) {
      Key<D> key;
      int within[D];
      for (int k = 0; k < D; ++k) {
        const Place<T> place(side.points.values[i * D + k], nodes_per_width);
        key[k] = place.brick();
        within[k] = place.within_brick();
      }
      bin_of[i] = table.find_or_make(key, [&] {
        all.push_back({key});
        return int(all.size()) - 1;
      });
      Bin<D>& bin = all[bin_of[i]];
      ++bin.count;
      for (int k = 0; k < D; ++k) bin.nodes[k] |= 1 << within[k];
    }
    std::vector<std::uint32_t> next;
    std::uint32_t first = 0;
    for (Bin<D>& bin : all) {
      next.push_back(bin.first = first);
      first += bin.count;
    }
    for (Index i = 0; i < side.count; ++i) order[next[bin_of[i]]++] = i;
    // Neighbours in space are then near in memory too.
    std::sort(all.begin(), all.end(),
              [](const Bin<D>& a, const Bin<D>& b) { return a.key < b.key; });
  }

  std::vector<Bin<D>> all;
  const Scratch<std::uint32_t> order;
};

}  // namespace hamflow
