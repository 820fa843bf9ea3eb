// An infinite lattice, of which only the bricks that a sum needs are held, and its convolution.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <vector>

#include "memory.h"
#include "vectors.h"
#include "workers.h"

namespace hamflow {

constexpr int kBrickBits = 3;
constexpr int kBrick = 1 << kBrickBits;  // nodes along each side
constexpr int kMostTaps = 64;            // of the filter, from its centre outwards
constexpr int kNone = -1;

constexpr int power(int base, int exponent) {
  return exponent == 0 ? 1 : base * power(base, exponent - 1);
}

// A brick's place, counted in bricks.
template <int D>
using Key = std::array<Index, D>;

// A hash table from places to numbers.
template <int D>
class KeyTable {
 public:
  static constexpr int kUnset = -2;

  int find(const Key<D>& key) const {
    const int value = slots_[locate(key)].value;
    return value == kUnset ? kNone : value;
  }

  // The number at this place, which `make()` gives the first time. It must not use this table.
  template <class Make>
  HAMFLOW_INLINE int find_or_make(const Key<D>& key, Make make) {
    Slot& slot = slots_[locate(key)];
    if (slot.value != kUnset) return slot.value;
    const int value = make();
    slot = {key, value};
    ++size_;
    if (size_ * (size_ < 1024 ? 8 : 2) > slots_.size()) grow();  // small ones can afford room
    return value;
  }

 private:
  struct Slot {
    Key<D> key{};
    int value = kUnset;
  };

  HAMFLOW_INLINE std::size_t locate(const Key<D>& key) const {
    constexpr std::uint64_t kMixers[] = {0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f,
                                         0x165667b19e3779f9};
    std::uint64_t hash = 0;
    for (int k = 0; k < D; ++k) hash += std::uint64_t(key[k]) * kMixers[k];
    for (std::size_t at = hash >> (64 - bits_);; at = (at + 1) & ((std::size_t{1} << bits_) - 1)) {
      Index differs = 0;
      for (int k = 0; k < D; ++k) differs |= slots_[at].key[k] ^ key[k];
      if (!differs || slots_[at].value == kUnset) return at;
    }
  }

  void grow() {
    std::vector<Slot> old(std::size_t{1} << (bits_ += 2));
    old.swap(slots_);
    for (const Slot& slot : old) {
      if (slot.value != kUnset) slots_[locate(slot.key)] = slot;
    }
  }

  int bits_ = 8;
  std::size_t size_ = 0;
  std::vector<Slot> slots_ = std::vector<Slot>(256);
};

// Which bricks a convolution has to compute, along one axis after another.
//
// Stage 0 holds the sources' bricks, and stage s + 1 is stage s convolved along axis s. A stage has
// a brick only if something reaches it and a target needs it, so that a lone point costs no more
// than the bricks that it touches.
template <int D>
class Plan {
 public:
  explicit Plan(int taps) : reach_(divide_up(taps - 1, kBrick)) {}

  int reach() const { return reach_; }
  int count(int stage) const { return counts_[stage]; }

  // All the sources' bricks come before any target's.
  int add_source(const Key<D>& key) {
    return tables_[0].find_or_make(key, [this] { return counts_[0]++; });
  }

  // The brick's number in the last stage, or kNone if nothing reaches it.
  int add_target(const Key<D>& key) { return require<D>(key); }

  // The 2·reach + 1 bricks of the stage before from which this one is made.
  const int* inputs(int stage, int brick) const {
    return &inputs_[stage][Index{brick} * (2 * reach_ + 1)];
  }

  // The stages take turns in two arrays. This is the number of bricks that one must hold.
  Index capacity(int array) const {
    int most = 0;
    for (int stage = array; stage <= D; stage += 2) most = std::max(most, counts_[stage]);
    return most;
  }

 private:
  template <int Stage>
  int require(const Key<D>& key) {
    if constexpr (Stage == 0) {
      return tables_[0].find(key);
    } else {
      return tables_[Stage].find_or_make(key, [&] {
        int inputs[2 * kMostTaps / kBrick + 1];
        bool reached = false;
        for (int i = 0; i <= 2 * reach_; ++i) {
          Key<D> neighbour = key;
          neighbour[Stage - 1] += i - reach_;
          reached |= (inputs[i] = require<Stage - 1>(neighbour)) != kNone;
        }
        if (!reached) return kNone;
        inputs_[Stage].insert(inputs_[Stage].end(), inputs, inputs + 2 * reach_ + 1);
        return counts_[Stage]++;
      });
    }
  }

