// The contract between an operator on channels and the kernels that walk them. ChannelFormula, in
// problems/channelwise.py, is its other half.
//
// A cell is the elements of one channel, in one sample or in all. A group is one or more
// neighbouring cells. An operator gathers something over each group, and then gives results for
// each element. Its file defines what it needs of:
//
//   struct Op : Defaults {
//     struct Cell;  // whatever it keeps for each cell
//     Cell cell(const Channel&, const Record& group) const;  // zeros stand for an unfinished group
//     Values<2> terms(const Cell&, const Element&) const;    // what to sum, unless it CENTRES
//     Record record(const Channel&, const Totals<2>&) const;  // linear in some of a cell's sums
//     Record finish(const Channel&, const Partial&) const;    // once for each group
//     void conclude(const Channel&, const Record&) const;     // once for each channel
//     Values<N> result(const Cell&, const Element&) const;
//   };
//
// `conclude` gets the sum over the samples: of the records, or if it CENTRES of the finished ones.
//
// Macros: INPUTS, OUTPUTS and PARAMETERS, lists of Operand types; CENTRES to gather the first
// input's Moments; and the CHANNEL_RANK of the parameters' indexer.
#pragma once
#include "channels/sums.hip"
#include "miopy/indexer.hip"
#include "miopy/pointwise.hip"
#include "operand_slots.hip"

using Inputs = List<INPUTS>;
using Outputs = List<OUTPUTS>;
using Parameters = List<PARAMETERS>;
constexpr int whole_tensors = Inputs::size + Outputs::size;

using Record = Totals<4>;
#if CENTRES
using Gathered = Moments;  // by a thread
using Partial = Moments;   // in the workspace
#else
using Gathered = Totals<2>;
using Partial = Record;
#endif

struct Element {
  float in[Inputs::size];
};

struct Tensors {
  void* pointers[whole_tensors + Parameters::size];
  Record* workspace;

  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* operator[](Tensor) const {
    return static_cast<typename Tensor::Type*>(pointers[Tensor::slot]);
  }
};

using ChannelIndexer = Indexer<i64, CHANNEL_RANK, room_for(Parameters::size)>;

// One channel's parameters, by their places in the formula's list, and the number of its group.
struct Channel {
  const Tensors& tensors;
  Offsets<i64, room_for(Parameters::size)> at;
  i64 group;

  MIOPY_INLINE float read(int index, float absent = 0) const {
    Parameters::each([&](auto each) {
      if (each.index == index) absent = to_float(tensors[each][at.of[each.slot - whole_tensors]]);
    });
    return absent;
  }

  MIOPY_INLINE void write(int index, float value) const {
    Parameters::each([&](auto each) {
      const auto rounded = from_float<typename decltype(each)::Type>(value);
      if (each.index == index) tensors[each][at.of[each.slot - whole_tensors]] = rounded;
    });
  }
};

struct Defaults {
  template <class Cell>
  MIOPY_INLINE Values<2> terms(const Cell&, const Element&) const {
    return {};
  }
  MIOPY_INLINE Record record(const Channel&, const Totals<2>& sums) const {
    return {sums.of[0], sums.of[1]};
  }
  MIOPY_INLINE Record finish(const Channel&, const Record& sums) const { return sums; }
};
