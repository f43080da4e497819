#include "report/html_page.h"

#include "cortado/error.h"

namespace cortado {
namespace {

constexpr std::string_view kStyle =
#include "embedded/page.css.inc"
    ;
constexpr std::string_view kCommonScript =
#include "embedded/page.js.inc"
    ;
constexpr std::string_view kMemoryScript =
#include "embedded/memory.js.inc"
    ;
constexpr std::string_view kRunsScript =
#include "embedded/review.js.inc"
#include "embedded/runs.js.inc"
    ;

// Writes the characters that HTML gives a meaning by their numbers, in this format.
std::string escape_markup(std::string_view text, fmt::format_string<int> format) {
  std::string escaped;
  for (const char c : text) {
    if (c == '<' || c == '>' || c == '&') {
      escaped += fmt::format(format, int{c});
    } else {
      escaped += c;
    }
  }
  return escaped;
}

}  // namespace

std::string html_page(Page page, std::string_view title, std::string_view json) {
  return fmt::format(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{}</title>
<style>
{}</style>
</head>
<body>
<main></main>
<noscript>This page draws its charts with JavaScript.</noscript>
<script id="data" type="application/json">{}</script>
<script>
{}
{}</script>
</body>
</html>
)",
                     escape_markup(title, "&#{};"), kStyle, escape_markup(json, "\\u{:04x}"), kCommonScript,
                     page == Page::kMemory ? kMemoryScript : kRunsScript);
}

void check_page_name(const std::string& path) {
  if (path.ends_with(".html") || path.ends_with(".htm")) return;
  throw UserError("the output is a web page, but '{}' does not end in .html", path);
}

}  // namespace cortado
