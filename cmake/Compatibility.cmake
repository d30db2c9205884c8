# Keeps programs that were written against lockstep 0.1 building. Only installed headers get the old paths and names,
# so lockstep's own code cannot use them.
set(LOCKSTEP_FORWARDING_HEADERS ${PROJECT_BINARY_DIR}/forwarding-headers)
set(LOCKSTEP_HEADERS_WITH_OLD_NAMES ${PROJECT_BINARY_DIR}/headers-with-old-names)

# moved_header(OLD NEW [DECLARATIONS]), where NEW is one header or a list.
function(moved_header old new)
  set(text "// The path in lockstep 0.1.\n#pragma once\n")
  foreach(header IN LISTS new)
    string(APPEND text "#include \"${header}\"\n")
  endforeach()
  if(ARGC GREATER 2)
    string(APPEND text "namespace lockstep { ${ARGV2} }\n")
  endif()
  file(CONFIGURE OUTPUT ${LOCKSTEP_FORWARDING_HEADERS}/${old} CONTENT "${text}")
endfunction()

# moved_headers(OLD_FOLDER NEW_FOLDER name…)
function(moved_headers old new)
  foreach(name IN LISTS ARGN)
    moved_header(${old}/${name}.h ${new}/${name}.h)
  endforeach()
endfunction()

# old_names(HEADER DECLARATIONS [standard header…]). Install.cmake appends the declarations to the installed header.
function(old_names header declarations)
  set(text "\n// The names in lockstep 0.1.\n")
  foreach(needed IN LISTS ARGN)
    string(APPEND text "#include <${needed}>\n")
  endforeach()
  set(LOCKSTEP_OLD_NAMES_${header} "${text}namespace lockstep {\n${declarations}\n}\n" PARENT_SCOPE)
endfunction()

moved_headers(compare cases tap_name)
moved_headers(compare results verdict)
moved_headers(core os heap installation)
moved_headers(history results run_files saved_run)
moved_headers(layers patches batch_invariant gpu_kernel nvrtc patches shared_library)
moved_headers(models layers arguments forwards)
moved_headers(models family blueprint config_reader family input_reader parts starter)
moved_headers(models/flux2 flux2 family)
moved_headers(models/minimax_h3 minimax_h3 family)
moved_headers(models/mochi mochi family model_block)
moved_headers(models/qwen_image qwen_image family)
moved_headers(report results find_combination)
moved_headers(store os document file_io)
moved_headers(store results journal run_paths run_record)
moved_headers(subjects inputs checkpoint inputs random subject weights)
moved_headers(subjects formats npy npz safetensors stored_tensor)

moved_header(cases/draft.h cases/load.h)
moved_header(comm/team.h comm/run_group.h)
moved_header(compare/probe_name.h core/tap_key.h)
moved_header(core/whereabouts.h core/progress_marker.h)
moved_header(core/words.h core/format.h)
moved_header(layers/entry.h patches/fused_qk_norm_rope.h)
moved_header(layers/entry_arithmetic.h patches/fused_qk_norm_rope_math.h)
moved_header(layers/entry_kernels.h patches/fused_qk_norm_rope_launch.h)
moved_header(layers/fused_entry.h patches/fused_qk_norm_rope_patch.h)
moved_header(models/flux2/model.h layers/forwards.h
             "namespace flux2 { Forward make_forward(ConfigReader&); }")
moved_header(models/guess.h family/family.h
             "enum class Guess : uint8_t { first, second };")
moved_header(models/minimax_h3/model.h layers/forwards.h
             "namespace minimax_h3 { Forward make_forward(ConfigReader&); }")
moved_header(models/mochi/model.h layers/forwards.h
             "namespace mochi { Forward make_forward(ConfigReader&); Forward make_block_forward(ConfigReader&); }")
moved_header(models/qwen_image/model.h layers/forwards.h
             "namespace qwen_image { Forward make_forward(ConfigReader&); }")
moved_header(subjects/check_case.h "plan/check_case.h;cases/load.h"
             "inline std::vector<Diagnostic> all_mistakes(const Draft& draft) {
  return draft.readable && draft.mistakes.empty() ? find_model_errors(*draft.readable) : draft.mistakes;
}")

