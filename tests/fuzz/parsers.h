#pragma once

#include <functional>
#include <map>
#include <string>

#include "railio/types.h"

namespace railio::fuzz {

/// Each feeds bytes to one kind of parser, and says whether they were accepted. It throws if what
/// was accepted is not sound; the sanitizers see to the rest.
const std::map<std::string, std::function<bool(ByteView)>>& parsers();

/// The owner's end of a stream, mapped copies included, and of a direct lane's slots.
bool frames(ByteView bytes);
bool slots(ByteView bytes);
/// A channel's end of a stream, and of a direct lane.
bool pieces(ByteView bytes);
bool signals(ByteView bytes);

}  // namespace railio::fuzz
