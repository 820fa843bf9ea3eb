// The Gaussian in O(N): spread the sources to a lattice by B-splines, convolve, and interpolate.
//
//   k(x, y) = Π over the axes of Σ_mn B(x/h − m) C_{m−n} B(y/h − n)
//
// Forces and tangents are this kernel's own derivatives, so its flow is exactly Hamiltonian.
#pragma once

#include <algorithm>
#include <array>
#include <vector>

#include "bins.h"
#include "bricks.h"
#include "memory.h"
#include "problem.h"
#include "tiles.h"
#include "workers.h"

namespace hamflow {

template <class T>
struct LatticeDesign {
  int order;          // of B
  T nodes_per_width;  // 1/h
  const T* taps;      // C_0, C_1, …
  int tap_count;
  Index most_bytes;  // of bricks at one time. Past that, the targets are taken in parts.
};

template <class T, int D>
class Lattice {
  using BinList = std::vector<const Bin<D>*>;
  static constexpr int kMostCorners = power(divide_up(kBrick + kHighestOrder - 1, kBrick), D);
  static constexpr int kPiece = 4096;   // the most points of a bin that one task takes
  static constexpr int kCrowded = 128;  // points from which a piece is worth a tile of its own
  static constexpr int kBinCost = 32;   // in points: moving a tile to or from its bricks
  static constexpr int kTaskCost = 512;

  // Some of a bin's points, and the bricks under its tile.
  struct Piece {
    const Bin<D>* bin;
    Index first, count;
    std::array<int, kMostCorners> bricks;
    T* tile = nullptr;  // if its points have been spread already

    Index cost() const { return kBinCost + (tile ? 0 : count); }
  };
  using Pieces = std::vector<Piece>;

 public:
  // The sums at `targets`, which may be the problem's sources, from the other side.
  Lattice(const Problem<T>& problem, const Side<T>& targets, const Bins<T, D>& target_bins,
          const Side<T>& sources, const Bins<T, D>& source_bins, const LatticeDesign<T>& design,
          const Workers& workers)
      : problem_(problem),
        targets_(targets),
        sources_(sources),
        target_bins_(target_bins),
        source_bins_(source_bins),
        design_(design),
        workers_(workers),
        tiles_(tiles_for<T, D>(problem, design.order)),
        channels_(problem.columns * tiles_.channels_per_column),
        tile_size_(channels_ * tiles_.channel),
        span_(divide_up(tiles_.side, kBrick)),
        corners_(power(span_, D)) {
    for (int corner = 0; corner < corners_; ++corner) {
      for (int k = 0; k < D; ++k) steps_[corner][k] = corner / power(span_, k) % span_;
    }
  }

  void run() const { sum(list_of(target_bins_), list_of(source_bins_)); }

 private:
  static BinList list_of(const Bins<T, D>& bins) {
    BinList list;
    for (const Bin<D>& bin : bins.all) list.push_back(&bin);
    return list;
  }

  // Halves the targets until their bricks fit in the memory allowed.
  void sum(const BinList& targets, const BinList& all_sources) const {
    Key<D> low = targets[0]->key, high = low;
    for (const Bin<D>* bin : targets) {
      for (int k = 0; k < D; ++k) {
        low[k] = std::min(low[k], bin->key[k]);
        high[k] = std::max(high[k], bin->key[k]);
      }
    }
    const Index reach = divide_up(design_.tap_count - 1, kBrick) + span_ - 1;
    BinList sources;
    for (const Bin<D>* bin : all_sources) {
      bool near = true;
      for (int k = 0; k < D; ++k)
        near &= low[k] - reach <= bin->key[k] && bin->key[k] <= high[k] + reach;
      if (near) sources.push_back(bin);
    }
    if (sum_if_it_fits(targets, sources)) return;

    int axis = 0;
    for (int k = 1; k < D; ++k) axis = high[k] - low[k] > high[axis] - low[axis] ? k : axis;
    const Index middle = low[axis] + (high[axis] - low[axis]) / 2;
    BinList halves[2];
    for (const Bin<D>* bin : targets) halves[bin->key[axis] > middle].push_back(bin);
    for (const BinList& half : halves) sum(half, sources);
  }

