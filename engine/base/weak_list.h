#pragma once

#include <memory>
#include <vector>

namespace railio::detail {

/// Refers to objects without keeping them alive.
template <class T>
class WeakList {
 public:
  void add(const std::shared_ptr<T>& item) {
    if (!items_.empty() && items_.back().lock() == item) return;
    if (items_.size() == items_.capacity()) {
      std::erase_if(items_, [](const auto& old) { return old.expired(); });
      items_.reserve(2 * items_.size());
    }
    items_.push_back(item);
  }

  /// Allocates nothing.
  void for_each(auto visit) const {
    for (const auto& weak : items_) {
      if (const auto item = weak.lock()) visit(item);
    }
  }

  std::vector<std::shared_ptr<T>> alive() const {
    std::vector<std::shared_ptr<T>> alive;
    for_each([&](const auto& item) { alive.push_back(item); });
    return alive;
  }

 private:
  std::vector<std::weak_ptr<T>> items_;
};

/// Visits a map's shared pointers in order. `visit` may erase any entry, its own included.
template <class Map, class Visit>
void for_each_value(const Map& map, Visit visit) {
  for (auto next = map.begin(); next != map.end();) {
    const auto [key, value] = *next;
    visit(*value);
    next = map.upper_bound(key);
  }
}

}  // namespace railio::detail
