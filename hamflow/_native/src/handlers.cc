// What XLA calls: checks of the arguments, batches, and the rules for points that are not finite.
//
// The arrays of a sum are the targets' and then, unless the ends are the same, the sources'. Each
// side has its points, its weights if it needs them, and then the tangents of those if the call has
// tangents. Axes before the last two are a batch, along which an input may have the length 1.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <new>
#include <vector>

#include "lattice.h"
#include "pairs.h"
#include "problem.h"
#include "processor.h"
#include "programs.h"
#include "workers.h"
#include "xla/ffi/api/ffi.h"

namespace hamflow {
namespace {

namespace ffi = xla::ffi;

constexpr Index kMostColumns = 6;
constexpr Index kMostPoints = std::numeric_limits<int>::max();

Index rows_of(const ffi::AnyBuffer& array) {
  return array.dimensions()[array.dimensions().size() - 2];
}

Index columns_of(const ffi::AnyBuffer& array) { return array.dimensions().back(); }

// The arrays of one call. The first holds the kernel's parameters.
class Call {
 public:
  Call(ffi::RemainingArgs inputs, ffi::RemainingRets outputs, Index ends, bool force, bool tangent)
      : ends_(Ends(ends)), force_(force), tangent_(tangent) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (auto array = inputs.get<ffi::AnyBuffer>(i); array.has_value()) inputs_.push_back(*array);
    }
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (auto array = outputs.get<ffi::AnyBuffer>(i); array.has_value())
        outputs_.push_back(**array);
    }
    valid_ =
        0 <= ends && ends <= 2 && (force || ends_ == Ends::kTargets) && have_one_type_and_batch();
    if (valid_) problem<float>(0, &valid_);
  }

  // Whether the arrays are as many and as large as the sums will take them to be.
  bool is_valid() const { return valid_; }
  bool is_single() const { return outputs_[0].element_type() == ffi::F32; }
  const ffi::AnyBuffer& parameters() const { return inputs_[0]; }
  Index columns() const { return columns_of(outputs_[0]); }

  Index batch_size() const {
    Index size = 1;
    for (std::size_t k = 0; k + 2 < rank(); ++k) size *= outputs_[0].dimensions()[k];
    return size;
  }

  // The part of an array that belongs to one member of the batch.
  template <class T>
  T* member(const ffi::AnyBuffer& array, Index index) const {
    Index offset = 0, stride = rows_of(array) * columns_of(array);
    for (std::size_t k = rank() - 2; k-- > 0 && index;) {
      const Index length = array.dimensions()[k], whole = outputs_[0].dimensions()[k];
      offset += index % whole % length * stride;
      stride *= length;
      index /= whole;
    }
    return static_cast<T*>(array.untyped_data()) + offset;
  }

  // One member of the batch. `valid` is cleared if an array is missing or of the wrong shape.
  template <class T>
  Problem<T> problem(Index index, bool* valid) const {
    Problem<T> problem;
    problem.ends = ends_;
    problem.force = force_;
    problem.tangent = tangent_;
    const Index dimensions = columns_of(inputs_[1]);
    *valid &= 1 <= dimensions && dimensions <= 3 && 1 <= columns() && columns() <= kMostColumns;
    problem.dimensions = dimensions;
    problem.columns = columns();

    std::size_t read = 1, written = 0;
    const auto next = [&](const auto& arrays, std::size_t& at, Index rows, Index columns) -> T* {
      *valid &=
          at < arrays.size() && rows_of(arrays[at]) == rows && columns_of(arrays[at]) == columns;
      return *valid ? member<T>(arrays[at++], index) : nullptr;
    };
    const auto next_side = [&](bool weighted, bool receives) {
      Side<T> side;
      side.count = read < inputs_.size() ? rows_of(inputs_[read]) : 0;
      *valid &= side.count <= kMostPoints;
      side.points.values = next(inputs_, read, side.count, dimensions);
      if (weighted) side.weights.values = next(inputs_, read, side.count, columns());
      if (tangent_) side.points.tangents = next(inputs_, read, side.count, dimensions);
      if (tangent_ && weighted) side.weights.tangents = next(inputs_, read, side.count, columns());
      if (receives) side.velocity = next(outputs_, written, side.count, columns());
      if (receives && force_) side.force = next(outputs_, written, side.count, dimensions);
      return side;
    };
    problem.targets = next_side(force_, true);
    problem.sources =
        ends_ == Ends::kSame ? problem.targets : next_side(true, ends_ == Ends::kBoth);
    *valid &= read == inputs_.size() && written == outputs_.size();
    return problem;
  }

 private:
  std::size_t rank() const { return outputs_[0].dimensions().size(); }

  bool have_one_type_and_batch() const {
    if (inputs_.size() < 2 || outputs_.empty() || rank() < 2) return false;
    const ffi::DataType type = outputs_[0].element_type();
    const auto suits = [&](const ffi::AnyBuffer& array, bool may_repeat) {
      bool good = array.element_type() == type && array.dimensions().size() == rank();
      for (std::size_t k = 0; good && k + 2 < rank(); ++k) {
        const Index length = array.dimensions()[k];
        good = length == outputs_[0].dimensions()[k] || (may_repeat && length == 1);
      }
      return good;
    };
    bool good = type == ffi::F32 || type == ffi::F64;
    for (const ffi::AnyBuffer& array : inputs_) good &= suits(array, true);
    for (const ffi::AnyBuffer& array : outputs_) good &= suits(array, false);
    return good;
  }

  std::vector<ffi::AnyBuffer> inputs_, outputs_;
  Ends ends_;
  bool force_, tangent_, valid_;
};

