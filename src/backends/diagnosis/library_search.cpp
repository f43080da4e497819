#include "backends/diagnosis/library_search.h"

#include <elf.h>

#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

namespace cortado {
namespace {

// Returns zeros if this read or an earlier one has failed.
template <typename Record>
Record read_at(std::istream& file, uint64_t offset) {
  Record record{};
  file.seekg(static_cast<std::streamoff>(offset)).read(reinterpret_cast<char*>(&record), sizeof(record));
  return file ? record : Record{};
}

// Folders with colons between them.
std::string run_path_of(const std::string& shared_object) {
  std::ifstream file(shared_object, std::ios::binary);
  const auto header = read_at<Elf64_Ehdr>(file, 0);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) return {};
  const auto section = [&](uint64_t i) { return read_at<Elf64_Shdr>(file, header.e_shoff + i * sizeof(Elf64_Shdr)); };
  for (int i = 0; i < header.e_shnum; ++i) {
    const Elf64_Shdr dynamic = section(i);
    for (uint64_t at = 0; dynamic.sh_type == SHT_DYNAMIC && at < dynamic.sh_size && file; at += sizeof(Elf64_Dyn)) {
      const auto entry = read_at<Elf64_Dyn>(file, dynamic.sh_offset + at);
      if (entry.d_tag != DT_RUNPATH && entry.d_tag != DT_RPATH) continue;
      std::string folders;
      file.seekg(static_cast<std::streamoff>(section(dynamic.sh_link).sh_offset + entry.d_un.d_val));
      std::getline(file, folders, '\0');
      return folders;
    }
  }
  return {};
}

}  // namespace

std::string resolve_library(const std::string& library, const std::string& dependent) {
  constexpr std::string_view kOwnFolder = "$ORIGIN";
  const char* first = std::getenv("LD_LIBRARY_PATH");
  std::istringstream folders(std::string(first != nullptr ? first : "") + ":" + run_path_of(dependent));
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (folder.starts_with(kOwnFolder)) {
      folder.replace(0, kOwnFolder.size(), std::filesystem::path(dependent).parent_path());
    }
    const std::filesystem::path path = std::filesystem::path(folder) / library;
    std::error_code ignored;
    if (!folder.empty() && std::filesystem::exists(path, ignored)) return path;
  }
  return library;
}

}  // namespace cortado
