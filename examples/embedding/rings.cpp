// Trains a net on points that the program makes, saves it, and runs it in a second Net.
//   rings [GPU]     in the folder of net.prototxt

#include <cortado/api.h>

#include <cmath>
#include <iostream>

namespace api = cortado::api;

namespace {

// Class 0 lies on a circle of radius 1, and class 1 on one of radius 2.
api::Blobs make_rings(int64_t count) {
  api::Tensor points{{count, 2, 1, 1}, {}}, labels{{count}, {}};
  for (int64_t i = 0; i < count; ++i) {
    const auto angle = static_cast<float>(i), label = static_cast<float>(i % 2);
    points.values.push_back((1 + label) * std::cos(angle));
    points.values.push_back((1 + label) * std::sin(angle));
    labels.values.push_back(label);
  }
  return {{"points", points}, {"labels", labels}};
}

void train(const api::Options& options) {
  api::Solver solver("solver.prototxt", options);
  for (const auto& [name, tensor] : make_rings(1024)) solver.net().set_input(name, tensor);
  while (solver.iteration() < 300) {
    solver.step(100);
    std::cout << "iteration " << solver.iteration() << ": loss " << solver.loss() << '\n';
  }
  solver.net().save_weights("rings.caffemodel");
}

void classify(const api::Options& options) {
  api::Net net("net.prototxt", "rings.caffemodel", api::Phase::kTest, options);
  net.set_input("points", {{3, 2}, {0, 1, 0, 1.5F, 0, 2}});
  net.forward();
  const api::Tensor prob = net.blob("prob");
  std::cout << "outer ring at radius 1 and 2: " << prob.values[1] << ' ' << prob.values[5] << '\n';

  // How would the middle point have to move to be more surely of the outer ring?
  net.backward({{"prob", {prob.shape, {0, 0, 0, 1, 0, 0}}}});
  const api::Tensor slope = net.gradient("points");
  std::cout << "slope at (0, 1.5): " << slope.values[2] << ' ' << slope.values[3] << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  api::set_log(api::Log::kWarnings);
  api::Options options;
  if (argc > 1) options.gpu = argv[1];
  try {
    train(options);
    classify(options);
  } catch (const cortado::UserError& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
