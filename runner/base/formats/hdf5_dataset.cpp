#include "formats/hdf5_dataset.h"

#include <fmt/format.h>

#include "formats/h5_array.h"

namespace lockstep {

Array read_hdf5_dataset(const std::filesystem::path& file, const std::string& dataset) {
  const h5::Handle opened = h5::reading(file, "", [&] { return h5::open_file(file); });
  return h5::reading(file, fmt::format("'{}'", dataset), [&] {
    if (dataset.empty() || !h5::has_path(*opened, dataset)) throw h5::Error("there is no such dataset");
    const h5::Handle object(H5Oopen(*opened, dataset.c_str(), H5P_DEFAULT));
    if (H5Iget_type(*object) != H5I_DATASET) throw h5::Error("it is not a dataset");
    Array values = h5::read_array(*object);
    // An input may come from an earlier run's activations.
    if (h5::has_checksum(*object)) h5::verify_checksum(*object, values.bytes());
    return values;
  });
}

}  // namespace lockstep
