// Tasks on XLA's own threads.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

#include "vectors.h"

namespace hamflow {

// Callers cut their work into tasks by its size alone, and no two tasks add to one number. So a
// result has the same bits whichever thread takes a task, and however many threads there are.
class Workers {
 public:
  using Job = std::function<void()>;

  Workers() = default;  // the calling thread alone
  Workers(Index threads, std::function<void(Job)> schedule)
      : threads_(threads), schedule_(std::move(schedule)) {}

  // Runs task(0), …, task(count − 1). The caller works too, and waits only for tasks that have
  // begun, so a busy pool cannot block it. If memory runs out in any task, this throws.
  void run(Index count, const std::function<void(Index)>& task) const {
    if (count <= 1 || threads_ <= 1) {
      for (Index i = 0; i < count; ++i) task(i);
      return;
    }
    // A helper that starts late finds no task left, and touches nothing but the queue.
    const auto queue = std::make_shared<Queue>(count, &task);
    try {
      for (Index i = 1; i < std::min(count, threads_); ++i) schedule_([queue] { queue->drain(); });
    } catch (const std::bad_alloc&) {  // fewer helpers do the same work
    }
    queue->drain();
    queue->wait();
    if (queue->failed) throw std::bad_alloc();
  }

 private:
  struct Queue {
    Queue(Index count, const std::function<void(Index)>* task) : count(count), task(task) {}

    void drain() {
      for (Index i = next++; i < count; i = next++) {
        try {
          (*task)(i);
        } catch (const std::bad_alloc&) {
          failed = true;
        }
        if (++done == count) {
          const std::lock_guard<std::mutex> lock(mutex);
          finished.notify_one();
        }
      }
    }

    // Waking a thread takes longer than many tasks do, so it yields for a moment before it sleeps.
    void wait() {
      const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
      while (done < count && std::chrono::steady_clock::now() < patience) std::this_thread::yield();
      if (done == count) return;
      std::unique_lock<std::mutex> lock(mutex);
      finished.wait(lock, [this] { return done == count; });
    }

    const Index count;
    const std::function<void(Index)>* const task;
    std::atomic<Index> next{0}, done{0};
    std::atomic<bool> failed{false};
    std::mutex mutex;
    std::condition_variable finished;
  };

  Index threads_ = 1;
  std::function<void(Job)> schedule_;
};

}  // namespace hamflow
