#pragma once

// A diffusers pipeline that is loaded from a folder or a hub name. Every spelling of that becomes a Python
// model whose config has the first argument of `from_pretrained`.
namespace lockstep {

inline constexpr const char* kPipelineSource = "pretrained_model_name_or_path";
// It loads the class that a folder names.
inline constexpr const char* kAnyPipeline = "diffusers:DiffusionPipeline";

}  // namespace lockstep
