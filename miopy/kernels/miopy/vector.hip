// Elements and vectors of any dtype, read and written as floats.
//
// Each kernel is compiled twice, as needed. With MIOPY_ALIGNED, every operand of more than one
// element starts on a 16-byte boundary; without, only on its element's.
#pragma once
#include "miopy/math.hip"

namespace miopy {

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;

template <class T>
MIOPY_INLINE float to_float(T x) {
  if constexpr (is_same<T, f16>) {
    return half_to_float(x.bits);
  } else if constexpr (is_same<T, bf16>) {
    return bit_cast<float>(u32(x.bits) << 16);
  } else {
    return float(x);
  }
}

template <class T>
MIOPY_INLINE T from_float(float x) {
  if constexpr (is_same<T, f16>) {
    return {u16(pack_halves(x, 0))};
  } else if constexpr (is_same<T, bf16>) {
    return {u16(pack_bfloats(x, 0))};
  } else {
    return T(x);
  }
}

// N consecutive elements, N a power of two, packed in registers as they are in memory.
template <class T, int N>
struct Vector {
  static constexpr int bytes = N * sizeof(T);
  static constexpr int alignment = bytes < 16 ? bytes : 16;
  static constexpr int size_in_words = (bytes + 3) / 4;
  u32 words[size_in_words];

  // `i` must be known at compile time, as in an unrolled loop, or the words leave the registers.
  MIOPY_INLINE float operator[](int i) const {
    if constexpr (sizeof(T) == 8) {
      return float(T(words[2 * i] | u64(words[2 * i + 1]) << 32));
    } else if constexpr (sizeof(T) == 4) {
      return float(bit_cast<T>(words[i]));
    } else if constexpr (is_same<T, bf16>) {
      return bit_cast<float>(i % 2 ? words[i / 2] & 0xffff0000 : words[i / 2] << 16);
    } else if constexpr (is_same<T, f16>) {
      return half_to_float(words[i / 2] >> i % 2 * 16);
    } else {
      return float(T(words[i / 4] >> i % 4 * 8));
    }
  }

  static MIOPY_INLINE Vector of(const float (&x)[N]) {
    static_assert(sizeof(T) <= 2 || is_same<T, f32>);
    Vector vector{};
    MIOPY_UNROLL
    for (int i = 0; i < N; i += sizeof(T) == 2 ? 2 : 1) {
      if constexpr (is_same<T, f32>) {
        vector.words[i] = bit_cast<u32>(x[i]);
      } else if constexpr (is_same<T, f16>) {
        vector.words[i / 2] = pack_halves(x[i], x[(i + 1) % N]);
      } else if constexpr (is_same<T, bf16>) {
        vector.words[i / 2] = pack_bfloats(x[i], x[(i + 1) % N]);
      } else {
        vector.words[i / 4] |= u32(u8(int(x[i]))) << i % 4 * 8;
      }
    }
    return vector;
  }

