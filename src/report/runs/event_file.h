#pragma once

#include <cstdint>
#include <cstdio>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace cortado {

// A new file of TensorBoard's events.
class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, float>>;  // by tag

  // Makes the folder if need be. Throws a UserError if that or the file cannot be written.
  explicit EventFile(const std::string& folder);

  // Tells TensorBoard that what earlier files hold from this step on is superseded.
  void start_at(int64_t step);
  // Each call reaches the file at once. After a failure it warns, and writes no more: a run matters more than its
  // charts.
  void write(int64_t step, const Scalars& scalars);

 private:
  void append(int64_t step, const std::string& payload);

  std::string path_;
  std::unique_ptr<std::FILE, int (*)(std::FILE*)> file_;
};

}  // namespace cortado
