#pragma once

#include <string>

namespace cortado {

// Keeps other processes, on any host, from training on one snapshot prefix. It is a lock on a hidden file beside the
// snapshots, so it ends with the process, however that ends.
class PrefixLock {
 public:
  // The prefix's folder must exist. Throws a UserError if a live run has the prefix.
  explicit PrefixLock(const std::string& prefix);
  ~PrefixLock();
  PrefixLock(const PrefixLock&) = delete;
  PrefixLock& operator=(const PrefixLock&) = delete;

 private:
  bool is_still_named() const;

  std::string path_;
  int descriptor_ = -1;
};

}  // namespace cortado