template <class T>
bool all_within(const T* coordinates, Index count, T limit) {
  int outside = 0;
  for (Index i = 0; i < count; ++i) outside |= !(std::abs(coordinates[i]) < limit);
  return !outside;
}

// Sums, and gives NaN for all that depends on a coordinate that is not under `limit` in size.
template <class T, class Sum>
void sum_or_fail(const Problem<T>& problem, T limit, Sum sum) {
  const Side<T>&targets = problem.targets, &sources = problem.sources;
  const int d = problem.dimensions;
  if (targets.count == 0 || sources.count == 0) return problem.fill(0);
  if (!all_within(sources.points.values, sources.count * d, limit)) return problem.fill(kNaN<T>);
  sum();
  if (problem.ends == Ends::kSame || all_within(targets.points.values, targets.count * d, limit))
    return;
  for (Index i = 0; i < targets.count; ++i) {
    if (!all_within(targets.points.values + i * d, d, limit))
      problem.fill(targets, i, i + 1, kNaN<T>);
  }
  problem.fill(sources, 0, sources.count, kNaN<T>);
}

Workers workers_in(ffi::ThreadPool& pool) {
  return {pool.num_threads(), [&pool](Workers::Job job) { pool.Schedule(std::move(job)); }};
}

// Calls sum(problem, parameters, workers) for each member of the batch.
template <class T, class Sum>
void sum_batch(const Call& call, ffi::ThreadPool& pool, T limit, Sum sum) {
  const Workers workers = workers_in(pool);
  const auto sum_member = [&](Index index, const Workers& its_workers) {
    bool valid = true;
    const Problem<T> problem = call.problem<T>(index, &valid);
    sum_or_fail(problem, limit,
                [&] { sum(problem, call.member<T>(call.parameters(), index), its_workers); });
  };
  const Index size = call.batch_size();
  if (size == 0) return;
  bool valid = true;
  const Problem<T> first = call.problem<T>(0, &valid);
  // Large members share out their own work. Small ones go whole, several to a task.
  constexpr Index kPairsInTask = 1 << 14, kLarge = 1 << 18;
  const Index pairs = (first.targets.count + 16) * (first.sources.count + 16);
  if (size == 1 || pairs > kLarge) {
    for (Index i = 0; i < size; ++i) sum_member(i, workers);
    return;
  }
  const Index each = divide_up(kPairsInTask, pairs);
  workers.run(divide_up(size, each), [&](Index task) {
    for (Index i = task * each; i < std::min(size, (task + 1) * each); ++i)
      sum_member(i, Workers());
  });
}

ffi::Error refusal() {
  return ffi::Error::InvalidArgument(
      "hamflow's native code got arguments that do not fit together");
}

// Calls run(zero) with a zero of the call's type. A lack of memory is an error and not NaN, since a
// search would take NaN for a step that was too long, and a shot would blame the flow.
template <class Run>
ffi::Error in_its_type(const Call& call, Run run) {
  try {
    call.is_single() ? run(float{}) : run(double{});
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted,
                      "Out of memory in hamflow's kernel sums. Use fewer points or float32, or "
                      "give the process more memory.");
  }
  return ffi::Error::Success();
}

// The parameters are a row of a rate and a weight for each Gaussian of a sum, or else no rows.
ffi::Error pairs(ffi::ThreadPool pool, Index ends, bool force, bool tangent, Index family,
                 ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  const Call call(inputs, outputs, ends, force, tangent);
  if (!call.is_valid() || columns_of(call.parameters()) != 2) return refusal();
  const Index terms = rows_of(call.parameters());
  if (family < 0 || family > (terms ? 0 : Index(Family::kMatern52))) return refusal();
  if (call.columns() > 3 && call.columns() != 6) return refusal();
  return in_its_type(call, [&](auto zero) {
    using T = decltype(zero);
    // Past this, the difference of two coordinates could overflow.
    constexpr T kLimit = std::numeric_limits<T>::max() / 2;
    sum_batch<T>(call, pool, kLimit,
                 [&](const Problem<T>& problem, const T* rows, const Workers& workers) {
                   sum_pairs(problem, Profile<T>(Family(family), rows, terms), workers);
                 });
  });
}

