#include "formats/h5_array.h"

#include <algorithm>
#include <array>
#include <map>

namespace lockstep::h5 {
namespace {

constexpr size_t kFloat16Bias = 15;
constexpr size_t kBFloat16Bias = 127;

// Only recent HDF5 versions predefine the 16-bit float types.
Handle half_type(size_t exponent_bits, size_t bias) {
  const size_t mantissa_bits = 15 - exponent_bits;
  Handle type(H5Tcopy(H5T_NATIVE_FLOAT));
  check(H5Tset_fields(*type, 15, mantissa_bits, exponent_bits, 0, mantissa_bits));
  check(H5Tset_precision(*type, 16));
  check(H5Tset_size(*type, 2));
  check(H5Tset_ebias(*type, bias));
  return type;
}

// bool_type() and complex_type() follow h5py's conventions.
Handle bool_type() {
  Handle type(H5Tenum_create(H5T_NATIVE_INT8));
  const int8_t no = 0;
  const int8_t yes = 1;
  check(H5Tenum_insert(*type, "FALSE", &no));
  check(H5Tenum_insert(*type, "TRUE", &yes));
  return type;
}

Handle complex_type(hid_t part) {
  const size_t size = H5Tget_size(part);
  Handle type(H5Tcreate(H5T_COMPOUND, 2 * size));
  check(H5Tinsert(*type, "r", 0, part));
  check(H5Tinsert(*type, "i", size, part));
  return type;
}

// The same type is used in memory and in the file, so HDF5 converts nothing.
hid_t type_of(DType dtype) {
  static const std::map<DType, hid_t> types{
      {DType::boolean, bool_type().release()},
      {DType::uint8, H5T_NATIVE_UINT8},
      {DType::int8, H5T_NATIVE_INT8},
      {DType::int16, H5T_NATIVE_INT16},
      {DType::int32, H5T_NATIVE_INT32},
      {DType::int64, H5T_NATIVE_INT64},
      {DType::float16, half_type(5, kFloat16Bias).release()},
      {DType::bfloat16, half_type(8, kBFloat16Bias).release()},
      {DType::float32, H5T_NATIVE_FLOAT},
      {DType::float64, H5T_NATIVE_DOUBLE},
      {DType::complex64, complex_type(H5T_NATIVE_FLOAT).release()},
      {DType::complex128, complex_type(H5T_NATIVE_DOUBLE).release()},
  };
  return types.at(dtype);
}

bool is_unsigned(hid_t type) {
  return H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) == H5T_SGN_NONE;
}

// HDF5 would round or clamp wider numbers, and it turns large float8 values into infinity or NaN.
size_t supported_size(hid_t type, size_t smallest, const char* kind) {
  const size_t size = H5Tget_size(type);
  if (size < smallest || size > sizeof(int64_t))
    throw Error(fmt::format("it holds {}-bit {}, which are not supported", H5Tget_precision(type), kind));
  return size;
}

DType integer_dtype(hid_t type) {
  const size_t size = supported_size(type, 1, "integers");
  if (size == 1) return is_unsigned(type) ? DType::uint8 : DType::int8;
  const size_t needed = is_unsigned(type) ? 2 * size : size;
  if (needed == 2) return DType::int16;
  return needed <= 4 ? DType::int32 : DType::int64;
}

DType floating_dtype(hid_t type) {
  const size_t size = supported_size(type, 2, "floats");
  if (size == 2 && H5Tget_ebias(type) == kFloat16Bias) return DType::float16;
  if (size == 2 && H5Tget_ebias(type) == kBFloat16Bias) return DType::bfloat16;
  return size <= 4 ? DType::float32 : DType::float64;
}

bool is_pair_of(hid_t type, const char* first, const char* second) {
  return H5Tget_nmembers(type) == 2 && H5Tget_member_index(type, first) >= 0 &&
         H5Tget_member_index(type, second) >= 0;
}

DType complex_dtype(hid_t real, hid_t imaginary) {
  if (H5Tget_class(real) != H5T_FLOAT || H5Tequal(real, imaginary) <= 0)
    throw Error("its real and imaginary parts are not floats of one type");
  return floating_dtype(real) == DType::float64 ? DType::complex128 : DType::complex64;
}

DType dtype_of(hid_t type) {
  const H5T_class_t kind = H5Tget_class(type);
  if (kind == H5T_FLOAT) return floating_dtype(type);
  if (kind == H5T_INTEGER) return integer_dtype(type);
  if (kind == H5T_ENUM && is_pair_of(type, "FALSE", "TRUE")) return DType::boolean;
  if (kind == H5T_COMPOUND && is_pair_of(type, "r", "i"))
    return complex_dtype(*Handle(H5Tget_member_type(type, 0)), *Handle(H5Tget_member_type(type, 1)));
#if H5_VERSION_GE(2, 0, 0)
  if (kind == H5T_COMPLEX) {
    const Handle part(H5Tget_super(type));
    return complex_dtype(*part, *part);
  }
#endif
  throw Error("it does not hold numbers");
}

// The type in which to read `stored`, whose DType is `dtype`.
Handle memory_type([[maybe_unused]] hid_t stored, DType dtype) {
#if H5_VERSION_GE(2, 0, 0)
  // HDF5 converts its own complex class to a compound only if no byte changes.
  if (H5Tget_class(stored) == H5T_COMPLEX)
    return Handle(H5Tcomplex_create(dtype == DType::complex64 ? H5T_NATIVE_FLOAT : H5T_NATIVE_DOUBLE));
#endif
  return Handle(H5Tcopy(type_of(dtype)));
}

// For a missing filter, HDF5's own message names only a folder of plugins.
void check_filters(hid_t dataset) {
  const Handle properties(H5Dget_create_plist(dataset));
  for (int i = 0; i < H5Pget_nfilters(*properties); ++i) {
    std::array<char, 64> name{};
    const H5Z_filter_t filter =
        check(H5Pget_filter2(*properties, i, nullptr, nullptr, nullptr, name.size(), name.data(), nullptr));
    if (H5Zfilter_avail(filter) > 0) continue;
    throw Error(
        fmt::format("it needs the filter {} ({}), which this HDF5 lacks; save it with gzip or uncompressed",
                    filter, name.data()));
  }
}

// A chunked dataset can declare any size without taking up space.
void check_addressable(DType dtype, const Shape& shape) {
  auto bytes = static_cast<int64_t>(size_of(dtype));
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) throw Error("it is too large");
  }
}

}  // namespace

