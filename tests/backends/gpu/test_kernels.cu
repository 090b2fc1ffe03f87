// Kernels for the tests and the baselines. They are compiled behind the text of device_code.h.
// NOLINTBEGIN(modernize-avoid-c-arrays): there is no std::array on the GPU
namespace railio::gpu {

// As an application's kernel would read its pages: through the GPU's caches.
RAILIO_KERNEL(256) void read_words(unsigned long from, unsigned long to, unsigned words) {
  for (unsigned word = block_number() * 256 + thread_number(); word < words;
       word += block_count() * 256) {
    at<unsigned>(to + 4UL * word) = at<unsigned>(from + 4UL * word);
  }
}

// What a GPU does with no engine in the way: a kernel for one fixed layout, with 32-bit arithmetic.
// The same `count` pages move in each of 160 regions of 8 MiB. `pages` has the source's indices,
// and then the target's.
RAILIO_KERNEL(1024)
void reference_copy(unsigned long from, unsigned long to, unsigned long pages, unsigned count,
                    unsigned page_words) {
  constexpr unsigned depth = 4;
  constexpr unsigned region_words = (8 << 20) / 16;
  const unsigned words = 160 * count * page_words;
  const unsigned threads = block_count() * 1024;
  RAILIO_NO_UNROLL
  for (unsigned first = block_number() * 1024 + thread_number(); first < words;
       first += depth * threads) {
    WideWord held[depth];
    unsigned target[depth];
    RAILIO_UNROLL
    for (unsigned k = 0; k < depth; ++k) {
      const unsigned word = first + k * threads < words ? first + k * threads : words - 1;
      const unsigned piece = word / page_words;
      const unsigned base = piece / count * region_words + word % page_words;
      const unsigned long page = pages + 4UL * (piece % count);
      held[k] = at<WideWord>(from + 16UL * (base + at<unsigned>(page) * page_words));
      target[k] = base + at<unsigned>(page + 4UL * count) * page_words;
    }
    RAILIO_UNROLL
    for (unsigned k = 0; k < depth; ++k) at<WideWord>(to + 16UL * target[k]) = held[k];
  }
}

}  // namespace railio::gpu
// NOLINTEND(modernize-avoid-c-arrays)
