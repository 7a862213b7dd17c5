// Operands that have a slot among a launch's pointers, and vectors of each of a list of them.
#pragma once
#include "miopy/vector.hip"
#include "operand_list.hip"

// INDEX is its place in the formula's list, which also counts the operands that are left out.
template <int SLOT, class T, int INDEX>
struct Operand {
  using Type = T;
  static constexpr int slot = SLOT, index = INDEX;
};

template <int N, class Tensor>
struct VectorOf {
  miopy::Vector<typename Tensor::Type, N> vector = {};
};

// N consecutive elements of each tensor of a list.
template <int N, class Listed>
struct Vectors;
template <int N, class... Listed>
struct Vectors<N, List<Listed...>> : VectorOf<N, Listed>... {
  template <class Tensor>
  MIOPY_INLINE auto& operator[](Tensor) {
    return static_cast<VectorOf<N, Tensor>&>(*this).vector;
  }
};
