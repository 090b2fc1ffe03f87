#include "tests/support/source_root.h"

std::string railio::test::source_root() { return RAILIO_CHECKOUT; }
