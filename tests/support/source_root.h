#pragma once

#include <string>

namespace railio::test {

/// The checkout that the tests were built from. Only one small file is compiled with that path, so
/// that ccache serves all others to any checkout.
std::string source_root();

}  // namespace railio::test
