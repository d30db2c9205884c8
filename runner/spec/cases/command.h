#pragma once

// The words of a script's command, and the placeholders in them, such as "{seed}".

#include <string>
#include <vector>

#include "cases/case.h"

namespace lockstep {

// The names between braces in `word`. "{{seed}}" is the text "{seed}", and other braces are text too.
std::vector<std::string> placeholders_in(const std::string& word);
// Escapes `text` so that it has no placeholder.
std::string escape_placeholders(const std::string& text);
bool has_placeholder(const std::vector<std::string>& words, const std::string& name);

// The model's command and the patch's `args`, with their placeholders filled in. An oracle's `dtype` is not
// its cell's.
std::vector<std::string> command_for(const Case& test_case, const Cell& cell, DType dtype);

}  // namespace lockstep
