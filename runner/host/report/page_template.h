#pragma once

#include <string_view>

namespace lockstep {

// Returns page/page.html with its styles and scripts inlined. cmake/EmbedPage.cmake generates the definition.
std::string_view page_template();

}  // namespace lockstep
