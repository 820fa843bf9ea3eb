// The ways to compare the source's voxels with the target's values at their places.
// `losses/_voxels.py` defines and explains them, and the tests hold the two versions together.
//
// Each returns the mismatch, and overwrites its inputs with the mismatch's gradient in them.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "axes.h"
#include "memory.h"
#include "workers.h"

namespace hamflow {

// The source, and the target as the deformation shows it.
template <class T>
struct Compared {
  Index count;
  const T *source, *weights;
  T* target;
  T* growth;  // det Dφ, which only the correlation and the overlap have
};

// Σ part(first, last) over ranges of the items, added in an order that no thread can change.
template <class Part>
double sum_over(const Workers& workers, Index count, Index size, Part part) {
  const Index each = divide_up(kVoxelsInTask, size);
  std::vector<double> parts(divide_up(count, each));
  in_ranges(workers, count, size,
            [&](Index first, Index last) { parts[first / each] = part(first, last); });
  return std::accumulate(parts.begin(), parts.end(), 0.0);
}

template <class T>
double squared_difference(const Compared<T>& images, const Workers& workers) {
  return sum_over(workers, images.count, 1, [&](Index first, Index last) {
    double sum = 0;
    for (Index i = first; i < last; ++i) {
      const T gap = images.target[i] - images.source[i];
      sum += images.weights[i] * gap * gap;
      images.target[i] = 2 * images.weights[i] * gap;
    }
    return sum;
  });
}

template <class T>
double overlap(const Compared<T>& images, const Workers& workers) {
  return sum_over(workers, images.count, 1, [&](Index first, Index last) {
    double sum = 0;
    for (Index i = first; i < last; ++i) {
      const T mass = images.weights[i] * images.source[i], growth = images.growth[i];
      images.growth[i] = mass * (images.source[i] - 2 * images.target[i]);
      images.target[i] = -2 * mass * growth;
      sum += growth * images.growth[i];
    }
    return sum;
  });
}

// The weighted sums over a window, of 1 and of the products of the source s and the target t.
enum Moment { kOne, kS, kT, kSS, kTT, kST, kMoments };

// One window's loss. Its moments, which stand `stride` apart, become the gradient in them.
template <class T>
double window_loss(T* moments, Index stride, double floor) {
  const double mass = moments[0], share = mass > 0 ? 1 / mass : 1;
  const auto mean = [&](Moment k) { return moments[k * stride] * share; };
  const double s = mean(kS), t = mean(kT), common = mean(kST) - s * t;
  const double spread_s = std::max(mean(kSS) - s * s, 0.0), over_s = 1 / (spread_s + floor);
  const double spread_t = std::max(mean(kTT) - t * t, 0.0), over_t = 1 / (spread_t + floor);
  const double own_s = spread_s * over_s, own_t = spread_t * over_t;
  const double match = common * std::abs(common) * over_s * over_t;
  const double loss = ((own_s * own_s + own_t * own_t) / 2 - match) / 2;

  // The gradient of the loss for a unit of mass: in the two spreads and in the covariance.
  const double in_s = spread_s > 0 ? (own_s * floor * over_s + match) * over_s / 2 : 0;
  const double in_t = spread_t > 0 ? (own_t * floor * over_t + match) * over_t / 2 : 0;
  const double in_common = -std::abs(common) * over_s * over_t;
  double slopes[kMoments] = {
      loss, -2 * s * in_s - t * in_common, -2 * t * in_t - s * in_common, in_s, in_t, in_common};
  for (int k = kS; k < kMoments; ++k) slopes[kOne] -= slopes[k] * mean(Moment(k));
  for (int k = 0; k < kMoments; ++k) moments[k * stride] = T(slopes[k]);
  return mass * loss;
}

template <class T>
double local_correlation(const Compared<T>& images, const AxisMatrices<T>& windows,
                         Index window_count, double floor, T least_growth, const Workers& workers) {
  const Index n = images.count;
  const Scratch<T> products(kMoments * n), moments(kMoments * window_count);
  in_ranges(workers, n, 1, [=, at = products.data()](Index first, Index last) {
    HAMFLOW_INDEPENDENT for (Index i = first; i < last; ++i) {
      const T s = images.source[i], t = images.target[i], growth = images.growth[i];
      const T weight = images.weights[i] * std::sqrt(growth * growth + least_growth * least_growth);
      const T terms[kMoments] = {1, s, t, s * s, t * t, s * t};
      HAMFLOW_UNROLL for (int k = 0; k < kMoments; ++k) at[k * n + i] = weight * terms[k];
    }
  });
  windows.to_coarse(products.data(), moments.data(), kMoments, workers);
  const double loss = sum_over(workers, window_count, 8, [&](Index first, Index last) {
    double sum = 0;
    for (Index i = first; i < last; ++i) sum += window_loss(&moments[i], window_count, floor);
    return sum;
  });
  windows.to_fine(moments.data(), products.data(), kMoments, workers);
  in_ranges(workers, n, 1, [=, at = products.data()](Index first, Index last) {
    HAMFLOW_INDEPENDENT for (Index i = first; i < last; ++i) {
      const T s = images.source[i], t = images.target[i], growth = images.growth[i];
      const T size = std::sqrt(growth * growth + least_growth * least_growth);
      const T terms[kMoments] = {1, s, t, s * s, t * t, s * t};
      T in_weight = 0;
      HAMFLOW_UNROLL for (int k = 0; k < kMoments; ++k) in_weight += at[k * n + i] * terms[k];
      const T in_t = at[kT * n + i] + 2 * t * at[kTT * n + i] + s * at[kST * n + i];
      images.target[i] = images.weights[i] * size * in_t;
      images.growth[i] = images.weights[i] * in_weight * growth / size;
    }
  });
  return loss;
}

// A value's shares in four neighbouring bins of a histogram, by the cubic B-spline.
template <class T>
struct Shares {
  using Four = Vector<T, 4>;

