#include "engine/api/c/calls.h"

#include <cstdlib>
#include <utility>

namespace railio::c {
namespace {

Integers list_or(const railio_list& list, std::uint64_t single, const char* name) {
  return list.count > 0 ? Integers(array(list.values, list.count, name)) : Integers(single);
}

}  // namespace

void refuse(std::string_view argument, std::string_view why) {
  throw Failure({ErrorCode::invalid_argument, std::string(argument).append(" ").append(why)});
}

int32_t report(ErrorCode code, const char* message, railio_error* error) noexcept {
  if (error != nullptr) {
    const std::size_t length = strnlen(message, sizeof error->message - 1);
    error->code = static_cast<int32_t>(code);
    *std::copy_n(message, length, error->message) = '\0';
  }
  return static_cast<int32_t>(code);
}

int32_t report_exception(railio_error* error) noexcept {
  try {
    throw;
  } catch (const Failure& failure) {
    return report(failure.error().code, failure.error().message.c_str(), error);
  } catch (const std::bad_alloc&) {
    return report(ErrorCode::exhausted, "there is no memory", error);
  } catch (const std::exception& exception) {
    return report(ErrorCode::device, exception.what(), error);
  } catch (...) {
    return report(ErrorCode::device, "an unknown exception", error);
  }
}

std::size_t checked_size(std::size_t stated, std::size_t least, const char* name) {
  constexpr std::size_t most = 4096;
  if (stated < least || stated > most)
    refuse(name, "has a struct_size of " + std::to_string(stated) + "; start from RAILIO_INIT");
  return stated;
}

void check_unknown_fields(ByteView fields, const char* name) {
  if (std::ranges::all_of(fields, [](std::byte each) { return each == std::byte{0}; })) return;
  throw Failure({ErrorCode::unsupported,
                 name + (" sets a field that railio " + std::string(version())) + " lacks"});
}

char* copy_out(std::string_view text) {
  auto* const copy = static_cast<char*>(std::malloc(text.size() + 1));
  if (copy == nullptr) throw std::bad_alloc();
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

Access access_of(uint32_t access, Access usual) {
  if (access > RAILIO_ACCESS_WRITE) refuse("access", "is not a RAILIO_ACCESS_ value");
  return access == 0 ? usual : static_cast<Access>(access - RAILIO_ACCESS_LOCAL);
}

std::optional<After> after_of(const railio_after* after) {
  if (after == nullptr) return std::nullopt;
  if (after->kind != RAILIO_AFTER_EVENT && after->kind != RAILIO_AFTER_STREAM)
    refuse("after's kind", "is not a RAILIO_AFTER_ value");
  if (!std::in_range<int>(after->device)) refuse("after's device", "is out of range");
  const auto make = after->kind == RAILIO_AFTER_EVENT ? After::event : After::stream;
  return make(after->handle, after->has_device != 0 ? std::optional(static_cast<int>(after->device))
                                                    : std::nullopt);
}

Pages pages_of(const railio_pages* pages, const char* name) {
  const railio_pages own = read_struct(&required(pages, name), name);
  if (own.stride == 0 && own.strides.count == 0) refuse(name, "has no stride");
  return {array(own.indices.values, own.indices.count, "indices"),
          list_or(own.strides, own.stride, "strides"), list_or(own.offsets, own.offset, "offsets"),
          array(own.row_strides.values, own.row_strides.count, "row_strides")};
}

PageShape shape_of(const railio_page_shape* shape) {
  const railio_page_shape own = read_struct(&required(shape, "shape"), "shape");
  if (own.size == 0 && own.sizes.count == 0) refuse("shape", "has no size");
  return {list_or(own.sizes, own.size, "sizes"), list_or(own.rows, 1, "rows")};
}

}  // namespace railio::c
