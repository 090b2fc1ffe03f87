// The copy kernel, for HIP and CUDA alike. It is compiled behind the text of device_code.h and
// copy_work.h, so it includes nothing.
// NOLINTBEGIN(modernize-avoid-c-arrays): there is no std::array on the GPU
namespace railio::gpu {

RAILIO_DEVICE unsigned lesser(unsigned a, unsigned b) { return a < b ? a : b; }

// Takes the lowest digit off `position`, and gives it.
RAILIO_DEVICE unsigned take_digit(unsigned& position, const Divisor& radix) {
  const unsigned rest = multiply_high(2 * position, radix.multiplier) >> radix.shift;
  const unsigned digit = position - rest * radix.value;
  position = rest;
  return digit;
}

// `side` may be a copy in registers, which cannot be indexed, so its dimensions come apart.
template <class Word, bool HasRows, unsigned Count>
RAILIO_DEVICE void locate(const SpanSide& side, const SpanSide::Dimension* dimensions,
                          const unsigned (&words)[Count], Address (&addresses)[Count]) {
  unsigned positions[Count];
  RAILIO_UNROLL
  for (unsigned k = 0; k < Count; ++k) {
    positions[k] = side.skip + words[k];
    addresses[k] = side.base + take_digit(positions[k], side.row_words) * sizeof(Word);
  }
  RAILIO_NO_UNROLL
  for (unsigned d = 0; HasRows && d < side.dimensions; ++d) {
    const SpanSide::Dimension dimension = dimensions[d];
    RAILIO_UNROLL
    for (unsigned k = 0; k < Count; ++k)
      addresses[k] += take_digit(positions[k], dimension.rows) * dimension.stride;
  }
  RAILIO_UNROLL
  for (unsigned k = 0; k < Count; ++k)
    addresses[k] += at<Address>(side.indices + positions[k] * sizeof(Address)) * side.page_stride;
}

// This thread's part of the span's own tiles from `tile` to `end`. Each run of `Run` of its words
// lies in one row on both sides, and so needs one address.
template <class Word, unsigned Run, bool HasRows>
RAILIO_DEVICE void copy_tiles(const Span& span, unsigned tile, unsigned end) {
  constexpr unsigned runs = words_per_thread / Run;
  // The most general loop has no registers to spare for the two sides.
  constexpr bool holds_sides = Run > 1 || !HasRows;
  const SpanSide from = span.from;
  const SpanSide to = span.to;
  const unsigned stop = lesser(span.words, end * tile_words);
  const unsigned member = thread_number() % team_threads;
  const unsigned offset = member / word_step * word_step * words_per_thread + member % word_step;
  RAILIO_NO_UNROLL
  for (unsigned first = tile * tile_words + offset; first < stop; first += tile_words) {
    unsigned words[runs];
    RAILIO_UNROLL
    for (unsigned k = 0; k < runs; ++k) {
      // A run past the end repeats the first, which spares each load and store a branch.
      const unsigned word = first + k * Run * word_step;
      words[k] = word < stop ? word : first;
    }
    // All addresses come before the first load, so that nothing waits between the loads.
    Address sources[runs];
    Address targets[runs];
    locate<Word, HasRows>(holds_sides ? from : span.from, span.from.dimension, words, sources);
    locate<Word, HasRows>(holds_sides ? to : span.to, span.to.dimension, words, targets);
    Word held[words_per_thread];
    RAILIO_UNROLL
    for (unsigned k = 0; k < words_per_thread; ++k)
      held[k] = at<Word>(sources[k / Run] + sizeof(Word) * (k % Run) * word_step);
    RAILIO_UNROLL
    for (unsigned k = 0; k < words_per_thread; ++k)
      at<Word>(targets[k / Run] + sizeof(Word) * (k % Run) * word_step) = held[k];
  }
}

RAILIO_DEVICE void copy_span(const Span& span, unsigned tile, unsigned end) {
  switch (span.loop) {
    case Loop::pages_512:
      return copy_tiles<WideWord, 4, false>(span, tile, end);
    case Loop::pages_256:
      return copy_tiles<WideWord, 2, false>(span, tile, end);
    case Loop::pages_16:
      return copy_tiles<WideWord, 1, false>(span, tile, end);
    case Loop::rows_256:
      return copy_tiles<WideWord, 2, true>(span, tile, end);
    case Loop::rows_16:
      return copy_tiles<WideWord, 1, true>(span, tile, end);
    case Loop::rows_8:
      return copy_tiles<Address, 1, true>(span, tile, end);
    case Loop::rows_4:
      return copy_tiles<unsigned, 1, true>(span, tile, end);
    case Loop::rows_2:
      return copy_tiles<unsigned short, 1, true>(span, tile, end);
    case Loop::rows_1:
      return copy_tiles<unsigned char, 1, true>(span, tile, end);
  }
}

// The spans of a copy are mostly of one length, and then the first guess is right.
RAILIO_DEVICE Address find_span(const Launch::Copy& copy, unsigned tile) {
  auto guess = static_cast<unsigned>((2 * Address{tile} + 1) * copy.span_density >> 32U);
  for (unsigned low = 0, high = copy.span_count;; guess = (low + high) / 2) {
    const Address address = copy.spans + guess * sizeof(Span);
    const Span& span = constant_at<Span>(address);
    if (tile < span.first_tile) {
      high = guess;
    } else if (tile >= span.end_tile) {
      low = guess + 1;
    } else {
      return address;
    }
  }
}

RAILIO_DEVICE void copy_range(const Launch::Copy& copy, unsigned tile, unsigned end) {
  for (Address next = find_span(copy, tile); tile < end; next += sizeof(Span)) {
    const Span& span = constant_at<Span>(next);
    const unsigned own_tile = tile - span.first_tile;
    tile = lesser(end, span.end_tile);
    copy_span(span, own_tile, tile - span.first_tile);
  }
}

// The launch's tiles are laid end to end, and each team takes one stretch of them.
RAILIO_KERNEL(block_threads) void railio_copy(const Launch launch) {
  const unsigned team = uniform((block_number() * block_threads + thread_number()) / team_threads);
  unsigned skip = team * launch.tiles_per_team;
  unsigned left = launch.tiles_per_team;
  RAILIO_NO_UNROLL
  for (unsigned i = 0; i < launch.count && left > 0; ++i) {
    const Launch::Copy copy = launch.copies[i];
    const unsigned passed = lesser(skip, copy.tiles);
    const unsigned taken = lesser(left, copy.tiles - passed);
    skip -= passed;
    left -= taken;
    if (taken > 0) copy_range(copy, copy.first_tile + passed, copy.first_tile + passed + taken);
  }
}

}  // namespace railio::gpu
// NOLINTEND(modernize-avoid-c-arrays)
