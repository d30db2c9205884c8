#include "report/progress.h"

#include <fmt/format.h>

#include <algorithm>

#include "core/printable.h"
#include "core/words.h"
#include "report/style.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBarWidth = 30;

void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

}  // namespace

Progress::Progress(size_t total) : total_(total), on_terminal_(is_terminal(stderr)) {}

Progress::~Progress() { erase_bar(); }

std::string Progress::counts(const Mark& now) const {
  std::string text = fmt::format("{}/{} done", now.done, total_);
  if (!first_step_ || now.done <= first_step_->done || now.done == total_) return text;
  const double seconds = std::chrono::duration<double>(now.time - first_step_->time).count();
  const double pace = seconds / static_cast<double>(now.done - first_step_->done);
  return fmt::format("{}, about {} left", text, duration_text(pace * static_cast<double>(total_ - now.done)));
}

void Progress::update(size_t done) {
  const Mark now{done};
  if (!began_) began_ = now;
  if (!first_step_ && done > began_->done) first_step_ = now;

  if (on_terminal_) {
    const size_t filled = kBarWidth * done / std::max<size_t>(total_, 1);
    const std::string bar =
        fmt::format("[{:#<{}}{:.<{}}] {}", "", filled, "", kBarWidth - filled, counts(now));
    if (bar != bar_) show("\r" + bar + "\x1b[K");
    bar_ = bar;
    return;
  }
  const auto silence = now.time - logged_.time;
  const bool is_a_tenth_further = 10 * (done - std::min(done, logged_.done)) >= total_;
  if (done != logged_.done && (done == total_ || silence >= (is_a_tenth_further ? 5s : 60s))) {
    note(counts(now));
    logged_ = now;
  }
}

void Progress::note(const std::string& line) {
  erase_bar();
  show(printable(line) + "\n");
}

void Progress::erase_bar() {
  if (!bar_.empty()) show("\r\x1b[K");
  bar_.clear();
}

}  // namespace lockstep
