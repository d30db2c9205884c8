#include "core/printable.h"
#include "os/document.h"
#include "report/markup.h"
#include "report/page_data.h"
#include "report/page_template.h"
#include "report/reports.h"
#include "report/summary.h"

namespace lockstep {
namespace {

void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& each : json) make_printable(each);
}

// Inside a script element only a '<' can mean anything to HTML, and in JSON it can only be in a string.
std::string script_text(Json data) {
  make_printable(data);
  std::string text;
  for (const char letter : json_text(data)) {
    if (letter == '<') {
      text += "\\u003c";
    } else {
      text += letter;
    }
  }
  return text;
}

}  // namespace

std::string report_page(const Report& report) {
  const ReportSummary digest = digest_of(report);
  // In the order of the template. What is put in is never searched, so it may hold any of these marks.
  const std::vector<std::pair<std::string_view, std::string>> parts{
      {"@TITLE@", markup_text(digest.headline)},
      {"@SUMMARY@", markup_text(report_markdown(report))},
      {"@DATA@", script_text(page_data(report, digest))}};
  std::string page;
  std::string_view rest = page_template();
  for (const auto& [mark, text] : parts) {
    const size_t at = rest.find(mark);
    page.append(rest.substr(0, at)).append(text);
    rest.remove_prefix(at + mark.size());
  }
  return page.append(rest);
}

}  // namespace lockstep