  bool sum_if_it_fits(const BinList& targets, const BinList& sources) const {
    const auto fits = [&](Index bricks) {
      return targets.size() == 1 || Bricks<T, D>::bytes(bricks, channels_) <= design_.most_bytes;
    };
    if (!fits(2 * (targets.size() + sources.size()))) return false;  // a guess that saves planning
    Plan<D> plan(design_.tap_count);
    Pieces from = pieces_of(sources, [&](const Key<D>& key) { return plan.add_source(key); });
    const Pieces to = pieces_of(targets, [&](const Key<D>& key) { return plan.add_target(key); });
    if (!fits(plan.capacity(0) + plan.capacity(1))) return false;

    const Bricks<T, D> bricks(plan, channels_, workers_);
    spread(from, bricks);
    bricks.convolve(design_.taps, design_.tap_count, workers_);
    for_each(to, [&](const Piece& piece, T* tile) { gather(piece, bricks, tile); });
    return true;
  }

  bool touches(const Bin<D>& bin, int corner) const {
    for (int k = 0; k < D; ++k) {
      if (steps_[corner][k] * kBrick >= bin.highest(k) + design_.order) return false;
    }
    return true;
  }

  template <class Number>
  Pieces pieces_of(const BinList& bins, Number number_of_brick) const {
    Pieces pieces;
    for (const Bin<D>* bin : bins) {
      std::array<int, kMostCorners> bricks{};
      for (int corner = 0; corner < corners_; ++corner) {
        Key<D> key = bin->key;
        for (int k = 0; k < D; ++k) key[k] += steps_[corner][k];
        bricks[corner] = touches(*bin, corner) ? number_of_brick(key) : kNone;
      }
      const Index count = divide_up(bin->count, kPiece), length = divide_up(bin->count, count);
      for (Index first = 0; first < bin->count; first += length) {
        pieces.push_back({bin, bin->first + first, std::min(length, bin->count - first), bricks});
      }
    }
    return pieces;
  }

  // Calls visit(piece, tile) in parallel. The pieces of a task share a tile, which starts as zeros.
  // With `whole_bins`, all those of one bin are in one task.
  template <class Visit>
  void for_each(const Pieces& pieces, Visit visit, bool whole_bins = false) const {
    Index all = 0;
    for (const Piece& piece : pieces) all += piece.cost();
    const Index enough = std::max<Index>(kTaskCost, all / 128);
    std::vector<Index> starts;
    for (Index i = 0, cost = enough; i < Index(pieces.size()); cost += pieces[i++].cost()) {
      if (cost >= enough && !(whole_bins && i && pieces[i].bin == pieces[i - 1].bin)) {
        starts.push_back(i);
        cost = 0;
      }
    }
    starts.push_back(pieces.size());
    workers_.run(starts.size() - 1, [&](Index task) {
      const Scratch<T> tile(tile_size_);
      std::fill_n(tile.data(), tile_size_, T{});
      for (Index i = starts[task]; i < starts[task + 1]; ++i) visit(pieces[i], tile.data());
    });
  }

  // Calls visit(offset in a tile, offset in the brick) for the rows of kBrick nodes that a bin's
  // points touch in one corner of its tile.
  template <class Visit>
  HAMFLOW_INLINE void for_each_row(const Bin<D>& bin, int corner, Visit visit) const {
    const int side = tiles_.side, row = tiles_.row, stride = tiles_.channel;
    int first[2] = {0, 0}, last[2] = {1, 1}, in_tile = 0;  // along the two axes before the last
    for (int k = 0; k < D; ++k) {
      const int origin = steps_[corner][k] * kBrick;
      in_tile = in_tile * (k == D - 1 ? row : side) + origin;
      if (k == D - 1) break;
      first[k + 3 - D] = std::max(bin.lowest(k) - origin, 0);
      last[k + 3 - D] = std::min(bin.highest(k) + design_.order - origin, kBrick);
    }
    for (int channel = 0; channel < channels_; ++channel) {
      for (int i = first[0]; i < last[0]; ++i) {
        for (int j = first[1]; j < last[1]; ++j) {
          visit(channel * stride + in_tile + (i * side + j) * row,
                channel * Bricks<T, D>::kVolume + (i * kBrick + j) * kBrick);
        }
      }
    }
  }

  Run<T> run_of(const Piece& piece, const Side<T>& side, const Bins<T, D>& bins) const {
    return {side,        bins.order.data(), piece.first,
            piece.count, problem_.columns,  design_.nodes_per_width};
  }