  int reach_;  // in bricks
  std::array<KeyTable<D>, D + 1> tables_;
  std::array<std::vector<int>, D + 1> inputs_;
  std::array<int, D + 1> counts_{};
};

// The values on the bricks of a plan: for each brick, `channels` arrays of kVolume nodes.
template <class T, int D>
class Bricks {
 public:
  static constexpr int kVolume = power(kBrick, D);

  static Index bytes(Index bricks, int channels) { return bricks * channels * kVolume * sizeof(T); }

  Bricks(const Plan<D>& plan, int channels, const Workers& workers)
      : plan_(plan),
        channels_(channels),
        arrays_{Scratch<T>(plan.capacity(0) * channels * kVolume),
                Scratch<T>(plan.capacity(1) * channels * kVolume)} {
    for_each(0, workers, [&](int brick) { std::fill_n(at(0, brick), channels * kVolume, T{}); });
  }

  T* at(int stage, int brick) const {
    return &arrays_[stage % 2][Index{brick} * channels_ * kVolume];
  }

  // Fills the last stage from the first. The filter is symmetric, and `taps` is one half of it.
  void convolve(const T* taps, int count, const Workers& workers) const {
    T whole[2 * (kMostTaps + kBrick)] = {};
    T* const centre = whole + kMostTaps + kBrick;
    for (int i = 0; i < count; ++i) centre[i] = centre[-i] = taps[i];
    for (int stage = 1; stage <= D; ++stage) {
      for_each(stage, workers, [&](int brick) { convolve_brick(stage, brick, centre, count - 1); });
    }
  }

 private:
  template <class Visit>
  void for_each(int stage, const Workers& workers, Visit visit) const {
    const Index count = plan_.count(stage);
    const Index least = divide_up(Index{1} << 14, channels_ * kVolume);
    const Index each = std::max(least, count / 256);
    workers.run(divide_up(count, each), [&](Index task) {
      for (Index i = task * each; i < std::min(count, (task + 1) * each); ++i) visit(i);
    });
  }

  // Convolves along the first axis of the bricks' arrays, and makes that axis the last. So each
  // stage is the same product, and D of them restore the order of the axes.
  void convolve_brick(int stage, int brick, const T* filter, int radius) const {
    constexpr int kLanesHere = std::min(kLanes<T>, kBrick), kParts = kBrick / kLanesHere;
    constexpr int kPlane = kVolume / kBrick, kLines = std::min(kPlane, 8 / kParts);

    // The planes of nodes that reach this brick, each with its weights for the brick's own.
    const T *planes[2 * kMostTaps + kBrick], *weights[2 * kMostTaps + kBrick];
    int count = 0;
    for (int node = -radius; node < kBrick + radius; ++node) {
      const int shifted = node + plan_.reach() * kBrick;
      if (const int input = plan_.inputs(stage, brick)[shifted / kBrick]; input != kNone) {
        planes[count] = at(stage - 1, input) + shifted % kBrick * kPlane;
        weights[count++] = filter - node;
      }
    }
    for (int channel = 0; channel < channels_; ++channel) {
      for (int line = 0; line < kPlane; line += kLines) {
        Vector<T, kLanesHere> sums[kLines][kParts] = {};
        for (int i = 0; i < count; ++i) {
          const T* const values = planes[i] + channel * kVolume + line;
          HAMFLOW_UNROLL for (int part = 0; part < kParts; ++part) {
            const auto weight = load<kLanesHere>(weights[i] + part * kLanesHere);
            HAMFLOW_UNROLL for (int l = 0; l < kLines; ++l) sums[l][part] += values[l] * weight;
          }
        }
        T* const out = at(stage, brick) + channel * kVolume + line * kBrick;
        HAMFLOW_UNROLL for (int l = 0; l < kLines; ++l) {
          HAMFLOW_UNROLL for (int part = 0; part < kParts; ++part) {
            store<kLanesHere>(out + l * kBrick + part * kLanesHere, sums[l][part]);
          }
        }
      }
    }
  }

  const Plan<D>& plan_;
  const int channels_;
  const Scratch<T> arrays_[2];
};

}  // namespace hamflow
