// Machine code that Python has generated for small systems, and the memory in which it works.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "vectors.h"

namespace hamflow {

// One call of `run` computes one group of a batch. `arrays` has the inputs and then the outputs.
struct Program {
  void (*run)(void* const* arrays, void* scratch);
  Index scratch_bytes;
  std::vector<Index> bytes;  // of each array, for one group
};

// Compiled code names its program by a digest and not by an address, so that it stays valid when
// another process takes it from JAX's cache. Programs are never removed.
class Programs {
 public:
  static void add(std::int64_t key, Program program) {
    const std::lock_guard<std::mutex> lock(all().mutex_);
    all().programs_.emplace(key, std::move(program));
  }

  static const Program* find(std::int64_t key) {
    const std::lock_guard<std::mutex> lock(all().mutex_);
    const auto found = all().programs_.find(key);
    return found == all().programs_.end() ? nullptr : &found->second;
  }

 private:
  // It is never destroyed, since XLA's threads may still be running while the process exits.
  static Programs& all() {
    static auto* const instance = new Programs;
    return *instance;
  }

  std::mutex mutex_;
  std::unordered_map<std::int64_t, Program> programs_;
};

// Uninitialised memory for the runs of one task. Each thread keeps a small block between calls,
// because fresh pages would cost more than many a run.
class Workspace {
 public:
  explicit Workspace(Index bytes) {
    constexpr Index kMostKept = 16 << 20;
    thread_local Block kept;
    Block& block = bytes <= kMostKept ? kept : own_;
    const Index lines = bytes / Index(sizeof(Line)) + 1;
    if (block.count < lines) block = {std::unique_ptr<Line[]>(new Line[lines]), lines};
    start_ = block.lines.get();
  }

  void* start() const { return start_; }

 private:
  struct alignas(64) Line {
    char bytes[64];
  };
  struct Block {
    std::unique_ptr<Line[]> lines;
    Index count = 0;
  };

  Block own_;
  void* start_;
};

}  // namespace hamflow
