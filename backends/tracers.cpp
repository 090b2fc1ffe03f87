#include "backends/builtin.h"
#include "backends/library.h"
#include "engine/base/errors.h"
#include "engine/base/text.h"

namespace railio::detail {
namespace {

Result<Tracer> bind_tracer(const std::vector<std::string>& files, const char* start,
                           const char* stop) {
  RAILIO_TRY_GET(symbols, load_library(files));
  Binder bind(symbols);
  const Tracer tracer{.start = bind.require(start), .stop = bind.require(stop)};
  return bind.check(files.front()).map([&] { return tracer; });
}

}  // namespace

Result<Tracer> load_tracer(std::string_view name) {
  if (lowered(name) == "roctx") {
    return bind_tracer(
        {"librocprofiler-sdk-roctx.so.1", "librocprofiler-sdk-roctx.so.0", "libroctx64.so.4"},
        "roctxRangeStartA", "roctxRangeStop");
  }
  if (lowered(name) == "nvtx") {
    return bind_tracer({"libnvtx3interop.so.1", "libnvToolsExt.so.1"}, "nvtxRangeStartA",
                       "nvtxRangeEnd");
  }
  return fail(ErrorCode::invalid_argument, "'{}' is neither roctx nor nvtx", name);
}

}  // namespace railio::detail
