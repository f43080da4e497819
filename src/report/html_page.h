#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cortado {

// Each is drawn by a script of src/report/pages.
enum class Page : uint8_t { kMemory, kRuns };

// One file that needs no other. The title and the strings in `json` stay text, whatever they hold.
std::string html_page(Page page, std::string_view title, std::string_view json);

// Throws a UserError unless it ends in .html or .htm, so that a slip cannot replace a log or a net with a page.
void check_page_name(const std::string& path);

}  // namespace cortado