WrittenDataset write_array(hid_t group, const std::string& name, const Array& values) {
  return write_dataset(group, name, type_of(values.dtype()), values.shape(), values.bytes());
}

ArrayHeader read_header(hid_t dataset) {
  const Handle stored(H5Dget_type(dataset));
  ArrayHeader header{dtype_of(*stored), shape_of(*Handle(H5Dget_space(dataset)))};
  check_addressable(header.dtype, header.shape);
  const haddr_t offset = H5Dget_offset(dataset);
  if (offset != HADDR_UNDEF && H5Tequal(*stored, type_of(header.dtype)) > 0) header.offset = offset;
  return header;
}

Array read_array(hid_t dataset) {
  const auto [dtype, shape, offset] = read_header(dataset);
  // If a dataset has no fill value, HDF5 leaves the memory for its unwritten parts as it is.
  Array values = offset ? Array(dtype, shape) : Array::zeros(dtype, shape);
  if (values.size() == 0) return values;
  const Handle stored(H5Dget_type(dataset));
  // HDF5 would clamp uint64 values that exceed int64, so they are read unconverted and then checked.
  const bool may_not_fit = dtype == DType::int64 && is_unsigned(*stored);
  try {
    check(H5Dread(dataset, may_not_fit ? H5T_NATIVE_UINT64 : *memory_type(*stored, dtype), H5S_ALL, H5S_ALL,
                  H5P_DEFAULT, values.bytes().data()));
  } catch (const std::runtime_error&) {
    check_filters(dataset);
    throw;
  }
  if (may_not_fit && std::ranges::min(values.as<int64_t>()) < 0) {
    throw Error("it holds a value that does not fit int64");
  }
  return values;
}

}  // namespace lockstep::h5