// The parameters are one row: the filter's taps.
ffi::Error lattice(ffi::ThreadPool pool, Index ends, bool force, bool tangent, Index order,
                   double nodes_per_width, Index most_bytes, ffi::RemainingArgs inputs,
                   ffi::RemainingRets outputs) {
  const Call call(inputs, outputs, ends, force, tangent);
  if (!call.is_valid() || rows_of(call.parameters()) != 1) return refusal();
  const Index taps = columns_of(call.parameters());
  if (taps < 1 || taps > kMostTaps) return refusal();
  if (!(call.is_single() ? has_order<float>(order) : has_order<double>(order))) return refusal();
  if (!(nodes_per_width > 0 && nodes_per_width <= kMostNodesPerWidth)) return refusal();
  return in_its_type(call, [&](auto zero) {
    using T = decltype(zero);
    sum_batch<T>(call, pool, kFarthest,
                 [&](const Problem<T>& problem, const T* row, const Workers& workers) {
                   sum_on_lattice<T>(problem,
                                     {int(order), T(nodes_per_width), row, int(taps), most_bytes},
                                     workers);
                 });
  });
}

// Runs a generated program on each group of a batch. An array holds a part for each group, or else
// it is an input that they all share. `_ballast` in `_lowering/_call.py` explains the first array.
ffi::Error program(ffi::ThreadPool pool, Index key, Index groups, ffi::AnyBuffer /* ballast */,
                   ffi::RemainingArgs inputs, ffi::RemainingRets outputs) {
  const Program* const found = Programs::find(key);
  if (!found) {
    return ffi::Error(ffi::ErrorCode::kNotFound,
                      "This shot was compiled in another process. Compile it again here, or pass "
                      "it between processes by jax.export.");
  }
  const std::size_t count = found->bytes.size();
  if (groups < 0 || inputs.size() + outputs.size() != count) return refusal();
  std::vector<char*> starts;
  std::vector<Index> strides;
  for (std::size_t i = 0; i < count; ++i) {
    const bool is_input = i < inputs.size();
    const ffi::AnyBuffer array = is_input ? *inputs.get<ffi::AnyBuffer>(i)
                                          : **outputs.get<ffi::AnyBuffer>(i - inputs.size());
    const Index size = array.size_bytes(), each = found->bytes[i];
    const bool is_shared = is_input && size == each;
    if (!is_shared && size != groups * each) return refusal();
    starts.push_back(static_cast<char*>(array.untyped_data()));
    strides.push_back(is_shared ? 0 : each);
  }
  // Groups differ in their numbers of steps, so each thread gets many tasks to even out the load.
  const Index each = groups / (32 * std::max<Index>(pool.num_threads(), 1)) + 1;
  try {
    workers_in(pool).run(divide_up(groups, each), [&](Index task) {
      const Workspace scratch(found->scratch_bytes);
      std::vector<void*> arrays(count);
      for (Index group = task * each; group < std::min(groups, (task + 1) * each); ++group) {
        for (std::size_t i = 0; i < count; ++i) arrays[i] = starts[i] + group * strides[i];
        found->run(arrays.data(), scratch.start());
      }
    });
  } catch (const std::bad_alloc&) {
    return ffi::Error(ffi::ErrorCode::kResourceExhausted,
                      "Out of memory in hamflow's shot. Take or save fewer steps, or give the "
                      "process more memory.");
  }
  return ffi::Error::Success();
}

auto binding() {
  return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<Index>("ends").Attr<bool>("force").Attr<bool>(
      "tangent");
}

XLA_FFI_DEFINE_HANDLER(kPairs, pairs,
                       binding().Attr<Index>("family").RemainingArgs().RemainingRets());
XLA_FFI_DEFINE_HANDLER(kLattice, lattice,
                       binding()
                           .Attr<Index>("order")
                           .Attr<double>("nodes_per_width")
                           .Attr<Index>("most_bytes")
                           .RemainingArgs()
                           .RemainingRets());
XLA_FFI_DEFINE_HANDLER(kProgram, program,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Attr<Index>("key")
                           .Attr<Index>("groups")
                           .Arg<ffi::AnyBuffer>()
                           .RemainingArgs()
                           .RemainingRets());

}  // namespace
}  // namespace hamflow

HAMFLOW_EXPORT XLA_FFI_Error* hamflow_pairs(XLA_FFI_CallFrame* frame) {
  return hamflow::kPairs(frame);
}

HAMFLOW_EXPORT XLA_FFI_Error* hamflow_lattice(XLA_FFI_CallFrame* frame) {
  return hamflow::kLattice(frame);
}

HAMFLOW_EXPORT XLA_FFI_Error* hamflow_program(XLA_FFI_CallFrame* frame) {
  return hamflow::kProgram(frame);
}

HAMFLOW_EXPORT void hamflow_add_program(std::int64_t key, void (*run)(void* const*, void*),
                                        std::int64_t scratch_bytes, const std::int64_t* bytes,
                                        std::int64_t count) {
  hamflow::Programs::add(key, {run, scratch_bytes, {bytes, bytes + count}});
}

HAMFLOW_EXPORT int hamflow_processor_level() { return hamflow::processor_level(); }
