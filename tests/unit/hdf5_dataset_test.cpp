#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/h5.h"
#include "formats/hdf5_dataset.h"
#include "store/activation_file.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::ThrowsMessage;

auto fails_with(const std::string& cause) {
  return ThrowsMessage<std::runtime_error>(EndsWith(".h5: " + cause));
}

// Files that lockstep did not write.
class ForeignHdf5 : public testing::Test {
 protected:
  template <typename T>
  Array read_back(hid_t stored_type, hid_t memory_type, const std::vector<T>& values) const {
    {
      const h5::Handle opened = h5::create_file(file);
      const h5::Handle group = h5::create_group(*opened, "group");
      const h5::Handle dataset(H5Dcreate2(*group, "x", stored_type, *h5::make_space({std::ssize(values)}),
                                          H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
      h5::check(H5Dwrite(*dataset, memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
    }
    return read_hdf5_dataset(file, "/group/x");
  }

  // The H5T_* macros call into the library, which create_file() initialises.
  void SetUp() override { h5::create_file(file); }

  ScratchFolder folder;
  std::filesystem::path file = folder.path() / "foreign.h5";
};

TEST_F(ForeignHdf5, BigEndianValuesAreConverted) {
  const Array values = read_back<float>(H5T_IEEE_F32BE, H5T_NATIVE_FLOAT, {1.5, -2});
  ASSERT_EQ(values.dtype(), DType::float32);
  EXPECT_THAT(values.as<float>(), ElementsAre(1.5, -2));
}

TEST_F(ForeignHdf5, UnsignedIntegersAreWidenedAndNeverClamped) {
  const Array shorts = read_back<uint16_t>(H5T_STD_U16LE, H5T_NATIVE_UINT16, {65535});
  ASSERT_EQ(shorts.dtype(), DType::int32);
  EXPECT_THAT(shorts.as<int32_t>(), ElementsAre(65535));
  EXPECT_THAT(read_back<uint32_t>(H5T_STD_U32LE, H5T_NATIVE_UINT32, {UINT32_MAX}).as<int64_t>(),
              ElementsAre(UINT32_MAX));
  EXPECT_THAT([&] { read_back<uint64_t>(H5T_STD_U64LE, H5T_NATIVE_UINT64, {1, UINT64_MAX}); },
              fails_with("it holds a value that does not fit int64"));
}

TEST_F(ForeignHdf5, RejectsObjectsThatAreNotNumericDatasets) {
  EXPECT_THAT([&] { read_back<char>(H5T_C_S1, H5T_C_S1, {'a'}); }, fails_with("it does not hold numbers"));
  EXPECT_THAT([&] { read_hdf5_dataset(file, "group"); }, fails_with("it is not a dataset"));
  EXPECT_THAT([&] { read_hdf5_dataset(file, "other/x"); }, fails_with("there is no such dataset"));
}

TEST_F(ForeignHdf5, IsRejectedAsAnActivationFile) {
  EXPECT_THAT([&] { ActivationReader{file}; }, fails_with("it is not an activation file"));
}

TEST_F(ForeignHdf5, RejectsANewerFormatVersion) {
  h5::write_number(*h5::create_file(file), "format_version", 2);
  EXPECT_THAT([&] { ActivationReader{file}; },
              fails_with("it has format version 2, and this lockstep reads version 1"));
}

}  // namespace
}  // namespace lockstep