  void spread(Pieces& pieces, const Bricks<T, D>& bricks) const {
    // Crowded pieces, of which a dense cloud has all but a few, can all be spread at once.
    std::vector<Piece*> crowded;
    for (Piece& piece : pieces) {
      const bool room = Index(crowded.size() * tile_size_ * sizeof(T)) < design_.most_bytes / 2;
      if (piece.count >= kCrowded && room) crowded.push_back(&piece);
    }
    const Scratch<T> tiles(crowded.size() * tile_size_);
    workers_.run(crowded.size(), [&](Index i) {
      std::fill_n(crowded[i]->tile = &tiles[i * tile_size_], tile_size_, T{});
      spread_points(*crowded[i], crowded[i]->tile);
    });

    // Bins whose places agree modulo the span share no brick, so they can be added at one time.
    std::vector<Pieces> colours(corners_);
    for (const Piece& piece : pieces) {
      int colour = 0;
      for (const Index place : piece.bin->key)
        colour = colour * span_ + (place % span_ + span_) % span_;
      colours[colour].push_back(piece);
    }
    const auto add = [&](const Piece& piece, T* blank) {
      if (!piece.tile) spread_points(piece, blank);
      empty_tile(piece, piece.tile ? piece.tile : blank, bricks);
    };
    for (const Pieces& colour : colours) for_each(colour, add, true);
  }

  void spread_points(const Piece& piece, T* tile) const {
    tiles_.spread(run_of(piece, sources_, source_bins_), tile);
  }

  // Moves a tile's values to the bricks, and leaves zeros.
  void empty_tile(const Piece& piece, T* tile, const Bricks<T, D>& bricks) const {
    constexpr int W = std::min(kLanes<T>, kBrick);
    for (int corner = 0; corner < corners_; ++corner) {
      if (piece.bricks[corner] == kNone) continue;
      T* const brick = bricks.at(0, piece.bricks[corner]);
      for_each_row(*piece.bin, corner, [&](int from, int to) {
        for (int i = 0; i < kBrick; i += W) {
          store<W>(brick + to + i, load<W>(brick + to + i) + load<W>(tile + from + i));
          store<W>(tile + from + i, Vector<T, W>{});
        }
      });
    }
  }

  // What earlier pieces left in the tile meets only weights of zero.
  void gather(const Piece& piece, const Bricks<T, D>& bricks, T* tile) const {
    for (int corner = 0; corner < corners_; ++corner) {
      if (piece.bricks[corner] != kNone) {
        const T* const brick = bricks.at(D, piece.bricks[corner]);
        for_each_row(*piece.bin, corner, [&](int to, int from) {
          std::memcpy(tile + to, brick + from, kBrick * sizeof(T));
        });
      } else if (touches(*piece.bin, corner)) {
        for_each_row(*piece.bin, corner, [&](int to, int) { std::fill_n(tile + to, kBrick, T{}); });
      }
    }
    tiles_.gather(run_of(piece, targets_, target_bins_), tile);
  }

  const Problem<T>& problem_;
  const Side<T>&targets_, &sources_;
  const Bins<T, D>&target_bins_, &source_bins_;
  const LatticeDesign<T>& design_;
  const Workers& workers_;
  const Tiles<T> tiles_;
  const int channels_;
  const Index tile_size_;
  const int span_, corners_;         // bricks under a tile: along a side, and in all
  int steps_[kMostCorners][D] = {};  // how many bricks past the bin's own each of those lies
};

template <class T, int D>
void sum_on_lattice_in(const Problem<T>& problem, const LatticeDesign<T>& design,
                       const Workers& workers) {
  const auto sum = [&](const Side<T>& to, const Bins<T, D>& to_bins, const Side<T>& from,
                       const Bins<T, D>& from_bins) {
    Lattice<T, D>(problem, to, to_bins, from, from_bins, design, workers).run();
  };
  const Side<T>&targets = problem.targets, &sources = problem.sources;
  const Bins<T, D> target_bins(targets, design.nodes_per_width);
  if (problem.ends == Ends::kSame) return sum(targets, target_bins, sources, target_bins);
  const Bins<T, D> source_bins(sources, design.nodes_per_width);
  sum(targets, target_bins, sources, source_bins);
  if (problem.ends == Ends::kBoth) sum(sources, source_bins, targets, target_bins);
}

template <class T>
void sum_on_lattice(const Problem<T>& problem, const LatticeDesign<T>& design,
                    const Workers& workers) {
  with_constant<1, 2, 3>(problem.dimensions, [&](auto dimensions) {
    sum_on_lattice_in<T, decltype(dimensions)::value>(problem, design, workers);
  });
}

}  // namespace hamflow
