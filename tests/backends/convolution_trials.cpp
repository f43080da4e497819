#include "backends/convolution_trials.h"

namespace cortado::op_table {
namespace {

void expect_all_directions(Trial& t, const Convolution& c) {
  const Tensor x = t.image(c.x), w = t.image(c.weights), y = convolved(t, c, x, w), dy = t.image(y.shape());
  t.expect("y", y);
  t.expect("dx", data_gradient_of(t, c, dy, w));
  t.expect("dw", weight_gradient_of(t, c, x, dy));
}

}  // namespace

Case directions(const std::string& why, const Convolution& c, bool tune) {
  return {why + ", " + c.x.to_string() + " * " + c.weights.to_string(), [=](Trial& t) {
            t.tune = tune;
            expect_all_directions(t, c);
          }};
}

Case forward_and_data_gradient(const std::string& why, const Convolution& c) {
  return {why, [=](Trial& t) {
            const Tensor weights = t.image(c.weights), y = convolved(t, c, t.image(c.x), weights);
            t.expect("y", y);
            t.expect("dx", data_gradient_of(t, c, t.image(y.shape()), weights));
          }};
}

Case weight_gradient_only(const std::string& why, const Convolution& c) {
  return {why, [=](Trial& t) {
            const Tensor x = t.image(c.x);
            const Shape y = convolution(x.value, t.image(c.weights).value, c.geometry()).shape();
            t.expect("dw", weight_gradient_of(t, c, x, t.image(y)));
          }};
}

Case with_bias(const std::string& why, const Convolution& c, bool rectify) {
  return {why, [=](Trial& t) {
            const Shape by_channel = Shape(std::vector<int64_t>(c.x.rank(), 1)).with(1, c.weights[0]);
            const Tensor bias = reshaped(t.state("bias", {c.weights[0]}), by_channel);
            const Tensor y = added(t, convolved(t, c, t.image(c.x), t.image(c.weights)), bias);
            t.expect_output("y", rectify ? rectified(t, y) : y);
          }};
}

}  // namespace cortado::op_table
