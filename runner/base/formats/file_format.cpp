#include "formats/file_format.h"

#include <algorithm>

#include "formats/stored_tensor.h"

namespace lockstep {
namespace {

std::string_view bytes_at(const MappedFile& file, size_t offset, size_t count) {
  return file.contents().substr(std::min(offset, file.contents().size()), count);
}

FileFormat format_of_zip(const MappedFile& file) {
  const std::string_view first_member = bytes_at(file, 30, little_endian(bytes_at(file, 26, 2)));
  if (first_member.ends_with(".npy")) return FileFormat::npz;
  if (!first_member.ends_with("/data.pkl") && !has_torch_extension(file.path())) return FileFormat::npz;
  return FileFormat::torch;
}

FileFormat format_by_contents(const MappedFile& file) {
  const std::string_view contents = file.contents();
  if (contents.starts_with("\x89HDF")) return FileFormat::hdf5;
  if (contents.starts_with("\x93NUMPY")) return FileFormat::npy;
  if (contents.starts_with("PK\x03\x04") || contents.starts_with("PK\x05\x06")) return format_of_zip(file);
  if (bytes_at(file, 8, 1) == "{") return FileFormat::safetensors;
  // Before zip archives, torch wrote a series of pickles, and before that a tar archive.
  if (contents.starts_with('\x80') || bytes_at(file, 257, 5) == "ustar") return FileFormat::torch;
  return FileFormat::unknown;
}

}  // namespace

FileFormat format_of(const MappedFile& file) {
  const std::filesystem::path extension = file.path().extension();
  const FileFormat format = format_by_contents(file);
  // torch.load does not read its own format from a file of this name.
  if (extension == ".safetensors" && (format == FileFormat::torch || format == FileFormat::unknown))
    return FileFormat::safetensors;
  // An HDF5 file may start with a block of any other data.
  if ((extension == ".h5" || extension == ".hdf5") && format != FileFormat::npz) return FileFormat::hdf5;
  if (format != FileFormat::unknown) return format;
  if (extension == ".npy") return FileFormat::npy;
  return extension == ".npz" ? FileFormat::npz : FileFormat::unknown;
}

bool has_torch_extension(const std::filesystem::path& path) {
  const std::filesystem::path extension = path.extension();
  return extension == ".pt" || extension == ".pth" || extension == ".bin" || extension == ".ckpt";
}

}  // namespace lockstep