  HAMFLOW_INLINE Shares(T value, Index bins) {
    const T scale = T(bins - 5), free = 2 + scale * value;
    const T place = free > 1 ? std::min(free, T(bins - 2)) : 1;
    first = std::min(Index(place), bins - 3) - 1;
    const T t = place - T(first + 1);
    const Four cubes = {-1, 3, -3, 1}, squares = {3, -6, 3, 0};
    const Four lines = {-3, 0, 3, 0}, constants = {1, 4, 1, 0};
    values = (((cubes * t + squares) * t + lines) * t + constants) * (T(1) / 6);
    slopes = ((3 * cubes * t + 2 * squares) * t + lines) * (place == free ? scale / 6 : 0);
  }

  Index first;
  Four values, slopes;
};

template <class T>
double mutual_information(const Compared<T>& images, Index bins, const Workers& workers) {
  const Index cells = bins * bins;
  std::vector<double> parts(divide_up(images.count, kVoxelsInTask) * cells), joint(cells);
  in_ranges(workers, images.count, 1, [&](Index first, Index last) {
    double* const counts = &parts[first / kVoxelsInTask * cells];
    for (Index i = first; i < last; ++i) {
      const Shares<double> s(images.source[i], bins), t(images.target[i], bins);
      for (int k = 0; k < 4; ++k) {
        double* const row = counts + (s.first + k) * bins + t.first;
        store<4>(row, load<4>(row) + images.weights[i] * s.values[k] * t.values);
      }
    }
  });
  std::vector<double> of_target(bins);
  for (Index i = 0; i < Index(parts.size()); ++i) joint[i % cells] += parts[i];
  for (Index i = 0; i < cells; ++i) of_target[i % bins] += joint[i];

  double loss = 0;
  std::vector<T> prices(cells);  // the gradient in each count
  for (Index i = 0; i < cells; ++i) {
    if (!(joint[i] > 0)) continue;
    const double price = std::log(of_target[i % bins]) - std::log(joint[i]);
    loss += joint[i] * price;
    prices[i] = T(price);
  }
  in_ranges(workers, images.count, 1, [&](Index first, Index last) {
    for (Index i = first; i < last; ++i) {
      const Shares<T> s(images.source[i], bins), t(images.target[i], bins);
      Vector<T, 4> row{};
      for (int k = 0; k < 4; ++k)
        row += s.values[k] * load<4>(&prices[(s.first + k) * bins + t.first]);
      images.target[i] = images.weights[i] * total<T, 4>(row * t.slopes);
    }
  });
  return loss;
}

}  // namespace hamflow
