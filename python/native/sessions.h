#pragma once

#include <optional>
#include <vector>

#include "deferred.h"
#include "integers.h"

namespace railio::python {

/// The regions of a session that the engine caches. It lives for one call, whose caller holds the
/// same handles, so its drop never waits.
struct Pairing {
  IOEngine engine;
  std::vector<Region> local;
  std::vector<RemoteRegion> remote;
};

/// From the tuple that railio._how makes. Owns the lists that Pages points to.
class PagesOf {
 public:
  explicit PagesOf(const nb::tuple& fields)
      : indices_(fields[0], "indices"),
        stride_(fields[1], "stride"),
        offset_(fields[2], "offset"),
        row_stride_(fields[3], "row_stride") {}

  Pages operator*() {
    return {indices_.list(), stride_.any(), offset_.any(),
            row_stride_.selection().value_or(Integers())};
  }

 private:
  IntegersOf indices_;
  IntegersOf stride_;
  IntegersOf offset_;
  IntegersOf row_stride_;
};

/// From a list of native regions.
std::vector<Region> regions_in(const nb::list& regions);
/// From None, or a tuple: whether it is an event, its handle, and its device or None.
std::optional<After> after_of(nb::handle work);

}  // namespace railio::python
