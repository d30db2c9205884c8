#include "perf/operator_totals.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <map>

namespace lockstep {
namespace {

using Spans = std::vector<Span>;

// For each span, the index of the operator with FLOPs that contains it, which may be the span itself.
std::vector<std::optional<size_t>> counted_owners(const Spans& spans) {
  // Autocast and DTensor re-dispatch an operator on the real tensors. Only the inner call counts.
  std::vector<bool> is_called_again(spans.size());
  for (const Span& span : spans) {
    if (!operator_cost(span)) continue;
    for (auto outer = span.parent; outer; outer = spans[*outer].parent) {
      if (spans[*outer].name == span.name) is_called_again[*outer] = true;
    }
  }
  std::vector<std::optional<size_t>> owners(spans.size());
  for (size_t i = 0; i < spans.size(); ++i) {
    if (const auto parent = spans[i].parent) owners[i] = owners[*parent];
    if (!owners[i] && !is_called_again[i] && operator_cost(spans[i])) owners[i] = i;
  }
  return owners;
}

// The self time of each span, in microseconds.
std::vector<double> self_times(const Spans& spans, bool on_gpu) {
  std::vector<double> times(spans.size());
  for (size_t i = 0; i < spans.size(); ++i) {
    const Span& span = spans[i];
    if (span.is_on_gpu() != on_gpu) continue;
    if (on_gpu) {
      const bool has_operation = span.parent && spans[*span.parent].kind == Span::Kind::operation;
      times[has_operation ? span.parent.value_or(i) : i] += span.duration;
    } else {
      times[i] += span.duration;
      if (span.parent) times[*span.parent] -= span.duration;
    }
  }
  return times;
}

bool is_nccl_kernel(const Span& span) {
  return span.kind == Span::Kind::kernel && span.name.starts_with("nccl");
}

bool is_communication(const Spans& spans, size_t index) {
  for (std::optional<size_t> at = index; at; at = spans[*at].parent) {
    const Span& span = spans[*at];
    if (span.kind == Span::Kind::collective || is_nccl_kernel(span) || span.name.starts_with("c10d::") ||
        span.name.starts_with("_c10d_functional::") || span.name == "record_param_comms")
      return true;
  }
  return false;
}

// Rows by key, in insertion order.
class TotalsRows {
 public:
  OperatorTotals::Row& at(const std::string& name, const OperatorCost& cost = {}) {
    const std::string key = fmt::format("{} {} {} {}", name, cost.operands, cost.dtype, cost.flops);
    const auto [place, is_new] = places_.try_emplace(key, rows_.size());
    if (is_new) rows_.push_back({name, cost});
    return rows_[place->second];
  }

  std::vector<OperatorTotals::Row> longest_first() const {
    std::vector<OperatorTotals::Row> rows = rows_;
    std::ranges::stable_sort(rows, std::greater<>(), &OperatorTotals::Row::ms);
    return rows;
  }

 private:
  std::vector<OperatorTotals::Row> rows_;
  std::map<std::string, size_t> places_;
};

class TotalsBuilder {
 public:
  TotalsBuilder(size_t ranks, bool on_gpu) : ms_per_us_(1e-3 / static_cast<double>(ranks)), on_gpu_(on_gpu) {}

  OperatorTotals build(const std::vector<Timeline>& ranks) {
    for (const Timeline& timeline : ranks) {
      totals_.operator_calls += timeline.operator_calls();
      totals_.kernel_launches += timeline.kernel_launches();
      add_operators(timeline.spans);
      add_collectives(timeline.spans);
    }
    totals_.operators = operators_.longest_first();
    totals_.others = others_.longest_first();
    totals_.collectives = collectives_.longest_first();
    return std::move(totals_);
  }

 private:
  void count(OperatorTotals::Row& row, double microseconds) const {
    ++row.calls;
    row.ms += microseconds * ms_per_us_;
  }

  void add_operators(const Spans& spans) {
    const std::vector<std::optional<size_t>> owners = counted_owners(spans);
    std::vector<double> times = self_times(spans, on_gpu_);
    for (size_t i = 0; i < spans.size(); ++i) {
      if (const auto owner = owners[i]; owner && *owner != i) times[*owner] += times[i];
    }
    for (size_t i = 0; i < spans.size(); ++i) {
      const Span& span = spans[i];
      if (owners[i] == i) {
        const OperatorCost cost = operator_cost(span).value_or(OperatorCost());
        count(operators_.at(span.name, cost), times[i]);
        add_flops(spans, i, cost.flops);
      } else if (const bool stands_alone = span.is_on_gpu() && times[i] > 0;
                 !owners[i] && (span.kind == Span::Kind::operation || stands_alone) &&
                 !is_communication(spans, i)) {
        count(others_.at(span.name), std::max(0.0, times[i]));
      }
    }
  }

  void add_flops(const Spans& spans, size_t index, int64_t flops) {
    totals_.flops += flops;
    // The enclosing modules, and their parent lists, which have no spans because they are never called.
    std::vector<std::string> modules;
    for (auto outer = spans[index].parent; outer; outer = spans[*outer].parent) {
      if (spans[*outer].kind != Span::Kind::module) continue;
      for (std::string path = spans[*outer].name; std::ranges::count(modules, path) == 0;) {
        modules.push_back(path);
        path.resize(std::min(path.size(), path.rfind('.')));
      }
    }
    std::ranges::reverse(modules);
    for (const std::string& module : modules) {
      const auto [place, is_new] = module_places_.try_emplace(module, totals_.flops_by_module.size());
      if (is_new) totals_.flops_by_module.emplace_back(module, 0);
      totals_.flops_by_module[place->second].second += flops;
    }
  }

  // A Python model's NCCL calls return immediately, so their time comes from the kernels.
  void add_collectives(const Spans& spans) {
    const bool on_host = std::ranges::count(spans, Span::Kind::collective, &Span::kind) > 0;
    totals_.has_host_collectives = totals_.has_host_collectives || on_host;
    for (const Span& span : spans) {
      if (on_host ? span.kind == Span::Kind::collective : is_nccl_kernel(span))
        count(collectives_.at(span.name.substr(0, span.name.find('('))), span.duration);
    }
  }

  double ms_per_us_;
  bool on_gpu_;
  OperatorTotals totals_;
  TotalsRows operators_;
  TotalsRows others_;
  TotalsRows collectives_;
  std::map<std::string, size_t> module_places_;
};

}  // namespace

OperatorTotals operator_totals(const std::vector<Timeline>& ranks, bool on_gpu) {
  return TotalsBuilder(ranks.size(), on_gpu).build(ranks);
}

}  // namespace lockstep
