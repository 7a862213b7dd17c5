// A block's way through its boxes, and each thread's share of one.
//
// A box is rows, which run in the dims ALONG. A team takes HEIGHT rows at a time. Its members take
// turns along the ITEM_DIM, for MIN_ITEMS to ITEMS places each, and keep their places in the
// others.
//
// Macros, besides those: TEAMS; WHOLE if the rows are; ROUNDS, how many times its ITEMS a thread
// has of a row in one box; REVERSED to start with the last box; and BUFFERS, which is 2 to fetch a
// box while the one before it is worked on.
#pragma once
#include "boxes/stage.hip"
#include "team.hip"

namespace internal {

constexpr u32 kept_dims = ~ALONG & SPANS, team_dims = ALONG & SPANS & ~(1 << ITEM_DIM);
constexpr int staged_slots = sizeof(forms) / sizeof(Form);
MIOPY_INLINE Teams teams() { return {TEAMS}; }

struct Boxes {
  Cutting cutting;
  // A job is a box's place in the fixed dims, and one of the parts of all places in the others.
  Divisor<Index> fixed, parts;
  Index moving;
  i32 slots;   // that have rows
  i32 spread;  // neighbouring teams' slots are 2^spread apart, which keeps them to different banks
  SmallDivisor turns;  // how many members share a line along the ITEM_DIM
  Placement placements[staged_slots];

  MIOPY_INLINE Index jobs() const { return fixed.size * parts.size; }
};

struct BoxRow {
  Coordinates at;  // of the first row, if this one is outside
  bool inside;
};

// Arguments are a kernel's only one. They have its `boxes`, `each(visit)` for the tensors' types,
// and the first element of each as `[tensor]`.
template <class Arguments>
struct Job {
  const Arguments& all;
  const Boxes& boxes;
  Index fixed, part, steps;
  Box box;
  u32 origins[staged_slots];  // in shared memory, of each tensor's first element in the box
  int slot;
  Coordinates start;  // of this thread's first item in a row
  u32 owned, held;    // a bit for each of this thread's items in a usual box, and in this one

  MIOPY_INLINE Job(const Arguments& all, Index number) : all(all), boxes(all.boxes) {
    part = boxes.fixed.quotient(number);
    fixed = number - part * boxes.fixed.size;
    if (REVERSED) fixed = boxes.fixed.size - 1 - fixed;
    steps = boxes.parts.quotient(boxes.moving - 1 - part) + 1;
    box = box_of(0);
    slot = slot_of(threadIdx.x);
    const int line = team_dims ? boxes.turns.quotient(teams().member()) : 0;
    start = boxes.cutting.place<team_dims>(line);
    start.of[ITEM_DIM] = teams().member() - line * turns();
    held = owned = items_in(boxes.cutting.box(0, 0));
  }

  MIOPY_INLINE int slot_of(int thread) const {
    const int spread = teams().slot(thread) << boxes.spread, bits = teams().slots_log2;
    return (spread | spread >> bits) & ((1 << bits) - 1);
  }

  MIOPY_INLINE Box box_of(Index step) const {
    const Boxes& boxes = reread(all).boxes;
    const Index moving = part + step * boxes.parts.size;
    return boxes.cutting.box(fixed, REVERSED ? boxes.moving - 1 - moving : moving);
  }

  template <class Tensor>
  MIOPY_INLINE Staged<Tensor> staged(Tensor tensor, const Box& of, int in_buffer) const {
    const Arguments& fresh = reread(all);
    return {fresh.boxes.cutting, fresh.boxes.placements[Tensor::slot], of, fresh[tensor],
            in_buffer};
  }

  MIOPY_INLINE void fetch(const Box& of, int to_buffer, bool is_first) const {
    Arguments::each([&](auto tensor) {
      constexpr Form form = forms[decltype(tensor)::slot];
      if constexpr (form.traffic == Traffic::read) {
        if (form.moves || is_first) staged(tensor, of, to_buffer).fetch();
      }
    });
  }

  // Makes a step's box the present one. `expect(box)` is called for each box as it is sent for.
  template <class Expect>
  MIOPY_INLINE void arrive(Index step, Expect expect) {
    const int buffer = step & (BUFFERS - 1);
    if (step) box = box_of(step);
    if (BUFFERS == 1 || step == 0) {
      __syncthreads();
      fetch(box, 0, step == 0);
      expect(box);
    }
    if (!WHOLE && (step == 0 || ALONG & MOVING)) held = items_in(box);
    Arguments::each([&](auto tensor) {
      if constexpr (forms[decltype(tensor)::slot].traffic != Traffic::none) {
        origins[tensor.slot] = staged(tensor, box, buffer).origin();
        hide(origins[tensor.slot]);  // or it may be worked out again for each row
      }
    });
    await_copies();
    __syncthreads();
    if (BUFFERS == 2 && step + 1 < steps) {
      const Box next = box_of(step + 1);
      fetch(next, 1 - buffer, false);
      expect(next);
    }
  }

