// The workers of one domain: merging them, starting and stopping their engines, and locking them all.
//
// Workers only read what a domain's endpoints share: address tables, regions and Mrs. Whoever changes that holds all
// their locks, so no data call takes a lock of the domain's.
#pragma once

#include <list>

#include "runtime/service.hpp"

namespace xfer {

// Its calls are without any worker's lock.
class Workers {
 public:
  explicit Workers(const Settings& settings) : has_service_(settings.progress_thread), is_single_(!has_service_) {}

  // For descriptors of the domain's own, which any thread may add.
  Reactor& reactor();
  // The worker of a new endpoint, queue or counter.
  WorkerRef make();

  void join(const WorkerRef& one, const WorkerRef& other);
  // For a counter that any endpoint of the domain may raise, future ones too.
  void join_all(const WorkerRef& counter);

  // `make` runs with the worker's lock, and puts an engine into `engine`.
  void start(const WorkerRef& worker, std::optional<Engine>& engine, const std::function<void(Reactor&)>& make);
  // Waits, within the peer deadline, until a close that has begun is over.
  static void await_closing(const WorkerRef& worker, Engine& engine);
  // Closes the engine silently and destroys it. `last_look` runs in between, with the lock.
  void stop(const WorkerRef& worker, std::optional<Engine>& engine, const std::function<void(Worker&)>& last_look);

  // The service thread leaves the domain alone from now on. No engine may be running.
  void stop_service() { running_.clear(); }

  // Holds the lock of every worker that has an engine.
  class LockAll {
   public:
    explicit LockAll(Workers& workers);

    template <typename Visit>
    void for_each_engine(Visit visit) const {
      for (const Locked& worker : locked_) std::ranges::for_each(worker->engines(), visit);
    }

   private:
    std::lock_guard<std::mutex> control_;
    std::list<Locked> locked_;
  };

 private:
  // A worker that has an engine, or the first worker.
  struct Running {
    explicit Running(const std::shared_ptr<Worker>& which) : worker(which) {}

    WorkerRef worker;
    std::optional<Serviced> serviced;
  };

  static const std::shared_ptr<Worker>& root_of(const WorkerRef& ref);
  std::list<Running>::iterator find(const WorkerRef& worker);
  void merge(const WorkerRef& one, const WorkerRef& other);

  std::mutex control_;  // taken before any worker's lock. Only its holder takes several of those
  const bool has_service_;
  // All endpoints share the first worker. Without the service thread, only so does reading any queue progress them all.
  bool is_single_;
  const WorkerRef first_;
  std::list<Running> running_;
};

}  // namespace xfer
