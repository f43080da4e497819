#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "formats/databases/database.h"
#include "formats/images/image.h"
#include "formats/weights/stored_blob.h"

// What Caffe's data tools do. A database appears whole or not at all, and a record that cannot be converted stops the
// conversion with its name.
namespace cortado {

// Called after each record.
using Progress = std::function<void(int64_t done, int64_t total)>;

// From idx files, plain or gzipped.
void convert_mnist(const std::string& images, const std::string& labels, const std::string& database, DatabaseKind kind,
                   const Progress& progress);

// From the binary version of CIFAR-10 to cifar10_train_KIND and cifar10_test_KIND.
void convert_cifar(const std::string& input_folder, const std::string& output_folder, DatabaseKind kind,
                   const Progress& progress);

struct ImageSetOptions {
  std::string root, list, database;
  DatabaseKind kind = DatabaseKind::kLmdb;
  bool gray = false;
  Extent resize;  // none if 0 x 0
  bool check_size = false;
  bool shuffle = false;  // alike for all lists of one length, so that two databases can stay in step
  bool encoded = false;
  std::optional<ImageFormat> encoding;  // kJpeg or kPng; if none, each file's own
};
void convert_imageset(const ImageSetOptions& options, const Progress& progress);

// 1 x C x H x W.
StoredBlob compute_image_mean(const std::string& database, const Progress& progress);

}  // namespace cortado
