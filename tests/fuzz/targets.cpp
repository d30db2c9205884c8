#include "fuzz/targets.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "formats/npy.h"
#include "formats/npz.h"
#include "formats/safetensors.h"
#include "pyworker/channel.h"
#include "results/journal.h"
#include "script/spreads.h"

// Replaces mmap in the parsers, so that ASan reports a read that a real mapping would answer with SIGBUS or
// zeros.
extern "C" void* heap_mmap(void* /*hint*/, size_t size, int /*protection*/, int /*flags*/, int descriptor,
                           off_t /*offset*/) noexcept {
  struct stat file{};
  if (fstat(descriptor, &file) != 0) return MAP_FAILED;
  size = std::min(size, static_cast<size_t>(file.st_size));
  void* copy = std::malloc(size);
  if (pread(descriptor, copy, size, 0) < 0) std::abort();
  return copy;
}

extern "C" int heap_munmap(void* copy, size_t /*size*/) noexcept {
  std::free(copy);
  return 0;
}

namespace lockstep::fuzz {
namespace {

void require(bool condition, const char* property) {
  if (condition) return;
  std::fprintf(stderr, "property violated: %s\n", property);
  std::abort();
}

struct MemoryFile {
  explicit MemoryFile(std::string_view bytes) : descriptor(memfd_create("fuzz", MFD_CLOEXEC)) {
    append_to_file(path(), bytes);
  }
  std::string path() const { return "/proc/self/fd/" + std::to_string(descriptor.get()); }

