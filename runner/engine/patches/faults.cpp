#include "patches/faults.h"

#include "patches/fault_registry.h"

namespace lockstep {

bool plant_fault(std::string_view name, Operators& operators) {
  if (find_fault(name) == nullptr) return false;
  FaultRegistry all;
  for (const auto group : {attention_faults, sequence_faults, ring_faults, linear_faults, norm_faults})
    all.merge(group());
  all.at(name.substr(kFaultPrefix.size()))(operators);
  return true;
}

}  // namespace lockstep
