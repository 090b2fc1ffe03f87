#pragma once

#include "engine/api/platform.h"
#include "engine/paths/data_paths.h"
#include "engine/peer/outbound_peers.h"
#include "engine/transport/registrar.h"

namespace railio::detail {

/// One engine: it owns the parts, wires them together, and starts and ends them. Only the handles
/// and the doctor use it; each part is given the others that it needs.
class Core final : public Runtime {
 public:
  static Result<std::shared_ptr<Core>> create(std::string_view name, const Options& options,
                                              Platform platform);

  Core(std::string_view engine_name, Options resolved, Platform& platform);
  ~Core() { release(); }

  /// Without the lock.
  void close() noexcept;
  Stats snapshot() const;
  /// Gives the outcome that is set once nothing is under way.
  std::shared_ptr<Outcome> drain();

  // Fixed once the engine has started.
  /// The engine's endpoint. If the option `secret` is set, its key is that secret.
  control::Endpoint self;
  /// As `self` would be with nothing advertised.
  control::Address listening_at;

 private:
  /// A backend may use what its factory holds.
  std::vector<BackendFactory> factories_;
  BackendContext context_;
  Transports transports_;
  Placement placement_;
  ControlDispatcher control_;
  GpuEvents gpu_events_{*this};

 public:
  Gpus gpus;
  Files files;
  WorkerPool workers;
  const LaneContext lanes{*this, transports_, control_, workers};
  RegionTable regions{*this, placement_};
  Registrar registrar{*this, transports_, gpus, placement_, regions};
  Guarded<LateRegistrar> late_registrar{*this, transports_, registrar};
  Guarded<NotificationManager> events{*this};
  Guarded<LeaseTable> leases{*this, events.unchecked(), gpu_events_};
  Guarded<Channels> channels{*this};

 private:
  DataPaths paths_;
  TransferRegistry transfers_{*this, events.unchecked(), gpu_events_};
  Guarded<InboundPeers> inbound_;

 public:
  Guarded<OutboundPeers> peers;
  /// Their watchers are woken too if the engine fails.
  Guarded<WeakList<Outcome>> watched;

 private:
  Status start(const Platform& platform);
  Status start_backends(const Platform& platform);
  Status listen();
  /// What the backends and the kernel say now.
  struct Ports {
    /// For each transport.
    std::vector<std::vector<RailInfo>> rails;
    std::vector<Bytes> descriptions;
    std::vector<std::string> hosts;
  };
  /// It may block.
  Ports read_ports() const;
  void add_rails(const Ports& ports);
  control::Introduction introduce(const Ports& ports) const;
  void introduce_anew();
  void report_loss(PeerLost event);
  void run_later(Seconds delay, Task task);
  void check_drained();
  void wind_down();
  void release();
  void stop_after_failure() noexcept;

  /// Why backends passed over ports that are out of order.
  std::vector<std::string> faults_;
  Guarded<std::size_t> introductions_due_{0U};
  /// Set while a drain is awaited.
  Guarded<std::shared_ptr<Outcome>> drained_;

  Mutex close_mutex_;
};

}  // namespace railio::detail
