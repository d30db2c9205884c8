#include "faults/faults.h"

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

// After Ulysses' all-to-all the keys lie as [text 0, image 0, text 1, image 1], and the mask is left as
// [text, image]. diffusers 0.38.0 shipped this.
void mask_not_interleaved(Operators& operators) {
  operators.mask_for_keys = [correct = operators.mask_for_keys](const at::Tensor& mask,
                                                                std::vector<Range> positions) {
    std::ranges::sort(positions, {}, &Range::begin);
    return correct(mask, positions);
  };
}

}  // namespace

bool plant_fault(std::string_view name, Operators& operators) {
  static const std::map<std::string_view, void (*)(Operators&)> faults{
      {"fault.mask_not_interleaved", mask_not_interleaved},
  };
  const auto found = faults.find(name);
  if (found != faults.end()) found->second(operators);
  return found != faults.end();
}

}  // namespace lockstep
