// Working memory.
#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <new>
#include <utility>
#include <vector>

#if defined(__linux__)
#include <sys/mman.h>
#endif

#include "vectors.h"

namespace hamflow {

// Uninitialised memory that starts on a cache line.
//
// A shot asks for the same large blocks at every stage, and the system would hand each over as
// fresh pages, which costs as much as the sum. So a few are kept from one call to the next.
class Block {
 public:
  explicit Block(std::size_t bytes) {
    if (bytes >= kLarge) spares().take(bytes, storage_);
    if (storage_.data) return;
    storage_.bytes = bytes >= kLarge ? bytes + bytes / 8 : bytes;  // a lattice grows as it moves
    storage_.data.reset(new char[storage_.bytes + kLine]);
#if defined(MADV_HUGEPAGE)
    if (bytes >= 2 * kHugePage) {
      madvise(aligned(kHugePage), (storage_.bytes / kHugePage - 1) * kHugePage, MADV_HUGEPAGE);
    }
#endif
  }

  ~Block() {
    if (storage_.data && storage_.bytes >= kLarge) spares().keep(storage_);
  }

  Block(Block&&) = default;

  void* data() const { return aligned(kLine); }

 private:
  static constexpr std::size_t kLine = 64, kLarge = 1 << 17, kHugePage = 1 << 21;

  struct Storage {
    std::unique_ptr<char[]> data;
    std::size_t bytes = 0;
  };

  class Spares {
   public:
    // Moves the smallest spare of at least this size, if there is one, to `storage`.
    void take(std::size_t bytes, Storage& storage) {
      const std::lock_guard<std::mutex> lock(mutex_);
      Storage* best = nullptr;
      for (Storage& spare : kept_) {
        if (spare.bytes >= bytes && (!best || spare.bytes < best->bytes)) best = &spare;
      }
      if (best && best->bytes <= 4 * bytes) std::swap(storage, *best);
    }

    // Puts it first, and lets the oldest go.
    void keep(Storage& storage) {
      const std::lock_guard<std::mutex> lock(mutex_);
      std::size_t bytes = 0;
      for (Storage& spare : kept_) {
        if (!storage.data) break;
        std::swap(storage, spare);
      }
      for (Storage& spare : kept_) {
        if ((bytes += spare.bytes) > kMostBytes) spare = Storage();
      }
    }

   private:
    static constexpr std::size_t kMostBytes = std::size_t{384} << 20;
    std::mutex mutex_;
    Storage kept_[16];
  };

  static Spares& spares() {
    static Spares* const shared = new Spares;  // never destroyed: a thread may outlive main
    return *shared;
  }

  void* aligned(std::size_t alignment) const {
    char* const start = storage_.data.get();
    return start + (alignment - reinterpret_cast<std::uintptr_t>(start) % alignment) % alignment;
  }

  Storage storage_;
};

// An uninitialised array of a trivial type.
template <class T>
class Scratch {
 public:
  explicit Scratch(Index count)
      : block_(count * sizeof(T)), data_(static_cast<T*>(block_.data())) {}

  T* data() const { return data_; }
  T& operator[](Index i) const { return data_[i]; }

 private:
  Block block_;
  T* data_;
};

}  // namespace hamflow
