#pragma once

#include "backends/backend.h"

namespace cortado::op_table {

// Leaves the memory to another backend.
class ForwardingBackend : public Backend {
 public:
  explicit ForwardingBackend(Backend& inner) : inner_(inner) {}

  DeviceInfo info() const override { return inner_.info(); }
  std::byte* allocate(int64_t bytes) override { return inner_.allocate(bytes); }
  void release(std::byte* memory) override { inner_.release(memory); }
  void upload(std::byte* device, std::span<const std::byte> host) override { inner_.upload(device, host); }
  void download(const std::byte* device, std::span<std::byte> host) override { inner_.download(device, host); }
  void synchronize() override { inner_.synchronize(); }

 protected:
  Backend& inner() const { return inner_; }

 private:
  Backend& inner_;
};

}  // namespace cortado::op_table
