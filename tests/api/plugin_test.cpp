#include "cortado/plugin.h"

#include <gtest/gtest.h>

#include "cortado/api.h"
#include "support/error_text.h"
#include "support/scratch_folder.h"

namespace cortado {
namespace {

using testing::is_refused;

// Its top lists its options, and its blob shows its filler.
class Echo final : public Layer {
 public:
  explicit Echo(const LayerOptions& options) : filler_(options.filler("filler", {.value = 9})) {
    values_ = {static_cast<float>(options.integer("count")), static_cast<float>(options.number("rate", 0.5)),
               static_cast<float>(options.flag("on", false))};
    for (const double number : options.numbers("list")) values_.push_back(static_cast<float>(number));
    if (options.text("mood", "calm") == "angry") throw std::runtime_error("it is angry");
  }
  void infer(Shapes& s) const override {
    s.add_param({1}, filler_);
    s.set_top(0, {static_cast<int64_t>(values_.size())});
  }
  void forward(Forward& f) const override { f.set_top(0, table(f.param(0), values_, f.top_shape(0))); }

 private:
  Filler filler_;
  std::vector<float> values_;
};
CORTADO_PLUGIN_LAYER(Echo);
CORTADO_PLUGIN_LAYER_AS(HardSwish, Echo);

using Options = std::vector<std::pair<const char*, const char*>>;

// Option i stands on line i + 2.
api::Net echo(const Options& options, const std::string& more = "") {
  api::set_log(api::Log::kNothing);
  std::string text = R"(layer { name: "e" type: "Echo" top: "y" plugin_param {)";
  for (const auto& option : options) {
    text += fmt::format("\noption {{ key: \"{}\" value: \"{}\" }}", option.first, option.second);
  }
  const testing::ScratchFolder folder;
  return {folder.write("net.prototxt", text + "} " + more + "}"), ""};
}

TEST(Plugin, TakesThePlaceOfALaterBuiltInType) {
  const testing::ScratchFolder folder;
  const char* text =
      R"(layer { name: "e" type: "HardSwish" top: "y" plugin_param { option { key: "count" value: "7" } } })";
  api::Net net(folder.write("net.prototxt", text), "");
  net.forward();
  EXPECT_EQ(net.blob("y").values.at(0), 7);
}

TEST(Plugin, ReadsItsOptions) {
  const struct {
    const char* why;
    Options options;
    std::vector<float> top;
    float blob;
  } cases[] = {
      {"fallbacks", {{"count", "3"}}, {3, 0.5F, 0}, 9},
      {"signs and spaces", {{"count", " -2 "}, {"rate", "+1e-2"}, {"on", "true"}}, {-2, 0.01F, 1}, 9},
      {"a list", {{"count", "0"}, {"list", "1, 2.5 -3"}}, {0, 0.5F, 0, 1, 2.5F, -3}, 9},
      {"a filler", {{"count", "1"}, {"filler", "type: 'constant' value: 4"}}, {1, 0.5F, 0}, 4},
  };
  for (const auto& c : cases) {
    SCOPED_TRACE(c.why);
    api::Net net = echo(c.options);
    net.forward();
    EXPECT_EQ(net.blob("y").values, c.top);
    EXPECT_EQ(net.weights("e")[0].values[0], c.blob);
  }
}

TEST(Plugin, RefusesBadOptionsWhereTheyStand) {
  const struct {
    Options options;
    const char *line, *words;
  } cases[] = {
      {{}, ":1:", "needs the option 'count'"},
      {{{"count", "1.5"}}, ":2:", "'1.5' is not a whole number"},
      {{{"count", ""}}, ":2:", "'' is not a whole number"},
      {{{"count", "1"}, {"rate", "0,5"}}, ":3:", "option 'rate'"},
      {{{"count", "1"}, {"rate", "nan"}}, ":3:", "not a number"},
      {{{"count", "1"}, {"on", "maybe"}}, ":3:", "neither true nor false"},
      {{{"count", "1"}, {"list", "1 x"}}, ":3:", "'x' is not a number"},
      {{{"count", "1"}, {"filler", "sdt: 1"}}, ":3:", "sdt"},
      {{{"count", "1"}, {"rat", "1"}}, ":3:", "did you mean 'rate'"},
      {{{"count", "1"}, {"count", "2"}}, ":3:", "given twice"},
      {{{"", "1"}}, ":2:", "needs a key and a value"},
      {{{"count", "1"}, {"mood", "angry"}}, ":1:", "its plug-in failed: it is angry"},
  };
  for (const auto& c : cases) EXPECT_TRUE(is_refused([&] { echo(c.options); }, {"layer 'e'", c.line, c.words}));
  EXPECT_TRUE(is_refused([] { echo({{"count", "1"}}, "relu_param {}"); }, {"cannot read relu_param"}));
}

}  // namespace
}  // namespace cortado
