// A sweep's geometry, and what follows from it for one cell.
//
// Macros: ALIKE if all tensors have the same strides; the INDEX type, CELL_RANK and ALONG_RANK of
// the indexers; and FINISHES if results depend on what is gathered.
#pragma once
#include "channels/merging.hip"

using Index = INDEX;

// A cell's offset in each layout and three numbers; and an item's offsets and its place in its run.
constexpr int layouts = ALIKE ? 1 : whole_tensors;
constexpr int channel_slot = layouts, group_slot = layouts + 1, record_slot = layouts + 2;
constexpr int place_slot = layouts;
using Position = Offsets<Index, layouts + 3>;

struct Geometry {
  Index cells, items;  // the latter counts one cell's
  Index tiles, steps;
  Index tile_groups;  // where a block OWNS them
  Index run, span;    // in elements: a contiguous run's, and the first input's
  Divisor<Index> parts;
  Indexer<Index, CELL_RANK, layouts + 3> cell;
  Indexer<Index, ALONG_RANK, layouts + 1> along;
};

struct Job {
  const Tensors& tensors;
  const Op& op;
  const Geometry& geometry;
  const Merging& merging;

  MIOPY_INLINE Channel channel(const Position& at) const {
    return {tensors, merging.channels(at.of[channel_slot]), at.of[group_slot]};
  }

  template <bool IS_GATHERING>
  MIOPY_INLINE Op::Cell cell(const Position& at) const {
    const bool is_finished = !IS_GATHERING && FINISHES;
    const Record* group = tensors.workspace + merging.finished + at.of[group_slot];
    return op.cell(channel(at), is_finished ? *group : Record());
  }

  MIOPY_INLINE Record partial(const Position& at, const Totals<2>& sums) const {
    return op.record(channel(at), sums);
  }
  MIOPY_INLINE Moments partial(const Position&, const Moments& moments) const { return moments; }

  MIOPY_INLINE void leave(const Position& at, Index part, const Gathered& sums) const {
    auto* partials = reinterpret_cast<Partial*>(tensors.workspace);
    partials[at.of[record_slot] * geometry.parts.size + part] = partial(at, sums);
  }
};
