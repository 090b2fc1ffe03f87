#pragma once

#include <string>
#include <vector>

/// A file that cannot be read counts as empty.
namespace railio::detail {

std::vector<std::string> read_words(const std::string& path);
/// The number that the file starts with, or -1, as the kernel gives for one that it does not know.
double read_number(const std::string& path);
/// The nearest PCI address in the path, since a subfunction or an auxiliary device hangs below its
/// PCI function. Empty if there is none.
std::string pci_above(const std::string& device);

}  // namespace railio::detail
