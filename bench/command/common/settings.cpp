#include "command/common/settings.h"

#include "command/common/errors.h"

namespace railio::bench {

Options options_from(const Settings& settings) {
  Options options;
  for (const std::string_view setting : settings) {
    const std::size_t equals = setting.find('=');
    must(options.set(setting.substr(0, equals), setting.substr(equals + 1)));
  }
  must(options.resolved());
  return options;
}

}  // namespace railio::bench
