#include "solver/ranks/distributed_scores.h"

#include <algorithm>

#include "layers/builtin.h"

namespace cortado {
namespace {

template <typename T>
void put(std::string& bytes, const T* values, size_t count) {
  bytes.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

template <typename T>
void take(std::string_view& bytes, T* values, size_t count) {
  bytes.remove_prefix(bytes.copy(reinterpret_cast<char*>(values), count * sizeof(T)));
}

void encode(const Scores& scores, std::string& bytes) {
  const size_t outputs = scores.outputs.size();
  put(bytes, &scores.loss, 1);
  put(bytes, &outputs, 1);
  for (const std::vector<float>& output : scores.outputs) {
    const size_t count = output.size();
    put(bytes, &count, 1);
    put(bytes, output.data(), count);
  }
}

// Where a net will stand after any number of passes. It finds out by drawing one batch.
class Route {
 public:
  explicit Route(NetRunner& runner) : start_(runner.cursor()) {
    runner.recycle(runner.next_feed());
    second_ = runner.cursor();
  }

  NetRunner::Cursor after(int64_t passes) const {
    NetRunner::Cursor cursor{start_.passes + passes, start_.positions};
    for (size_t i = 0; i < cursor.positions.size(); ++i) {
      cursor.positions[i] += passes * (second_.positions[i] - start_.positions[i]);
    }
    return cursor;
  }

 private:
  NetRunner::Cursor start_, second_;
};

}  // namespace

std::vector<Scores> gather_scores(const Ranks& ranks, const std::string& encoded) {
  std::vector<Scores> all;
  for (const std::string& of_rank : ranks.all_gather(encoded)) {
    for (std::string_view bytes = of_rank; !bytes.empty();) {
      Scores& scores = all.emplace_back();
      size_t count = 0;
      take(bytes, &scores.loss, 1);
      take(bytes, &count, 1);
      scores.outputs.resize(count);
      for (std::vector<float>& output : scores.outputs) {
        take(bytes, &count, 1);
        output.resize(count);
        take(bytes, output.data(), count);
      }
    }
  }
  return all;
}

Scores mean_over_ranks(const Ranks& ranks, const Scores& own) {
  std::string encoded;
  encode(own, encoded);
  return mean_of(gather_scores(ranks, encoded));
}

std::string score_own_part(const Ranks& ranks, NetRunner& runner, int kind, ScoringOptions options, bool in_order) {
  const int64_t passes = options.passes;
  std::string encoded;
  options.on_pass = [&](int /*number*/, PendingPass& pass) { encode(read_scores(runner.net(), pass), encoded); };
  if (in_order || find_sink(runner.net()) != nullptr || passes == 0) {
    if (ranks.rank() == 0) score(runner, kind, options);
  } else {
    const int64_t begin = passes * ranks.rank() / ranks.size(), end = passes * (ranks.rank() + 1) / ranks.size();
    const Route route(runner);
    runner.seek(route.after(begin));
    options.passes = static_cast<int>(end - begin);
    if (end < passes) options.epoch.reset();  // the short batch is the last rank's
    score(runner, kind, options);
    runner.seek(route.after(passes));
  }
  return encoded;
}

std::optional<Scores> mean_of_parts(const Ranks& ranks, const std::string& own_part, const ScoringOptions& options) {
  const std::vector<Scores> all = gather_scores(ranks, own_part);
  if (std::ssize(all) != options.passes) return std::nullopt;
  return mean_of(all, options.epoch ? options.epoch->last_share() : 1);
}

const NetLayer* find_sink(const Net& net) {
  const auto found = std::find_if(net.layers().begin(), net.layers().end(), [](const NetLayer& layer) {
    return dynamic_cast<const Sink*>(layer.layer.get()) != nullptr;
  });
  return found == net.layers().end() ? nullptr : &*found;
}

}  // namespace cortado
