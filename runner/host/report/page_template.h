#pragma once

#include <string_view>

namespace lockstep {

// html/page/page.html with its style and scripts in place. cmake/EmbedPage.cmake defines it.
std::string_view page_template();

}  // namespace lockstep
