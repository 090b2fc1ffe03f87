#pragma once

#include <optional>
#include <vector>

#include "courier.h"

namespace railio::python {

/// The regions of a session that the engine caches. It lives for one call, whose caller holds the
/// same handles, so its drop never waits.
struct Pairing {
  IOEngine engine;
  std::vector<Region> local;
  std::vector<RemoteRegion> remote;
};

/// From a list of native regions.
std::vector<Region> regions_in(const nb::list& regions);
/// From None, or a tuple: whether it is an event, its handle, and its device or None.
std::optional<After> after_of(nb::handle work);

}  // namespace railio::python
