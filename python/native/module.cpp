#include "bindings.h"
#include "calls.h"

NB_MODULE(_native, module) {
  using namespace railio::python;
  // Daemon threads and modules' globals may well hold handles at exit.
  nb::set_leak_warnings(false);
  module.attr("version") = railio::version();
  bind_deferred(module);
  bind_work(module);
  bind_memory(module);
  bind_channels(module);
  bind_peers(module);
  bind_sessions(module);
  bind_engine(module);
}
