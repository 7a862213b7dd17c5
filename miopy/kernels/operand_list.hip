// A list of operands' types, which a plan passes as a macro.
#pragma once
#include "miopy/platform.hip"

template <class... Operands>
struct List {
  static constexpr int size = sizeof...(Operands);
  template <class Visit>
  static MIOPY_INLINE void each(Visit visit) {
    (visit(Operands()), ...);
  }
};

// The length of an array that may have nothing to hold.
constexpr int room_for(int count) { return count ? count : 1; }
