#include "stand_in/nccl_group.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

#include <array>
#include <list>
#include <map>

#include "stand_in/stand_in.h"

namespace lockstep::stand_in {
namespace {

using Kind = Call::Kind;
using Label = std::array<int64_t, 4>;

constexpr int kLabelTag = 0;
constexpr int kDataTag = 1;

at::Tensor elements(const void* address, size_t count, ncclDataType_t type) {
  static const std::map<ncclDataType_t, at::ScalarType> types{
      {ncclInt8, at::kChar},     {ncclUint8, at::kByte},    {ncclInt32, at::kInt},
      {ncclInt64, at::kLong},    {ncclFloat16, at::kHalf},  {ncclBfloat16, at::kBFloat16},
      {ncclFloat32, at::kFloat}, {ncclFloat64, at::kDouble}};
  const at::ScalarType scalar = types.at(type);
  return at::from_blob(resolve(address, count * at::elementSize(scalar)), {static_cast<int64_t>(count)},
                       scalar);
}

int bytes_of(const at::Tensor& tensor) { return static_cast<int>(tensor.nbytes()); }

void run_collective(MPI_Comm comm, const Call& call) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(comm, &rank);
  MPI_Comm_size(comm, &size);
  const Label label{static_cast<int64_t>(call.kind), static_cast<int64_t>(call.count), call.type, call.other};
  std::vector<Label> labels(size);
  MPI_Allgather(&label, sizeof(label), MPI_BYTE, labels.data(), sizeof(label), MPI_BYTE, comm);
  ASSERT_EQ(labels, std::vector(size, label))
      << "the ranks disagree on a call, its count, its type or its root";

  const auto result = [&](size_t parts) { return elements(call.to, call.count * parts, call.type); };
  if (call.kind == Kind::broadcast) {
    if (rank == call.other) result(1).copy_(elements(call.from, call.count, call.type).clone());
    MPI_Bcast(result(1).data_ptr(), bytes_of(result(1)), MPI_BYTE, call.other, comm);
    return;
  }
  const at::Tensor mine =
      elements(call.from, call.count * (call.kind == Kind::reduce_scatter ? size : 1), call.type);
  const at::Tensor all = at::empty({size, mine.numel()}, mine.options());
  MPI_Allgather(mine.data_ptr(), bytes_of(mine), MPI_BYTE, all.data_ptr(), bytes_of(mine), MPI_BYTE, comm);
  if (call.kind == Kind::all_gather) {
    result(size).copy_(all.flatten());
  } else if (call.kind == Kind::reduce_scatter) {
    result(1).copy_(all.sum(0).chunk(size)[rank]);
  } else if (call.kind == Kind::all_reduce || rank == call.other) {
    result(1).copy_(all.sum(0));
  }
}

Label transfer_label(const Call& call) { return {static_cast<int64_t>(call.count), call.type}; }

}  // namespace

void run_group(MPI_Comm comm, const std::vector<Call>& calls) {
  ++machine().groups_run;
  std::list<Label> sent;
  std::vector<MPI_Request> requests;
  for (const Call& call : calls) {
    if (call.kind != Kind::send) continue;
    const at::Tensor data = elements(call.from, call.count, call.type);
    MPI_Isend(&sent.emplace_back(transfer_label(call)), sizeof(Label), MPI_BYTE, call.other, kLabelTag, comm,
              &requests.emplace_back());
    // Synchronous, because a send that nobody receives hangs in NCCL.
    MPI_Issend(data.data_ptr(), bytes_of(data), MPI_BYTE, call.other, kDataTag, comm,
               &requests.emplace_back());
  }
  for (const Call& call : calls) {
    if (call.kind == Kind::receive) {
      Label label{};
      MPI_Recv(&label, sizeof(label), MPI_BYTE, call.other, kLabelTag, comm, MPI_STATUS_IGNORE);
      EXPECT_EQ(label, transfer_label(call)) << "rank " << call.other << " sent another count or type";
      const at::Tensor data = elements(call.to, call.count, call.type);
      MPI_Recv(data.data_ptr(), bytes_of(data), MPI_BYTE, call.other, kDataTag, comm, MPI_STATUS_IGNORE);
    } else if (call.kind != Kind::send) {
      run_collective(comm, call);
    }
  }
  MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
}

}  // namespace lockstep::stand_in