  static MIOPY_INLINE Vector filled(float value) {
    float x[N];
    MIOPY_UNROLL
    for (int i = 0; i < N; ++i) x[i] = value;
    return of(x);
  }
};

namespace detail {

// Reads `BYTES` in accesses of `STEP` bytes each.
template <int BYTES, int STEP, bool PASSING = false>
MIOPY_INLINE void read(u32* words, const void* p) {
  expect_aligned(p, STEP);
  MIOPY_UNROLL
  for (int i = 0; i < BYTES / STEP; ++i) {
    if constexpr (STEP >= 4) {
      load_words<STEP / 4, PASSING>(words + i * STEP / 4,
                                    static_cast<const u32*>(p) + i * STEP / 4);
    } else {
      const u32 piece = STEP == 2 ? static_cast<const u16*>(p)[i] : static_cast<const u8*>(p)[i];
      const int shift = i * STEP % 4 * 8;
      words[i * STEP / 4] = shift ? words[i * STEP / 4] | piece << shift : piece;
    }
  }
}

template <int BYTES, int STEP, bool PASSING = false>
MIOPY_INLINE void write(void* p, const u32* words) {
  expect_aligned(p, STEP);
  MIOPY_UNROLL
  for (int i = 0; i < BYTES / STEP; ++i) {
    if constexpr (STEP >= 4) {
      store_words<STEP / 4, PASSING>(static_cast<u32*>(p) + i * STEP / 4, words + i * STEP / 4);
    } else if constexpr (STEP == 2) {
      static_cast<u16*>(p)[i] = words[i / 2] >> i % 2 * 16;
    } else {
      static_cast<u8*>(p)[i] = words[i / 4] >> i % 4 * 8;
    }
  }
}

// Reads 2 * WORDS halves at any even address: the whole words among them, and two halves. There is
// no branch, so several such reads can be in flight, and no byte outside is touched.
template <int WORDS>
MIOPY_INLINE void read_halves(u32* words, const u16* p) {
  const bool odd = u64(p) & 2;
  u32 inner[WORDS - 1];
  read<4 * (WORDS - 1), 4>(inner, p + odd);
  const u32 spare = p[odd ? 0 : 2 * WORDS - 2], last = p[2 * WORDS - 1];
  MIOPY_UNROLL
  for (int i = 0; i < WORDS; ++i) {
    const u32 low = i ? inner[i - 1] >> 16 : spare, high = i < WORDS - 1 ? inner[i] : last;
    words[i] = odd ? low | high << 16 : i < WORDS - 1 ? inner[i] : spare | last << 16;
  }
}

}  // namespace detail

// With ALIGNED, `p` must be a multiple of the vector's size, or of 16 bytes if that is less.
// PASSING hints that these bytes of global memory are not wanted again soon.
template <int N, bool ALIGNED = MIOPY_ALIGNED, bool PASSING = false, class T>
MIOPY_INLINE Vector<T, N> load(const T* p) {
  using V = Vector<T, N>;
  V vector{};
  if constexpr (ALIGNED || N == 1) {
    detail::read<V::bytes, V::alignment, PASSING>(vector.words, p);
  } else if constexpr (loads_unaligned) {
    __builtin_memcpy(vector.words, p, V::bytes);
  } else if constexpr (sizeof(T) == 2 && N >= 4) {
    detail::read_halves<N / 2>(vector.words, reinterpret_cast<const u16*>(p));
  } else {
    detail::read<V::bytes, sizeof(T)>(vector.words, p);
  }
  return vector;
}

// The vector at `p` if `valid`, else `fill`. `readable` is any vector that may be read instead.
template <int N, bool ALIGNED = MIOPY_ALIGNED, bool PASSING = false, class T>
MIOPY_INLINE Vector<T, N> load_or(const T* p, bool valid, float fill, const T* readable = nullptr) {
  Vector<T, N> vector = Vector<T, N>::filled(fill);
  if constexpr (ALIGNED || N == 1) {
    if (valid) vector = load<N, true, PASSING>(p);
  } else {
    // A branch around this would wait for its pieces before the next load could start.
    const Vector<T, N> loaded = load<N, false>(valid ? p : readable);
    MIOPY_UNROLL
    for (int i = 0; i < vector.size_in_words; ++i)
      vector.words[i] = valid ? loaded.words[i] : vector.words[i];
  }
  return vector;
}

template <bool ALIGNED = MIOPY_ALIGNED, bool PASSING = false, class T, int N>
MIOPY_INLINE void store(T* p, const Vector<T, N>& vector) {
  using V = Vector<T, N>;
  if (ALIGNED || u64(p) % V::alignment == 0) {
    detail::write<V::bytes, V::alignment, PASSING>(p, vector.words);
  } else {
    detail::write<V::bytes, sizeof(T)>(p, vector.words);
  }
}

template <bool ALIGNED = MIOPY_ALIGNED, bool PASSING = false, class T, int N>
MIOPY_INLINE void store(T* p, const float (&x)[N]) {
  store<ALIGNED, PASSING>(p, Vector<T, N>::of(x));
}

// How many elements lie between `p` and the first aligned vector of N.
template <int N, class T>
MIOPY_INLINE int elements_to_boundary(const T* p) {
  return -(u64(p) / sizeof(T)) % N;
}

}  // namespace miopy
