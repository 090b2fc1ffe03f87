#pragma once

#include <memory>
#include <optional>

#include "engine/api/platform.h"
#include "tests/backends/gpu/stand_in.h"
#include "tests/sim/fabric.h"
#include "tests/support/check.h"
#include "tests/support/test_disk.h"

namespace railio::test {

enum class Kind : std::uint8_t {
  host,
  allocated,
  gpu,
  second_gpu,
  pinned,
  virtual_gpu,
  file,
  cached_file
};

inline Kind usual_memory() {
  if (setting().on_gpu) return Kind::gpu;
  return setting().allocated ? Kind::allocated : Kind::host;
}
inline Kind usual_kind() { return setting().in_files ? Kind::file : usual_memory(); }

/// Memory of any kind, or a file, filled from a seed. Memory starts at an odd address inside its
/// allocation.
class Buffer {
 public:
  static constexpr std::size_t usual_lead = 4096 + 48;

  Buffer(std::size_t size, std::uint64_t seed, const std::shared_ptr<GpuRuntime>& gpu = {},
         int device = 0, std::size_t lead = usual_lead);
  /// In an allocation that is given, and may hold others.
  Buffer(std::shared_ptr<void> allocation, std::size_t lead, std::size_t size, std::uint64_t seed,
         std::shared_ptr<GpuRuntime> gpu, int device);
  Buffer(detail::SharedMemory memory, std::uint64_t seed)
      : Buffer(memory.bytes, 0, memory.size, seed, nullptr, 0) {
    shared_ = std::move(memory);
  }

  /// A file that has no name, so that none is ever left behind.
  static Buffer in_file(std::size_t size, std::uint64_t seed, std::optional<bool> direct);

  void* data() const { return data_; }
  std::filesystem::path path() const { return "/proc/self/fd/" + std::to_string(file_->get()); }
  std::size_t size() const { return size_; }
  Bytes read() const;
  void write(ByteView bytes) const;
  /// The region keeps the memory alive.
  Region register_with(const IOEngine& engine, RegionOptions options = {}) const;

 private:
  Buffer() = default;

  std::shared_ptr<GpuRuntime> gpu_;
  int device_ = 0;
  std::size_t size_ = 0;
  std::shared_ptr<void> allocation_;
  std::byte* data_ = nullptr;
  std::shared_ptr<detail::UniqueFd> file_;
  std::optional<bool> direct_;
  detail::SharedMemory shared_;
};

/// What engines under test run on: a backend, its devices, and a GPU. When it ends, it checks that
/// nothing simulated was misused or leaked, so it must outlive all that it made.
class Bed {
 public:
  enum class Role : std::uint8_t { initiator, target };

  /// As the command line chose.
  Bed() : Bed(setting().bed) {}
  explicit Bed(std::string name, std::optional<StandInGpu::Traits> gpu = {});
  Bed(const Bed&) = delete;
  Bed& operator=(const Bed&) = delete;
  ~Bed();

  /// The backend that its sessions use.
  const std::string& backend() const { return backend_; }
  const std::shared_ptr<GpuRuntime>& gpu() const { return gpu_; }
  /// Nothing, on a real GPU.
  const std::optional<StandInGpu>& stand_in() const { return stand_in_; }
  /// For a simulated bed.
  sim::Fabric& fabric() { return *fabric_; }

  /// For a test that misuses verbs on purpose.
  void expect_violation(std::string what) { expected_violations_.push_back(std::move(what)); }

  /// For the engines made after this.
  void use_clock(std::shared_ptr<detail::Clock> clock) { clock_ = std::move(clock); }

  /// Likewise.
  TestDisk& use_test_disk() { return disk_.emplace(); }

  /// Likewise. With the stand-in GPU, each is otherwise as if alone in its process.
  void share_process() { shares_process_ = true; }

  /// Likewise. Host memory then lies in `host_nodes`.
  void use_machine(topology::Machine machine, std::vector<int> host_nodes = {}) {
    machine_ = std::move(machine);
    host_nodes_ = std::move(host_nodes);
  }

  detail::Platform platform(const std::optional<std::vector<sim::Profile>>& nics = {});
  /// On a simulated bed, `nics` replaces the host's usual two.
  Result<IOEngine> try_engine(Role role, Options options = {},
                              const std::optional<std::vector<sim::Profile>>& nics = {});
  IOEngine engine(Role role, const Options& options = {}) {
    return must(try_engine(role, options));
  }
  Buffer buffer(std::size_t size, Kind kind = usual_kind());

 private:
  std::string name_;
  std::string backend_;
  std::optional<StandInGpu> stand_in_;
  std::shared_ptr<GpuRuntime> gpu_;
  std::optional<sim::Fabric> fabric_;
  std::shared_ptr<detail::Clock> clock_;
  std::optional<TestDisk> disk_;
  std::optional<topology::Machine> machine_;
  std::vector<int> host_nodes_;
  bool shares_process_ = false;
  std::uint64_t buffers_ = 0;
  std::vector<std::string> expected_violations_;
};

/// Two engines, with a session over pairs of buffers, and a model of what each should hold.
struct Pairing {
  struct Shape {
    std::size_t bytes = 1 << 20;
    /// The local and the remote kind of each pair.
    std::vector<std::pair<Kind, Kind>> kinds = {{usual_kind(), usual_kind()}};
    Options initiator{};
    Options target{};
  };

  Pairing(Bed& bed, const Shape& shape);
  explicit Pairing(Bed& bed) : Pairing(bed, {}) {}
  Pairing(Bed& bed, const Shape& shape, const IOEngine& from, const IOEngine& to);

  /// Has the model do what one piece of a transfer should.
  void model(bool read, std::size_t pair, std::uint64_t local_offset, std::uint64_t remote_offset,
             std::uint64_t size);
  /// Compares all of every buffer with the model: "same", or what differs.
  std::string difference() const;

  IOEngine initiator;
  IOEngine target;
  Peer peer;
  std::vector<Buffer> local;
  std::vector<Buffer> remote;
  std::vector<Bytes> local_model;
  std::vector<Bytes> remote_model;
  std::vector<Region> local_regions;
  std::vector<Region> target_regions;
  std::vector<RemoteRegion> remote_regions;
  Session session;

 private:
  Session set_up(Bed& bed, const Shape& shape);
};

/// Writes one half of the first pair and reads the other, and checks each.
void check_both_ways(Pairing& p);

/// A backend from outside the library, written against the public headers alone.
BackendFactory plugin_backend();

}  // namespace railio::test
