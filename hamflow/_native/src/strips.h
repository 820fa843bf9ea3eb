// The inner loops of the exact sums: a few targets against a strip of sources.
//
// The strip stays in the first cache, for three passes: squared distances, the profile, and the
// sums.
#pragma once

#include <algorithm>

#include "problem.h"
#include "profiles.h"
#include "vectors.h"

namespace hamflow {

// Points and their sums are held in packs, with one point in each lane of a vector. A pack of
// sources has a vector for each coordinate and then for each weight, each followed by its tangent
// if there are any. A pack of sums has the velocity, and then any force.
template <class T>
struct Strip {
  static constexpr int kRows = kAbreast;
  static constexpr int kMostPacks = 1024 / sizeof(Vector<T>);

  Index row;                 // the first of kRows targets
  const Vector<T>* sources;  // the strip's first pack
  int count;                 // of packs
  int shared;                // the pack from which the sources get sums too
  Vector<T>* target_sums;    // of all the targets
  Vector<T>* source_sums;    // of the strip's first pack; null if no pack is shared
};

// For D dimensions and M columns of weights.
template <class T, int D, int M, bool Force, bool Tangent>
class StripSums {
  using V = Vector<T>;
  static constexpr int W = kLanes<T>, kRows = Strip<T>::kRows;
  static constexpr int kCopies = Tangent ? 2 : 1, kPack = (D + M) * kCopies;
  static constexpr int kSums = M + (Force ? D : 0);

 public:
  static void add(const Side<T>& targets, const Profile<T>& profile, const Strip<T>& strip) {
    const V* const sources = strip.sources;
    V* const source_sums = strip.source_sums;
    const int count = strip.count, shared = strip.shared;
    V room[3][kRows * Strip<T>::kMostPacks];
    squared_distances(targets, strip, room[0]);
    const auto values = profile.evaluate({room[0], room[1], room[2]}, count * kRows);

    for (int r = 0; r < kRows && strip.row + r < targets.count; ++r) {
      const Index i = strip.row + r;
      const Target target = target_of(targets, i);
      V sums[kSums] = {};
      for (int j = 0; j < shared; ++j) {
        add_pairs<false>(target, sources + j * kPack, values, j * kRows + r, sums, nullptr);
      }
      for (int j = shared; Force && j < count; ++j) {
        add_pairs<true>(target, sources + j * kPack, values, j * kRows + r, sums,
                        source_sums + j * kSums);
      }
      V* const pack = strip.target_sums + i / W * kSums;
      HAMFLOW_UNROLL for (int k = 0; k < kSums; ++k) pack[k][i % W] += total<T, W>(sums[k]);
    }
  }

 private:
  struct Target {
    Number<T, Tangent> position[D], weight[M];
  };

  static HAMFLOW_INLINE Target target_of(const Side<T>& side, Index i) {
    Target target{};
    for (int k = 0; k < D; ++k) target.position[k] = side.points.template at<Tangent>(i * D + k);
    for (int k = 0; Force && k < M; ++k) {
      target.weight[k] = side.weights.template at<Tangent>(i * M + k);
    }
    return target;
  }

  static HAMFLOW_INLINE Number<V, Tangent> entry(const V* pack, int k) {
    return number<Tangent>(pack[k * kCopies], pack[k * kCopies + kCopies - 1]);
  }

  static HAMFLOW_INLINE void squared_distances(const Side<T>& targets, const Strip<T>& strip,
                                               V* __restrict result) {
    T positions[kRows][D];
    for (int r = 0; r < kRows; ++r) {
      const Index i = std::min(strip.row + r, targets.count - 1);
      for (int k = 0; k < D; ++k) positions[r][k] = targets.points.values[i * D + k];
    }
    for (int j = 0; j < strip.count; ++j) {
      const V* const pack = strip.sources + j * kPack;
      HAMFLOW_UNROLL for (int r = 0; r < kRows; ++r) {
        V z = positions[r][0] - pack[0], s = z * z;
        HAMFLOW_UNROLL for (int k = 1; k < D; ++k) {
          z = positions[r][k] - pack[k * kCopies];
          s += z * z;
        }
        result[j * kRows + r] = s;
      }
    }
  }

  // One target against a pack of sources. With z = y − x, the target's force is −2f′ (a·p) z.
  template <bool BothEnds>
  static HAMFLOW_INLINE void add_pairs(const Target& target, const V* pack,
                                       typename Profile<T>::Values values, int at, V* of_target,
                                       [[maybe_unused]] V* __restrict of_sources) {
    Number<V, Tangent> z[D];
    HAMFLOW_UNROLL for (int k = 0; k < D; ++k) z[k] = entry(pack, k) - target.position[k];
    V approach{};  // the tangent of −s/2
    if constexpr (Tangent) {
      approach = -(z[0].value * z[0].tangent);
      HAMFLOW_UNROLL for (int k = 1; k < D; ++k) approach -= z[k].value * z[k].tangent;
    }

    const auto kernel = number<Tangent>(values.value[at], values.slope[at] * approach);
    HAMFLOW_UNROLL for (int k = 0; k < M; ++k) {
      add_result(of_target[k], kernel, entry(pack, D + k));
      if constexpr (BothEnds) add_result(of_sources[k], kernel, target.weight[k]);
    }
    if constexpr (Force) {
      auto inner = target.weight[0] * entry(pack, D);
      HAMFLOW_UNROLL for (int k = 1; k < M; ++k) {
        add_product(inner, target.weight[k], entry(pack, D + k));
      }
      const auto pull = number<Tangent>(values.slope[at], values.curvature[at] * approach) * inner;
      HAMFLOW_UNROLL for (int k = 0; k < D; ++k) {
        const V force = result_of(pull * z[k]);
        of_target[M + k] += force;
        if constexpr (BothEnds) of_sources[M + k] -= force;
      }
    }
  }
};

template <class T>
using AddStrip = void (*)(const Side<T>& targets, const Profile<T>&, const Strip<T>&);

// The loops that were compiled for this kind of problem.
template <class T>
AddStrip<T> strip_sums_for(const Problem<T>& problem) {
  AddStrip<T> chosen = nullptr;
  with_constant<1, 2, 3>(problem.dimensions, [&](auto dimensions) {
    with_constant<1, 2, 3, 6>(problem.columns, [&](auto columns) {
      with_constant<false, true>(problem.force, [&](auto force) {
        with_constant<false, true>(problem.tangent, [&](auto tangent) {
          chosen = StripSums<T, decltype(dimensions)::value, decltype(columns)::value,
                             decltype(force)::value, decltype(tangent)::value>::add;
        });
      });
    });
  });
  return chosen;
}

}  // namespace hamflow
