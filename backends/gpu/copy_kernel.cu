// The gather/scatter kernel, for HIP and CUDA alike. It is compiled at run time, behind the text of
// railio/segment.h, so it may include nothing.
namespace railio {

using Word = Segment::Word;

struct alignas(16) WideWord {
  Word low, high;
};

struct Layout {
  const Segment* segments;
  const Word* indices;
  unsigned segment_count;

  // Where a byte of the segments' pages lies, counting as if they were laid end to end.
  __device__ Word address_of(Word position) const {
    unsigned low = 0;
    for (unsigned high = segment_count; high - low > 1;) {
      const unsigned middle = (low + high) / 2;
      (segments[middle].begin <= position ? low : high) = middle;
    }
    const Segment& segment = segments[low];
    const Word into_segment = position - segment.begin;
    const Word page = into_segment / segment.page_bytes;
    const Word into_page = into_segment - page * segment.page_bytes;
    Word address = segment.base + indices[segment.first + page] * segment.stride;
    if (segment.dimensions == 0) return address + into_page;
    Word row = into_page / segment.size;
    address += into_page - row * segment.size;
    for (unsigned d = 0; d < segment.dimensions; ++d) {
      address += row % segment.rows[d] * segment.row_stride[d];
      row /= segment.rows[d];
    }
    return address;
  }
};

// Neighbouring threads take neighbouring words, so the packed side is read or written in full
// lines.
template <class T>
__device__ void copy_words(const Layout& layout, void* packed, Word skip, Word length,
                           bool scatter) {
  // Each thread has several loads under way before its first store, to cover the bus's latency.
  constexpr unsigned depth = 4;
  const Word words = length / sizeof(T);
  const Word threads = Word{gridDim.x} * blockDim.x;
  for (Word first = Word{blockIdx.x} * blockDim.x + threadIdx.x; first < words;
       first += depth * threads) {
    T held[depth] = {};
    T* target[depth] = {};
    for (unsigned k = 0; k < depth; ++k) {
      const Word word = first + k * threads;
      if (word >= words) break;
      T* const in_page = reinterpret_cast<T*>(layout.address_of(skip + word * sizeof(T)));
      T* const in_pack = static_cast<T*>(packed) + word;
      held[k] = scatter ? *in_pack : *in_page;
      target[k] = scatter ? in_page : in_pack;
    }
    for (unsigned k = 0; k < depth; ++k) {
      if (target[k] != nullptr) *target[k] = held[k];
    }
  }
}

// Every address, size and stride is a multiple of `word_bytes`.
extern "C" __global__ void __launch_bounds__(512)
    railio_copy(const Segment* segments, unsigned segment_count, const Word* indices, void* packed,
                Word skip, Word length, unsigned word_bytes, unsigned scatter) {
  const Layout layout{segments, indices, segment_count};
  switch (word_bytes) {
    case 16:
      return copy_words<WideWord>(layout, packed, skip, length, scatter != 0);
    case 8:
      return copy_words<Word>(layout, packed, skip, length, scatter != 0);
    case 4:
      return copy_words<unsigned>(layout, packed, skip, length, scatter != 0);
    case 2:
      return copy_words<unsigned short>(layout, packed, skip, length, scatter != 0);
    default:
      return copy_words<unsigned char>(layout, packed, skip, length, scatter != 0);
  }
}

}  // namespace railio
