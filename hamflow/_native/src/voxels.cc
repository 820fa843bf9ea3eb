// What Python calls for images. It calls directly and not through XLA, since XLA would compile
// each call anew for every size of image, and that takes longer than a whole search.
//
// `_native/voxels.py` has checked the arrays. Each function returns false if memory ran out.
#include <algorithm>
#include <array>
#include <new>
#include <system_error>
#include <thread>

#include "cubic.h"
#include "problem.h"
#include "voxel_loss.h"
#include "workers.h"

namespace hamflow {
namespace {

// Calls run(zero, dimensions, workers), with a zero of the type and the dimensions as a constant.
template <class Run>
bool on_threads(bool is_single, int dimensions, Index threads, Run run) {
  const Workers workers(threads, [](Workers::Job job) {
    try {
      std::thread(std::move(job)).detach();
    } catch (const std::system_error&) {  // fewer helpers do the same work
    }
  });
  try {
    with_constant<2, 3>(dimensions, [&](auto constant) {
      is_single ? run(float{}, constant, workers) : run(double{}, constant, workers);
    });
  } catch (const std::bad_alloc&) {
    return false;
  }
  return true;
}

}  // namespace

HAMFLOW_EXPORT bool hamflow_voxel_loss(bool is_single, int dimensions, Index threads,
                                       const VoxelArguments* given, const void* nodes, double* loss,
                                       void* gradient) {
  return on_threads(is_single, dimensions, threads, [&](auto zero, auto d, const Workers& workers) {
    using T = decltype(zero);
    *loss = VoxelLoss<T, decltype(d)::value>(*given, workers)
                .evaluate(static_cast<const T*>(nodes), static_cast<T*>(gradient));
  });
}

// `places` has a row of fractional indices for each of the `count` values.
HAMFLOW_EXPORT bool hamflow_cubic(bool is_single, int dimensions, Index threads, const void* voxels,
                                  const Shape* shape, const void* places, Index count,
                                  void* values) {
  return on_threads(is_single, dimensions, threads, [&](auto zero, auto d, const Workers& workers) {
    using T = decltype(zero);
    constexpr int D = decltype(d)::value;
    const Cubic<T, D> image(static_cast<const T*>(voxels), *shape);
    in_ranges(workers, count, 1, [&](Index first, Index last) {
      for (Index i = first; i < last; ++i) {
        std::array<T, D> place;
        std::copy_n(static_cast<const T*>(places) + i * D, D, place.begin());
        static_cast<T*>(values)[i] = image.at(place).value;
      }
    });
  });
}

}  // namespace hamflow