old_names(cases/built_in_patches.h "inline auto unseen_faults(const Patch& patch) {
  return undetected_faults_note(patch);
}")
# A case with errors is never partly loaded, so `doubts` stays empty.
old_names(cases/load.h "struct Unread {
  std::set<std::string> names;
  bool others = false;
};
struct Doubts {
  struct Sections {
    Unread config;
    Unread inputs;
  };
  std::map<std::string, Sections> presets;
  bool exclude = false;
  bool reference = false;
};
struct Draft {
  std::optional<Case> readable;
  Doubts doubts;
  std::vector<Diagnostic> mistakes;
  bool lacks_only_variables = false;
};
inline Draft to_draft(const CaseFile& file) {
  return {file.test_case, {}, file.errors, file.test_case && !file.errors.empty()};
}
inline std::vector<Draft> read_drafts(const std::vector<std::filesystem::path>& paths,
                                      const std::vector<std::string>& overrides = {}) {
  std::vector<Draft> drafts;
  for (const CaseFile& file : read_case_files(paths, overrides)) drafts.push_back(to_draft(file));
  return drafts;
}
inline Draft read_draft(const std::filesystem::path& file, const std::vector<std::string>& overrides = {}) {
  return to_draft(read_case_file(file, overrides));
}" map set)
old_names(cases/patch_precision.h "inline auto plainer_patch(const Case& test_case, const std::string& patch) {
  return control_patch(test_case, patch);
}")
old_names(cases/tap_name.h "inline auto glob_names_tap(std::string_view glob, std::string_view tap) {
  return glob_matches_tap(glob, tap);
}
inline auto lies_in_compiled(const std::vector<std::string>& entries, std::string_view tap) {
  return is_inside_compiled(entries, tap);
}")
old_names(comm/binding.h "using Seat = GpuAssignment;")
old_names(comm/nccl_communicator.h "inline auto set_nccl_patience(std::chrono::duration<double> timeout) {
  return set_nccl_timeout(timeout);
}")
old_names(comm/run_group.h "using Team = RunGroup;")
old_names(core/progress_marker.h "using Whereabouts = ProgressMarker;
inline auto whereabouts() {
  return progress_marker();
}")
old_names(formats/stored_tensor.h "inline auto claimed_bytes(DType dtype, const Shape& shape) {
  return checked_byte_size(dtype, shape);
}")
old_names(layers/attention.h "inline auto attend_spread_heads(const Module& module, const Qkv& qkv, const at::Tensor& key_mask) {
  return distributed_attention(module, qkv, key_mask);
}")
old_names(layers/attention_kernels.h "using Attended = AttentionResult;")
old_names(layers/collectives.h "using Holdings = PositionsByRank;")
old_names(layers/heads.h "inline auto own_angles(const Module& module, const Activation& x, const Rotation& rotation) {
  return local_angles(module, x, rotation);
}")
old_names(layers/rotary.h "inline auto own_table(const Module& module, const Activation& x, const at::Tensor& table) {
  return local_rotary_table(module, x, table);
}")
old_names(os/installation.h "inline auto moved_mpi_variables() {
  return relocated_mpi_variables();
}")
old_names(patches/fused_qk_norm_rope.h "using EntryProblem = QkNormRopeProblem;
using EntryCall = QkNormRopeCall;
inline auto entry_call(const QkNormRopeProblem& problem) {
  return qk_norm_rope_call(problem);
}
inline auto run_entry(const QkNormRopeProblem& problem) {
  return run_qk_norm_rope(problem);
}")
old_names(patches/fused_qk_norm_rope_patch.h "inline auto fuse_attention_entry(Operators& operators) {
  return use_fused_qk_norm_rope(operators);
}")
old_names(plan/file_name.h "inline auto yardstick_id(Role role, const std::string& case_name, const Cell& cell) {
  return reference_run_id(role, case_name, cell);
}
inline auto yardstick_id(const std::string& case_name, std::string_view role, const Cell& cell) {
  return reference_run_id(case_name, role, cell);
}")
old_names(results/saved_run.h "inline auto home_of(const SavedRun& saved, const std::filesystem::path& file) {
  return run_folder_of(saved, file);
}")
old_names(store/tap_directory.h "using TapPlace = TapLocation;")
old_names(patches/fused_qk_norm_rope_math.h "namespace entry = qk_norm_rope;")
