#include "rank/builtin/operator_record.h"

#include <ATen/ATen.h>
#include <gtest/gtest.h>

namespace lockstep {
namespace {

uint64_t hash_of(at::Tensor (*operation)(const at::Tensor&), const at::Tensor& input) {
  const OperatorRecord record;
  operation(input);
  return record.hash();
}

TEST(OperatorRecord, TellsOperatorsShapesAndTypesApartButNotValues) {
  const uint64_t plain = hash_of(at::sin, at::ones({2, 3}));
  EXPECT_EQ(hash_of(at::sin, at::zeros({2, 3})), plain);
  EXPECT_NE(hash_of(at::cos, at::ones({2, 3})), plain);
  EXPECT_NE(hash_of(at::sin, at::ones({3, 2})), plain);
  EXPECT_NE(hash_of(at::sin, at::ones({2, 3}, at::kDouble)), plain);
}

}  // namespace
}  // namespace lockstep
