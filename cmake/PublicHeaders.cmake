# The C++ API, which docs/cpp-api.md describes. The built-in families may include nothing else.
set(LOCKSTEP_PUBLIC_HEADERS
  core/array.h core/dtype.h core/error.h core/json.h core/layout.h core/placement.h core/shape.h core/tap_key.h
  cases/case.h cases/cell.h cases/load.h
  plan/check_case.h plan/plan.h
  compare/measure.h compare/rules.h compare/tolerance.h
  results/run_record.h results/saved_run.h results/verdict.h
  store/activation_file.h
  family/blueprint.h family/config_reader.h family/family.h family/input_reader.h family/parts.h family/starter.h
  comm/communicator.h comm/mesh.h
  layers/activation.h layers/arguments.h layers/attention.h layers/attention_kernels.h layers/autocast.h
  layers/call.h layers/collectives.h layers/embeddings.h layers/feed_forward.h layers/forwards.h layers/heads.h
  layers/linear.h layers/modulation.h layers/module.h layers/norm_kernels.h layers/norms.h layers/operators.h
  layers/packed.h layers/parameters.h layers/ring.h layers/rotary.h layers/sequence.h layers/tensors.h
  layers/tokens.h)

# Also installed, because a public header includes them or because 0.1 offered them.
set(LOCKSTEP_SUPPORT_HEADERS
  cases/built_in_patches.h cases/check.h cases/input_spec.h cases/limits.h cases/matrix.h cases/patch_precision.h
  cases/paths.h cases/python_spec.h cases/reference_case.h cases/tap_name.h
  comm/binding.h comm/checked_communicator.h comm/collective_watch.h comm/cuda_check.h comm/devices.h comm/gpu.h
  comm/host_counter.h comm/mpi_comm.h comm/mpi_communicator.h comm/nccl_channel.h comm/nccl_communicator.h
  comm/run_group.h comm/shared_memory.h comm/staged_communicator.h comm/waiting.h comm/world.h
  compare/figures.h compare/loop_figures.h compare/outcome.h compare/scan.h
  core/checksum.h core/checksum_avx2.h core/element.h core/failure_cause.h core/format.h core/glob.h core/half.h
  core/printable.h core/progress_marker.h core/rename.h core/split_mix.h core/suggestions.h core/untrusted_json.h
  flux2/family.h
  formats/hdf5_dataset.h formats/npy.h formats/npz.h formats/safetensors.h formats/stored_tensor.h formats/zip.h
  inputs/checkpoint.h inputs/inputs.h inputs/random.h inputs/subject.h inputs/weights.h
  minimax_h3/family.h
  mochi/family.h mochi/model_block.h
  os/document.h os/file_io.h os/heap.h os/installation.h os/mapped_file.h
  patches/batch_invariant.h patches/fused_qk_norm_rope.h patches/fused_qk_norm_rope_launch.h
  patches/fused_qk_norm_rope_math.h patches/fused_qk_norm_rope_patch.h patches/gpu_kernel.h patches/nvrtc.h
  patches/patches.h patches/shared_library.h
  plan/file_name.h plan/select.h plan/selected_cases.h
  qwen_image/family.h
  results/find_combination.h results/journal.h results/run_files.h results/run_paths.h
  store/activation_index.h store/digest.h store/sketch.h store/tap_directory.h)
