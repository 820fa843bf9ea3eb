// The inner loops of the lattice: a run of points that share a tile, spread to it or read from it.
#pragma once

#include <algorithm>
#include <cstdint>

#include "problem.h"
#include "splines.h"
#include "vectors.h"

namespace hamflow {

// Points whose splines begin in one brick.
template <class T>
struct Run {
  const Side<T>& side;
  const std::uint32_t* order;  // of all the side's points
  Index first, count;          // in that order
  int columns;
  T nodes_per_width;
};

// The shape of a tile, and the loops that were compiled for it. `Splines` describes the shape.
template <class T>
struct Tiles {
  int side, row, channel, channels_per_column;
  void (*spread)(const Run<T>&, T* tile);
  void (*gather)(const Run<T>&, const T* tile);
};

template <class T, int D, int Order, bool Tangent>
class TileLoops {
  using Spline = Splines<T, D, Order, Tangent>;

 public:
  static Tiles<T> tiles(bool force) {
    return {Spline::kSide,    Spline::kRow,
            Spline::kChannel, Spline::kChannelsPerColumn,
            spread,           force ? gather<true> : gather<false>};
  }

 private:
  static void spread(const Run<T>& given, T* tile) {
    const Run<T> run = given;  // which no store to the tile can then change
    for (Index at = run.first; at < run.first + run.count; ++at) {
      fetch_ahead<false>(run, at);
      Spline(run.side, run.order[at], run.nodes_per_width, false).spread(tile, run.columns);
    }
  }

  template <bool Force>
  static void gather(const Run<T>& given, const T* tile) {
    const Run<T> run = given;
    for (Index at = run.first; at < run.first + run.count; ++at) {
      fetch_ahead<true>(run, at);
      Spline(run.side, run.order[at], run.nodes_per_width, Force)
          .template gather<Force>(tile, run.columns);
    }
  }

  // A run's points lie all over their arrays.
  template <bool Writes>
  static HAMFLOW_INLINE void fetch_ahead(const Run<T>& run, Index at) {
    constexpr Index kAhead = 4;
    const Side<T>& side = run.side;
    const Index later = run.order[std::min(at + kAhead, side.count - 1)];
    fetch_row(side.points.values, later, D);
    fetch_row(side.weights.values, later, run.columns);
    if constexpr (Tangent) {
      fetch_row(side.points.tangents, later, D);
      fetch_row(side.weights.tangents, later, run.columns);
    }
    if constexpr (Writes) {
      fetch_row(side.velocity, later, run.columns);
      fetch_row(side.force, later, D);
    }
  }

  static HAMFLOW_INLINE void fetch_row(const T* array, Index row, int length) {
    if (!array) return;
    __builtin_prefetch(array + row * length);
    __builtin_prefetch(array + row * length + length - 1);  // it may lie across two cache lines
  }
};

constexpr int kHighestOrder = 12;

// Single precision has no use for the highest order.
template <class T>
constexpr bool has_order(Index order) {
  return order == 6 || order == 8 || (order == kHighestOrder && sizeof(T) == 8);
}

template <class T, int D>
Tiles<T> tiles_for(const Problem<T>& problem, int order) {
  Tiles<T> chosen{};
  with_constant<6, 8, kHighestOrder>(order, [&](auto constant) {
    constexpr int kOrder = decltype(constant)::value;
    if constexpr (has_order<T>(kOrder)) {
      chosen = problem.tangent ? TileLoops<T, D, kOrder, true>::tiles(problem.force)
                               : TileLoops<T, D, kOrder, false>::tiles(problem.force);
    }
  });
  return chosen;
}

}  // namespace hamflow
