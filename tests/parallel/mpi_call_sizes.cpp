#include "parallel/mpi_call_sizes.h"

#include <mpi.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace {

size_t largest_mpi_call = 0;

void note_mpi_call(size_t count, MPI_Datatype type) {
  int bytes = 0;
  MPI_Type_size(type, &bytes);
  largest_mpi_call = std::max(largest_mpi_call, count * bytes);
}

size_t sum_over_ranks(const int* counts, MPI_Comm comm) {
  int ranks = 0;
  MPI_Comm_size(comm, &ranks);
  return std::accumulate(counts, counts + ranks, size_t{0});
}

}  // namespace

size_t lockstep::take_largest_mpi_call() { return std::exchange(largest_mpi_call, 0); }

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): they differ between MPI libraries.
int MPI_Isend(const void* from, int count, MPI_Datatype type, int peer, int tag, MPI_Comm comm,
              MPI_Request* request) {
  note_mpi_call(count, type);
  return PMPI_Isend(from, count, type, peer, tag, comm, request);
}

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  note_mpi_call(count, type);
  return PMPI_Bcast(data, count, type, root, comm);
}

int MPI_Reduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, int root, MPI_Comm comm) {
  note_mpi_call(count, type);
  return PMPI_Reduce(from, to, count, type, op, root, comm);
}

int MPI_Allreduce(const void* from, void* to, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  note_mpi_call(count, type);
  return PMPI_Allreduce(from, to, count, type, op, comm);
}

int MPI_Reduce_scatter(const void* from, void* to, const int* counts, MPI_Datatype type, MPI_Op op,
                       MPI_Comm comm) {
  note_mpi_call(sum_over_ranks(counts, comm), type);
  return PMPI_Reduce_scatter(from, to, counts, type, op, comm);
}

int MPI_Allgatherv(const void* from, int count, MPI_Datatype sent, void* to, const int* counts,
                   const int* offsets, MPI_Datatype received, MPI_Comm comm) {
  note_mpi_call(sum_over_ranks(counts, comm), received);
  return PMPI_Allgatherv(from, count, sent, to, counts, offsets, received, comm);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
