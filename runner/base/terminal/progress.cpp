#include "terminal/progress.h"

#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>

#include "core/format.h"
#include "core/printable.h"
#include "terminal/style.h"

namespace lockstep {
namespace {

using namespace std::chrono_literals;

constexpr size_t kBarWidth = 30;

void show(const std::string& text) { std::fputs(text.c_str(), stderr); }

// A wrapped line cannot be redrawn, so the bar stops before the terminal's last column.
std::string bar_line(size_t done, size_t total, const std::string& counts) {
  winsize size{};
  const bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  const size_t columns = is_known ? size.ws_col - 1U : 79;
  const size_t text_width = counts.size() + std::string_view("[] ").size();
  if (columns <= text_width) return counts.substr(0, columns);
  const size_t width = std::min(kBarWidth, columns - text_width);
  const size_t filled = width * done / std::max<size_t>(total, 1);
  return fmt::format("[{}{}] {}", std::string(filled, '#'), std::string(width - filled, '.'), counts);
}

}  // namespace

Progress::Progress(size_t total) : total_(total), on_terminal_(is_terminal(stderr)) {}

Progress::~Progress() { erase_bar(); }

std::string Progress::counts(const Snapshot& now) const {
  std::string text = fmt::format("{}/{} done", now.done, total_);
  if (!first_step_ || now.done <= first_step_->done || now.done == total_) return text;
  const double seconds = std::chrono::duration<double>(now.time - first_step_->time).count();
  const double seconds_per_step = seconds / static_cast<double>(now.done - first_step_->done);
  return fmt::format("{}, about {} left", text,
                     duration_text(seconds_per_step * static_cast<double>(total_ - now.done)));
}

void Progress::update(size_t done) {
  const Snapshot now{done};
  if (!start_) start_ = now;
  if (!first_step_ && done > start_->done) first_step_ = now;

  if (on_terminal_) {
    const std::string bar = bar_line(done, total_, counts(now));
    if (bar != bar_) show("\r" + bar + "\x1b[K");
    bar_ = bar;
    return;
  }
  const auto since_logged = now.time - logged_.time;
  const bool is_a_tenth_further = 10 * (done - std::min(done, logged_.done)) >= total_;
  if (done != logged_.done && (done == total_ || since_logged >= (is_a_tenth_further ? 5s : 60s))) {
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
