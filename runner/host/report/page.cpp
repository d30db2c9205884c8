// Writes report.html by filling in the page template.

#include "core/printable.h"
#include "os/document.h"
#include "report/page_data.h"
#include "report/page_template.h"
#include "report/reports.h"
#include "report/summary.h"
#include "report/xml_escape.h"

namespace lockstep {
namespace {

void make_printable(Json& json) {
  if (json.is_string()) json = printable(json.get_ref<const std::string&>());
  if (!json.is_structured()) return;
  for (Json& each : json) make_printable(each);
}

// Only '<' is special inside a script element. In JSON it occurs only in strings, where it can be escaped.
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
  const ReportSummary summary = summarize_report(report);
  // In template order. Inserted text is not searched again, so it may contain these placeholders.
  const std::vector<std::pair<std::string_view, std::string>> parts{
      {"@TITLE@", xml_text(summary.headline)},
      {"@SUMMARY@", xml_text(report_markdown(report))},
      {"@DATA@", script_text(page_data(report, summary))}};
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