  FileDescriptor descriptor;
};

// Reads the whole tensor and one shard of it. Returns the size in bytes.
size_t read_all_of(const StoredTensor& tensor) {
  const size_t size = tensor.read().bytes().size();
  if (size > 0 && !tensor.shape().empty()) {
    const int last = static_cast<int>(tensor.shape().size()) - 1;
    tensor.read(Shard{.axis = last, .held = {{tensor.shape().back() / 2, tensor.shape().back()}}});
  }
  return size;
}

bool read_safetensors(std::string_view bytes) try {
  const StoredTensors tensors = open_safetensors(MemoryFile(bytes).path());
  size_t size = 8 + little_endian(bytes.substr(0, 8));
  for (const auto& entry : tensors)
    size += read_all_of(entry.second) / (entry.second.is_float8() ? sizeof(float) : 1);
  require(size == bytes.size(), "the header and the tensors make up the file");
  return true;
} catch (const InputError&) {
  return false;
}

bool read_npy(std::string_view bytes) try {
  require(read_all_of(open_npy(MemoryFile(bytes).path())) < bytes.size(), "the array lies in the file");
  return true;
} catch (const InputError&) {
  return false;
}

std::string number(uint64_t value, size_t bytes) { return {reinterpret_cast<const char*>(&value), bytes}; }

// Builds an archive of one array. With `zip64`, it is deflated and has ZIP64 size fields.
std::string zipped(std::string_view member, bool zip64, std::optional<uint64_t> claimed_size = {}) {
  const auto* bytes = reinterpret_cast<const Bytef*>(member.data());
  std::string stored(member);
  if (zip64) {
    uLongf size = compressBound(member.size());
    stored.resize(size);
    compress(reinterpret_cast<Bytef*>(stored.data()), &size, bytes, member.size());
    // Without zlib's own header and checksum.
    stored = stored.substr(2, size - 6);
  }
  const std::string name = "a.npy";
  const std::string extra =
      zip64 ? number(1, 2) + number(8, 2) + number(claimed_size.value_or(member.size()), 8) : "";
  const std::string fields = number(20, 2) + number(0, 2) + number(zip64 ? 8 : 0, 2) + number(0, 4) +
                             number(crc32_z(0, bytes, member.size()), 4) + number(stored.size(), 4) +
                             number(zip64 ? 0xFFFFFFFF : member.size(), 4) + number(name.size(), 2) +
                             number(extra.size(), 2);
  const std::string local = "PK\x03\x04" + fields + name + extra + stored;
  const std::string directory = "PK\x01\x02" + number(20, 2) + fields + std::string(14, '\0') + name + extra;
  const std::string zip64_end = "PK\x06\x06" + number(44, 8) + number(45, 2) + number(45, 2) + number(0, 8) +
                                number(1, 8) + number(1, 8) + number(directory.size(), 8) +
                                number(local.size(), 8) + "PK\x06\x07" + number(0, 4) +
                                number(local.size() + directory.size(), 8) + number(1, 4);
  return local + directory + (zip64 ? zip64_end : "") + "PK\x05\x06" + number(0, 4) + number(1, 2) +
         number(1, 2) + number(directory.size(), 4) + number(local.size(), 4) + number(0, 2);
}

bool read_npz(std::string_view bytes) try {
  // The CRC would keep mutations from reaching the .npy parser, so other bytes are wrapped in a valid
  // archive.
  const NpzFile file(MemoryFile(bytes.starts_with("PK") ? std::string(bytes) : zipped(bytes, false)).path());
  for (const std::string& name : file.names()) {
    const Array array = file.read(name);
    require(std::vector(array.bytes().begin(), array.bytes().end()).size() <= 1032 * (bytes.size() + 1),
            "an array is no larger than deflate allows");
  }
  return !file.names().empty();
} catch (const InputError&) {
  return false;
}

std::string journal_of(const std::vector<Event>& events) {
  const MemoryFile file("");
  for (const Event& event : events) append_event(file.path(), event);
  return read_file(file.path());
}

bool read_journal(std::string_view bytes) try {
  const MemoryFile file(bytes.substr(0, bytes.size() / 2));
  JournalReader reader({file.path()});
  std::vector<Event> events = reader.read_new();
  append_to_file(file.path(), bytes.substr(bytes.size() / 2));
  std::ranges::copy(reader.read_new(), std::back_inserter(events));

  const std::string rewritten = journal_of(events);
  require(journal_of(JournalReader({file.path()}).read_new()) == rewritten,
          "incremental reading equals reading at once");
  require(journal_of(JournalReader({MemoryFile(rewritten).path()}).read_new()) == rewritten,
          "the events survive a round trip");
  return !events.empty() && std::ssize(events) == std::ranges::count(bytes, '\n');
} catch (const InputError&) {
  return false;
}

// The size of the worker's buffer 1: a header, and 64 bytes for values.
constexpr size_t kSharedBytes = 128;

void check_message(const Message& message) {
  const Json copy = message.body;
  if (copy.contains("spreads")) spreads_from(copy["spreads"], Layout());
  if (!copy.contains("dtype")) return;
  const Array tensor = message.tensor();
  require(std::ranges::all_of(tensor.shape(), [](int64_t extent) { return extent >= 0; }),
          "no extent is negative");
  require(copy.contains("enclosed") ||
              std::cmp_equal(std::ranges::count(tensor.bytes(), std::byte{'x'}), tensor.bytes().size()),
          "a tensor lies in its shared memory");
}

bool read_protocol(std::string_view bytes) {
  auto [channel, worker] = Channel::make_pair();
  Channel(FileDescriptor(dup(worker.get())))
      .send({{"dtype", "uint8"}, {"shape", {0}}, {"buffer", 1}, {"replaces", Json::array()}},
            MemoryFile(std::string(kSharedBytes, 'x')).descriptor.get());
  channel.receive(std::chrono::milliseconds(-1));
  // Bytes that do not fit the socket's buffer are dropped, as if the worker had died.
  send(worker.get(), bytes.data(), bytes.size(), MSG_DONTWAIT);
  worker = {};
  bool accepted_any = false;
  try {
    for (;; accepted_any = true) check_message(channel.receive(std::chrono::milliseconds(-1)).value());
  } catch (const ChannelClosed&) {
    return accepted_any;
  } catch (const Json::exception&) {
    return false;
  } catch (const std::runtime_error&) {
    return false;
  }
}

std::string with_length(std::string_view text, size_t length_bytes = 8) {
  return number(text.size(), length_bytes) + std::string(text);
}

std::string nested(size_t depth) { return std::string(depth, '[') + std::string(depth, ']'); }

Target safetensors_target() {
  const auto one = [](const std::string& shape, const std::string& offsets) {
    return with_length(R"({"a":{"dtype":"F32","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}") +
           "1234";
  };
  return {"safetensors",
          read_safetensors,
          {one("[]", "[0,4]"),
           with_length(R"({"a":{"dtype":"F8_E5M2","shape":[2,2],"data_offsets":[0,4]}})") + "1234",
           with_length(R"({"__metadata__":{"format":"p\"t"},"w\u00e9":{"dtype":"BF16","shape":[2,3],)"
                       R"("data_offsets":[2,14]},"m":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]},)"
                       R"("none":{"dtype":"I64","shape":[0,5],"data_offsets":[14,14]}}  )") +
               std::string(14, '\2')},
          {one("[4611686018427387904,4]", "[0,4]"), one("[1]", "[9223372036854775803,9223372036854775807]"),
           one(nested(50'000), "[0,4]")}};
}

std::string npy(char version, const std::string& descr, const std::string& shape, size_t size,
                const std::string& fortran = "False") {
  const std::string header =
      "{'descr': '" + descr + "', 'fortran_order': " + fortran + ", 'shape': " + shape + ", }\n";
  return std::string("\x93NUMPY") + version + '\0' + with_length(header, version == 1 ? 2 : 4) +
         std::string(size, '\2');
}

Target npy_target() {
  return {"npy",
          read_npy,
          {npy(1, "<f4", "(2, 3)", 24), npy(2, "|b1", "(5,)", 5), npy(3, "<c16", "()", 16),
           npy(1, "<i2", "(0, 7)", 0), npy(1, ">c8", "(2, 3)", 48, "True")},
          {npy(1, "<f4", "(-1, -1)", 4), npy(1, "<f4", "(4294967296, 4294967296)", 0)}};
}

Target npz_target() {
  const std::string plain = npy(1, "<f4", "(2, 3)", 24);
  std::string wrong_name = zipped(plain, false);
  wrong_name[wrong_name.rfind("a.npy")] = 'b';
  std::string wrong_data = zipped(plain, false);
  wrong_data[wrong_data.find(plain) + plain.size() - 1] = '\3';
  return {
      "npz",
      read_npz,
      {zipped(plain, false), zipped(plain, true), zipped(plain, false) + "padding",
       npy(1, "<i2", "(2, 3, 2)", 24, "True"), npy(2, "|b1", "(0, 2)", 0, "True"), npy(1, "|b1", "(3,)", 3)},
      {zipped(plain, true, uint64_t{1} << 40U), zipped(plain, true, plain.size() - 1),
       zipped(plain, true, plain.size() + 1), wrong_name, wrong_data}};
}

Target journal_target() {
  Outcome outcome{.end = Outcome::End::finished, .seconds = 0.5, .compared = 3, .unaligned = {"a"}};
  outcome.divergence = {"blocks.0", 1, {0, 1}, 80.5, 0.25, "far off"};
  outcome.inferred["shard"] = {"b"};
  const std::string ended = journal_of({event::Ended{"run", outcome}});
  const std::string joined = journal_of({event::Joined{1, "host", 77, Json::array()}});
  const auto edited = [](std::string text, const std::string& from, const std::string& to) {
    return text.replace(text.find(from), from.size(), to);
  };
  return {
      "journal",
      read_journal,
      {ended, joined,
       journal_of({event::Started{"r"}, event::Loaded{"r"}, event::Overdue{0, "r", {"norm", "all_reduce"}},
                   event::Died{1, "host", 9, 0, 12}, event::Failed{"full", true}, event::Closed{}})},
      {edited(joined, "[]", nested(200'000)), edited(joined, "77", "1e300"),
       edited(ended, "[0,1]", "[1e300]"), edited(ended, ":3", ":1e300")}};
}

Target protocol_target() {
  const auto tap = [](const std::string& shape, const std::string& axis = "1") {
    return with_length(R"({"kind":"tap","name":"a","buffer":1,"replaces":[],"dtype":"float32","shape":)" +
                       shape + R"(,"spreads":{"dp":{"kind":"partial"},"tp":{"kind":"shard","axis":)" + axis +
                       R"(,"segments":[2,2]}}})");
  };
  const auto enclosing = [](const std::string& shape, const std::string& bytes) {
    return with_length(R"({"kind":"input","dtype":"float32","shape":)" + shape + R"(,"enclosed":)" + bytes +
                       "}");
  };
  return {
      "protocol",
      read_protocol,
      {tap("[4,4]") + tap("[0]") + with_length(R"({"kind":"done","collectives":2,"about":{"torch":"2"}})"),
       with_length(R"({"kind":"input","buffer":1,"replaces":[],"dtype":"bfloat16","shape":[]})"),
       enclosing("[2]", "8") + "12345678"},
      {enclosing("[2]", "4") + "12345678", enclosing("[1048576]", "4194304"), tap("[4,5]"), tap("[-4,-4]"),
       tap("[4294967296,4294967296]"), tap("[1e300]"), tap("[4]", "1e300"),
       with_length(R"({"about":)" + nested(50'000) + "}"), "Traceback (most recent call last):\n"}};
}

}  // namespace

std::vector<Target> targets() {
  return {safetensors_target(), npy_target(), npz_target(), journal_target(), protocol_target()};
}

const std::vector<std::string>& dictionary() {
  static const std::vector<std::string> words{
      "-1", "0",  "1e300", "0.5", "4294967296", "9223372036854775807", "18446744073709551615", "null", "true",
      "[]", "{}", "\"\"",  "\\",  "\\ud800",    "\xEF\xBB\xBF",        std::string(1, '\0'),   "\n",   ","};
  return words;
}

}  // namespace lockstep::fuzz
