#include "html/digest.h"
#include "html/markup.h"
#include "html/page_template.h"
#include "html/reports.h"

namespace lockstep {

std::string report_page(const Report& report) {
  const Digest digest = digest_of(report);
  // In the order of the template. What is put in is never searched, so it may hold any of these marks.
  const std::vector<std::pair<std::string_view, std::string>> parts{
      {"@TITLE@", markup_text(digest.headline)}, {"@SUMMARY@", markup_text(report_markdown(report))}};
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
