#include "engine/doctor/doctor.h"
#include "railio/engine.h"

namespace railio::detail {

Result<IOEngine> private_engine(Options options, const PlatformSource& platforms) {
  options.host = "127.0.0.1";
  options.port = 0;
  options.advertise = "";
  options.log_level = LogLevel::off;
  options.workers = 1;
  return platforms().and_then(std::bind_front(create_engine, "doctor", options));
}

Result<std::string> loop_back(const Options& options, const PlatformSource& platforms,
                              const std::shared_ptr<GpuRuntime>& gpu, int device) {
  // Many packets at any MTU.
  constexpr std::size_t size = 256 << 10;
  Bytes near(2 * size);
  for (std::size_t i = 0; i < size; ++i) near[i] = static_cast<std::byte>(1 + i % 251);
  Bytes host(size);
  RAILIO_TRY_GET(on_gpu, gpu ? gpu->allocate(device, size) : nullptr);

  RAILIO_TRY_GET(engine, private_engine(options, platforms));
  RAILIO_TRY_GET(local, engine.register_memory(near));
  RAILIO_TRY_GET(far, engine.register_address(gpu ? on_gpu.get() : host.data(), size));
  const auto session = engine.attach(far.descriptor()).and_then([&](const RemoteRegion& remote) {
    return engine.session(local, remote);
  });
  RAILIO_TRY(session);
  const How how{.deadline = *engine.options().connect_timeout};
  const auto wait = [](const Transfer& transfer) { return transfer.wait(); };
  RAILIO_TRY(session->write(0, 0, size, how).and_then(wait));
  RAILIO_TRY(session->read(size, 0, size, how).and_then(wait));
  if (!std::ranges::equal(std::span(near).first(size), std::span(near).last(size))) {
    return fail(
        ErrorCode::device,
        "the bytes that came back are wrong; check the IOMMU and PCIe ACS settings, and try "
        "relaxed_ordering=false or gpu_flush=true");
  }
  return session->explain();
}

}  // namespace railio::detail
