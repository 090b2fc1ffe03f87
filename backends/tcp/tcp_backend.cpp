#include "backends/tcp/tcp_backend.h"

namespace railio::tcp {
namespace {

/// A lane is a further connection to the peer's one port, which the engine has opened and
/// authenticated. It carries the packed path.
class TcpBackend final : public Backend {
 public:
  explicit TcpBackend(const Options& options)
      : connections_(static_cast<std::uint32_t>(*options.tcp_connections)) {}

  Path path() const override { return Path::packed; }
  std::vector<RailInfo> rails() const override { return {{"tcp"}}; }
  bool needs_connection() const override { return true; }

  Result<std::vector<RailPair>> pairs(const PeerRails& /*peer*/) const override {
    return std::vector{RailPair{.lanes = connections_}};
  }

  Result<std::unique_ptr<Lane>> open_lane(LaneSpec spec) override {
    return std::move(spec.connection);
  }

 private:
  std::uint32_t connections_;
};

}  // namespace

BackendFactory backend_factory() {
  return {"tcp", [](const BackendContext& context) -> Result<std::unique_ptr<Backend>> {
            return std::make_unique<TcpBackend>(context.options);
          }};
}

}  // namespace railio::tcp
