#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "formats/h5_array.h"
#include "formats/hdf5_dataset.h"
#include "store/activation_file.h"
#include "unit/scratch_folder.h"

namespace lockstep {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::ThrowsMessage;

auto fails_with_ending(const std::string& end) { return ThrowsMessage<std::runtime_error>(EndsWith(end)); }
auto fails_with(const std::string& cause) { return fails_with_ending(".h5: " + cause); }

// Files that lockstep did not write.
class ForeignHdf5 : public testing::Test {
 protected:
  template <typename T>
  Array read_back(hid_t stored_type, hid_t memory_type, const std::vector<T>& values) const {
    {
      const h5::Handle opened(H5Fcreate(file.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, H5P_DEFAULT));
      const h5::Handle group = h5::create_group(*opened, "group");
      const h5::Handle dataset(H5Dcreate2(*group, "x", stored_type, *h5::make_space({std::ssize(values)}),
                                          H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
      h5::check(H5Dwrite(*dataset, memory_type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
    }
    return read_hdf5_dataset(file, "/group/x");
  }

  h5::Handle create_floats(int64_t count, hid_t properties) const {
    return h5::Handle(H5Dcreate2(*h5::create_file(file), "x", H5T_NATIVE_FLOAT, *h5::make_space({count}),
                                 H5P_DEFAULT, properties, H5P_DEFAULT));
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

#if H5_VERSION_GE(2, 0, 0)
TEST_F(ForeignHdf5, TheComplexClassIsConverted) {
  for (const hid_t stored : {H5T_COMPLEX_IEEE_F16LE, H5T_COMPLEX_IEEE_F32LE, H5T_COMPLEX_IEEE_F32BE}) {
    const Array values = read_back<std::array<float, 2>>(stored, H5T_COMPLEX_IEEE_F32LE, {{1.5, -2}});
    ASSERT_EQ(values.dtype(), DType::complex64);
    EXPECT_THAT(values.as<float>(), ElementsAre(1.5, -2));
  }
}
#endif

h5::Handle pair_type(hid_t part) {
  h5::Handle type(H5Tcreate(H5T_COMPOUND, 2 * H5Tget_size(part)));
  H5Tinsert(*type, "r", 0, part);
  H5Tinsert(*type, "i", H5Tget_size(part), part);
  return type;
}

TEST_F(ForeignHdf5, RejectsNumbersThatHdf5WouldChange) {
  const auto read_zeros = [&](hid_t type) { read_back<std::array<char, 32>>(type, type, {{}}); };
  const h5::Handle float8(H5Tcopy(H5T_IEEE_F32LE));
  H5Tset_fields(*float8, 7, 3, 4, 0, 3);
  H5Tset_precision(*float8, 8);
  H5Tset_size(*float8, 1);
  H5Tset_ebias(*float8, 7);
  EXPECT_THAT([&] { read_zeros(*float8); }, fails_with("it holds 8-bit floats, which are not supported"));
  const h5::Handle int128(H5Tcopy(H5T_STD_I64LE));
  H5Tset_precision(*int128, 128);
  EXPECT_THAT([&] { read_zeros(*int128); }, fails_with("it holds 128-bit integers, which are not supported"));
  EXPECT_THAT([&] { read_zeros(H5T_NATIVE_LDOUBLE); }, fails_with_ending("floats, which are not supported"));
  EXPECT_THAT([&] { read_zeros(*pair_type(H5T_NATIVE_LDOUBLE)); },
              fails_with_ending("floats, which are not supported"));
  EXPECT_THAT([&] { read_zeros(*pair_type(H5T_STD_I32LE)); },
              fails_with("its real and imaginary parts are not floats of one type"));
}

TEST_F(ForeignHdf5, UnwrittenValuesAreZero) {
  constexpr int64_t kCount = 100;
  const h5::Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_fill_time(*properties, H5D_FILL_TIME_NEVER);
  create_floats(kCount, *properties);
  const h5::Handle opened = h5::open_file(file);
  const h5::Handle dataset(H5Dopen2(*opened, "x", H5P_DEFAULT));
  // The second read is likely to get the memory of the first.
  std::ranges::fill(h5::read_array(*dataset).as<float>(), 1);
  EXPECT_THAT(h5::read_array(*dataset).as<float>(), testing::Each(0));
}

TEST_F(ForeignHdf5, NamesAMissingFilter) {
  // From the range that HDF5 keeps for tests.
  constexpr H5Z_filter_t kFilter = 300;
  const hsize_t count = 1;
  const h5::Handle properties(H5Pcreate(H5P_DATASET_CREATE));
  H5Pset_chunk(*properties, 1, &count);
  H5Pset_filter(*properties, kFilter, H5Z_FLAG_OPTIONAL, 0, nullptr);
  const hsize_t start = 0;
  h5::check(H5Dwrite_chunk(*create_floats(count, *properties), H5P_DEFAULT, 0, &start, 3, "abc"));
  EXPECT_THAT([&] { read_hdf5_dataset(file, "x"); },
              ThrowsMessage<std::runtime_error>(testing::HasSubstr(".h5: it needs the filter 300 (")));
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
