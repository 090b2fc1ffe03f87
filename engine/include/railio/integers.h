#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <ranges>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "railio/export.h"

namespace railio {

template <class R>
concept IntegerArray = std::ranges::contiguous_range<R> && std::ranges::sized_range<R> &&
                       std::integral<std::ranges::range_value_t<R>>;

/// An argument that is one integer, or a list of any integer type.
///
/// A named array is viewed, and must outlive this object; anything else is copied. A transfer takes
/// its own copy at the call, so the array may be reused as soon as the call returns.
class RAILIO_API Integers {
 public:
  /// One value between braces, where they may be of different types.
  struct Item {
    template <std::integral T>
    Item(T value) : bits(static_cast<std::uint64_t>(value)), negative(std::cmp_less(+value, 0)) {}
    std::uint64_t bits;
    bool negative;
  };

  Integers() = default;

  template <std::integral T>
  Integers(T value)
      : single_(static_cast<std::uint64_t>(value)), size_(1), signed_(std::is_signed_v<T>) {}

  Integers(std::initializer_list<Item> items) : size_(items.size()) {
    owned_.reserve(size_);
    for (const Item& item : items) {
      owned_.push_back(item.bits);
      signed_ |= item.negative;
    }
  }

  template <IntegerArray R>
  Integers(R&& values)
      : size_(std::ranges::size(values)), signed_(std::is_signed_v<std::ranges::range_value_t<R>>) {
    if constexpr (std::ranges::borrowed_range<R>) {
      viewed_ = std::ranges::data(values);
      width_ = sizeof(std::ranges::range_value_t<R>);
    } else {
      owned_.assign(std::ranges::begin(values), std::ranges::end(values));
    }
  }

  Integers(std::vector<std::uint64_t>&& values) : owned_(std::move(values)), size_(owned_.size()) {}

  std::size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }

  /// Fills `out`, which holds size() values. Returns the position of the first negative value.
  std::optional<std::size_t> copy_to(std::span<std::uint64_t> out) const;

 private:
  const void* viewed_ = nullptr;
  std::vector<std::uint64_t> owned_;
  std::uint64_t single_ = 0;
  std::size_t size_ = 0;
  std::size_t width_ = sizeof(std::uint64_t);
  bool signed_ = false;
};

/// Integers that must be a list, so that a missing pair of braces does not compile.
class IntegerList : public Integers {
 public:
  IntegerList() = default;
  IntegerList(std::initializer_list<Item> items) : Integers(items) {}
  template <IntegerArray R>
  IntegerList(R&& values) : Integers(std::forward<R>(values)) {}
};

/// An optional list of a session's pairs. `{}` gives no list, which an empty array is not.
class Selection : public std::optional<Integers> {
 public:
  Selection() = default;
  Selection(std::initializer_list<Integers::Item> items) : optional(std::in_place, items) {}
  template <class T>
    requires std::integral<std::remove_cvref_t<T>> || IntegerArray<T>
  Selection(T&& values) : optional(std::in_place, std::forward<T>(values)) {}
};

}  // namespace railio
