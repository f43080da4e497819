#pragma once

#include "formats/graphs/graph_edge.h"
#include "kernels/grid.h"

// Sums over the runs of a sorted list, in a fixed order and without atomics. No cell takes more than one chunk's worth
// of items, however long a run is:
//   1. A run's own cells write its row of the result: from all of a short run, and from a long one up to its first cut.
//      The cells of each chunk after that cut write a partial row.
//   2. The cells of a long run's first such chunk add the partial rows to the result, in their order.
namespace cortado::kernels {

struct Span {
  int begin = 0, end = 0;
};

struct Segments {
  const int32_t *starts = nullptr, *list = nullptr;
  int starts_count = 0;              // less the last, which ends the list
  int item_words = 0, key_word = 0;  // an item's size, and the place in it of its run's number
  // With a band above 0, the items of key j are split again: those whose minor word, over the band, is b are run
  // b * starts_count + j.
  int minor_word = 0, band = 0;
  int count = 0, row_width = 0;  // of the result
  int chunk_length = 0, chunks = 0;
  float *result = nullptr, *partials = nullptr;

  CORTADO_HOST_DEVICE GraphEdge edge(int item) const { return load_bits<GraphEdge>(list + item * GraphEdge::kWords); }

  CORTADO_HOST_DEVICE Span run(int number) const {
    const int key = band > 0 ? number % starts_count : number;
    const Span all = {load_bits<int32_t>(starts + key), load_bits<int32_t>(starts + key + 1)};
    if (band == 0) return all;
    const int lowest = number / starts_count * band, begin = first_at_least(all, lowest);
    return {begin, first_at_least({begin, all.end}, lowest + band)};
  }
  // Where the part ends that a run's own cells take.
  CORTADO_HOST_DEVICE int head_end(const Span& run) const {
    return run.end - run.begin <= chunk_length ? run.end : (run.begin / chunk_length + 1) * chunk_length;
  }
  // The run that goes on into a chunk from beyond its head, or -1.
  CORTADO_HOST_DEVICE int run_continued_in(int chunk, Span& whole) const {
    const int item = chunk * chunk_length;
    if (item >= load_bits<int32_t>(starts + starts_count)) return -1;
    const int number = word(item, key_word) + (band > 0 ? word(item, minor_word) / band * starts_count : 0);
    whole = run(number);
    return item >= head_end(whole) ? number : -1;
  }

 private:
  CORTADO_HOST_DEVICE int word(int item, int place) const {
    return load_bits<int32_t>(list + (item * item_words + place));
  }
  CORTADO_HOST_DEVICE int first_at_least(Span within, int minor) const {
    while (within.begin < within.end) {
      const int middle = (within.begin + within.end) / 2;
      if (word(middle, minor_word) < minor) {
        within.begin = middle + 1;
      } else {
        within.end = middle;
      }
    }
    return within.begin;
  }
};

// Calls add(fetch(i)) for the items of a span in order. It fetches kAhead at a time, so that their loads overlap.
template <int kAhead, typename Fetch, typename Add>
CORTADO_HOST_DEVICE void fetch_and_add(const Span& span, Fetch fetch, Add add) {
  for (int first = span.begin; first < span.end; first += kAhead) {
    decltype(fetch(first)) fetched[kAhead];
    CORTADO_UNROLL
    for (int i = 0; i < kAhead; ++i) fetched[i] = fetch(least(first + i, span.end - 1));
    CORTADO_UNROLL
    for (int i = 0; i < kAhead; ++i) {
      if (first + i < span.end) add(fetched[i]);
    }
  }
}

// Only a CPU takes more than four lanes, and it looks ahead by itself.
template <int V>
constexpr bool kCpuWide = V > 4;
template <int V, int kWanted>
constexpr int kAhead = kCpuWide<V> ? 1 : kWanted;

// V floats of an operand. A GPU loads them at once; a CPU's loops are vectorised best if they read them in place.
template <int V>
using Fetched = std::conditional_t<kCpuWide<V>, const float*, Floats<V>>;

template <int V>
CORTADO_HOST_DEVICE Fetched<V> fetch_floats(const float* from) {
  if constexpr (kCpuWide<V>) {
    return from;
  } else {
    return load_bits<Floats<V>>(from);
  }
}

template <int V>
CORTADO_HOST_DEVICE void add_scaled(Floats<V>& total, float factor, const Fetched<V>& x) {
  CORTADO_LANES
  for (int i = 0; i < V; ++i) total[i] += factor * x[i];
}

// Folds the rows of a span of a matrix into `total`.
template <int V, bool kMax>
CORTADO_HOST_DEVICE Floats<V> fold_rows(Floats<V> total, const float* column, int width, const Span& rows) {
  fetch_and_add<kAhead<V, 8>>(
      rows, [&](int row) { return fetch_floats<V>(column + row * width); },
      [&](const Fetched<V>& x) {
        CORTADO_LANES
        for (int i = 0; i < V; ++i) total[i] = kMax ? fn_maximum(total[i], x[i]) : total[i] + x[i];
      });
  return total;
}

// The first stage. A Rule splits a row of the result into groups(), and write() fills one of them from a span.
template <typename Rule, int V>
struct SumSegments {
  static constexpr int kWidth = kCpuWide<V> ? V : 1;
  Rule rule;

  // Chunks come first, since theirs is the longest work.
  Grid grid() const { return {1, 1, rule.segments.chunks + rule.segments.count, rule.groups()}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    const Segments& s = rule.segments;
    Span span;
    float* row = nullptr;
    if (cell.column < s.chunks) {
      if (s.run_continued_in(cell.column, span) < 0) return;
      span.begin = cell.column * s.chunk_length;
      span.end = least(span.begin + s.chunk_length, span.end);
      row = s.partials + cell.column * s.row_width;
    } else {
      span = s.run(cell.column - s.chunks);
      span.end = s.head_end(span);
      row = s.result + (cell.column - s.chunks) * s.row_width;
    }
    rule.write(span, cell.group, row);
  }
};

// The second stage.
template <int V, bool kMax>
struct FinishSegments {
  static constexpr int kWidth = kCpuWide<V> ? V : 1;
  Segments s;

  Grid grid() const { return {1, 1, s.chunks, s.row_width / V}; }
  CORTADO_HOST_DEVICE void operator()(const Cell& cell) const {
    Span run;
    const int number = s.run_continued_in(cell.column, run), column = cell.group * V;
    if (number < 0 || cell.column * s.chunk_length != s.head_end(run)) return;
    float* const place = s.result + (number * s.row_width + column);
    Floats<V> head;
    CORTADO_LANES
    for (int i = 0; i < V; ++i) head[i] = place[i];
    const Span chunks = {cell.column, divide_up(run.end, s.chunk_length)};
    store_bits(place, fold_rows<V, kMax>(head, s.partials + column, s.row_width, chunks));
  }
};

}  // namespace cortado::kernels
