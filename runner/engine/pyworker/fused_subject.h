#pragma once

#include <memory>

#include "pyworker/fusion.h"
#include "pyworker/python_subject.h"

namespace lockstep {

// Presents `subject` as if it had the fused modules: its taps, parameters and gradients come joined. So no
// run of a reference needs to know about `reference.fuse`.
std::unique_ptr<RemoteSubject> with_fused_modules(std::unique_ptr<RemoteSubject> subject, Fusion fusion);

}  // namespace lockstep
