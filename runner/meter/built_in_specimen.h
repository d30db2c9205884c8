#pragma once

#include <ATen/ATen.h>

#include <memory>

#include "meter/instruments.h"
#include "profile/specimen.h"
#include "subjects/subject.h"

namespace lockstep {

// `meet_peers` returns on all ranks of the layout at about the same moment.
std::unique_ptr<Specimen> built_in_specimen(std::unique_ptr<Subject> subject, Batch batch, at::Device device,
                                            Work meet_peers);

}  // namespace lockstep
