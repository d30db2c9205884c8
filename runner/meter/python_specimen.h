#pragma once

#include <memory>

#include "bridge/python_subject.h"
#include "profile/specimen.h"

namespace lockstep {

// The other half is python/lockstep_worker/meter.py. Every method is collective over the subject's ranks.
std::unique_ptr<Specimen> python_specimen(std::unique_ptr<RemoteSubject> subject, const Batch& batch);

}  // namespace lockstep
