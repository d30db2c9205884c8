#pragma once

// The report's pictures of an image or a video: the reference, the variant and their difference.

#include <filesystem>
#include <map>
#include <string>

#include "report/page_encoding.h"

namespace lockstep {

// What is left for pictures.
struct PictureBudget {
  // In the page. The last pictures may go over it.
  int64_t bytes = 0;
  // The total size of the outputs that are read.
  int64_t elements = 0;
};

class PictureReader {
 public:
  PictureReader(std::filesystem::path run_folder, TextPool& pool)
      : run_folder_(std::move(run_folder)), pool_(pool) {}

  // Encodes the worst sample's pictures for page/pictures.js. Returns null if no output is a picture, and
  // {"absent": "budget"} or {"absent": "tensors"} if one is but cannot be shown. Throws std::runtime_error if
  // a file is damaged.
  Json read(const CombinationRecord& combination, PictureBudget& budget);

 private:
  std::filesystem::path run_folder_;
  TextPool& pool_;
  // By case and preset: whether it has pictures. This saves reading the figures of every combination.
  std::map<std::pair<std::string, std::string>, bool> has_pictures_;
};

}  // namespace lockstep
