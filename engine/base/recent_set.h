#pragma once

#include <list>
#include <set>

namespace railio::detail {

/// A set that forgets its oldest item when it is full.
template <class T>
class RecentSet {
 public:
  explicit RecentSet(std::size_t most) : most_(most) {}

  bool contains(const T& item) const { return items_.contains(item); }
  void erase(const T& item) { items_.erase(item); }

  /// False if it was there already.
  bool insert(const T& item) {
    if (!items_.insert(item).second) return false;
    order_.push_back(item);
    if (order_.size() > most_) {
      items_.erase(order_.front());
      order_.pop_front();
    }
    return true;
  }

 private:
  std::size_t most_;
  std::set<T> items_;
  std::list<T> order_;
};

}  // namespace railio::detail