  // From the round before, or for round 0 from the last.
  MIOPY_INLINE void turn_to(int round) {
    if (ROUNDS == 1) return;
    start.of[ITEM_DIM] += (round ? 1 : 1 - ROUNDS) * ITEMS * turns();
    held = items_in(box);
  }

  MIOPY_INLINE void leave() const {
    bool is_first = true;
    Arguments::each([&](auto tensor) {
      if constexpr (forms[decltype(tensor)::slot].traffic == Traffic::written) {
        if (is_first) __syncthreads();
        is_first = false;
        staged(tensor, box, 0).put();
      }
    });
  }

  MIOPY_INLINE int turns() const { return team_dims ? boxes.turns.size : teams().members(); }
  MIOPY_INLINE Coordinates place(int i) const {
    Coordinates at = start;
    at.of[ITEM_DIM] += i * turns();
    return at;
  }
  MIOPY_INLINE bool owns(int i) const { return i < MIN_ITEMS || afresh(owned) >> i & 1; }
  MIOPY_INLINE bool has(int i) const { return WHOLE ? owns(i) : afresh(held) >> i & 1; }

  MIOPY_INLINE u32 items_in(const Box& box) const {
    const int left = box.extents[ITEM_DIM] - start.of[ITEM_DIM];
    if (left <= 0 || !box.holds<team_dims>(start)) return 0;
    const int last = team_dims ? boxes.turns.quotient(left - 1) : u32(left - 1) / turns();
    return ~0u >> (31 - least(last, ITEMS - 1));
  }

  // Calls `take(first)` for each batch of rows.
  template <class Take>
  MIOPY_INLINE void each_batch(Take take) const {
    // Teams shuffle, so they can only stop as a whole wave, or block.
    const int lowest = teams().are_within_waves() ? slot_of(threadIdx.x & -wave_size) : 0;
    const int end = lowest < boxes.slots ? boxes.cutting.end<kept_dims>(box) - lowest : 0;
    MIOPY_NO_UNROLL
    for (int first = 0; first < end; first += HEIGHT * boxes.slots) take(first);
  }

  MIOPY_INLINE BoxRow row(int first, int r) const {
    const int number = first + r * boxes.slots + slot;
    BoxRow row = {boxes.cutting.place<kept_dims>(number)};
    row.inside = slot < boxes.slots && (kept_dims ? box.holds<kept_dims>(row.at) : !number);
    if (!row.inside) row.at = {};
    return row;
  }

  // In shared memory, the element that lies `shift` places past this thread's i-th item of a row.
  template <class Tensor>
  MIOPY_INLINE typename Tensor::Type* item(Tensor, const BoxRow& row, int i, int shift = 0) const {
    constexpr Form form = forms[Tensor::slot];
    const auto& pitches = boxes.placements[Tensor::slot].pitches;
    const int pitch = form.has_unit_items ? 1 : form.dims >> ITEM_DIM & 1 ? pitches[ITEM_DIM] : 0;
    const int step = form.has_unit_items && !team_dims ? turns() : afresh(turns() * pitch);
    const int along = offset_of<team_dims & form.dims>(start, pitches) +
                      (start.of[ITEM_DIM] + shift) * pitch + i * step;
    auto* origin = dynamic_shared<u8>() + origins[Tensor::slot];
    return reinterpret_cast<typename Tensor::Type*>(origin) +
           offset_of<~ALONG & form.dims>(row.at, pitches) + along;
  }

  // An item that overhangs the tensor is arbitrary.
  template <class Tensor>
  MIOPY_INLINE float read(Tensor tensor, const BoxRow& row, int i, float padding,
                          int shift = 0) const {
    constexpr Form form = forms[Tensor::slot];
    if (form.traffic == Traffic::none) return padding;
    return owns(i) ? to_float(*item(tensor, row, i, shift)) : padding;
  }

  template <class Tensor>
  MIOPY_INLINE void write(Tensor tensor, const BoxRow& row, int i, float value) const {
    const auto rounded = from_float<typename Tensor::Type>(value);
    if (owns(i)) *item(tensor, row, i) = rounded;
  }
};

}  // namespace internal
