#pragma once

#include <sys/uio.h>

#include <span>

#include "railio/error.h"

/// Touching a page of a mapped file that has shrunk, or whose disk is full or has failed, raises
/// SIGBUS. These have the kernel make the copy, which gives an error in its place.
namespace railio::detail {

/// Whether the system lets this process make such copies.
bool has_checked_copies();

/// `pages` are at most IOV_MAX, and as long together as the buffer.
Status checked_gather(std::span<const iovec> pages, std::span<std::byte> to);
Status checked_scatter(std::span<const std::byte> from, std::span<const iovec> pages);

/// For a word that the CPU is about to change.
Status check_present(std::byte* word);

}  // namespace railio::detail
