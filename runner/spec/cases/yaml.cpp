#include "cases/yaml.h"

#include <fmt/format.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <optional>
#include <sstream>
#include <utility>

#include "cases/limits.h"
#include "cases/screen_yaml.h"

namespace lockstep {
namespace {

using Kind = Node::Kind;

// An error after which parsing can't continue.
struct Fatal : std::runtime_error {
  Fatal(const Mark& mark, const std::string& message) : std::runtime_error(message), at(mark) {}
  Mark at;
};

// The size of a subtree. It counts against the limits each time that the subtree is copied.
struct NodeSize {
  size_t values = 0;
  size_t bytes = 0;
  size_t depth = 0;
};

NodeSize size_of_tree(const Node& node) {
  NodeSize total{1, node.text.size(), 0};
  for (const Node& child : node.children) {
    const NodeSize part = size_of_tree(child);
    total.values += part.values;
    total.bytes += part.bytes + (node.is_mapping() ? child.key.size() : 0);
    total.depth = std::max(total.depth, part.depth + 1);
  }
  return total;
}

// Builds Nodes from yaml-cpp's events. Its own tree lacks merges, keeps duplicate keys and has no limit on
// alias expansion.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(const Mark& start, Diagnostics& errors) : start_(start), last_(start), errors_(errors) {}

  Node take_document() { return std::exchange(document_, {}); }
  Mark mark(const YAML::Mark& at) const { return {start_.source, start_.offset + std::max(at.pos, 0)}; }
  Mark last() const { return last_; }
  Mark innermost() const { return open_.empty() ? last_ : open_.back().node.at; }

  void OnDocumentStart(const YAML::Mark& /*at*/) override { anchors_.clear(); }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& at, YAML::anchor_t anchor) override {
    finish(begin(Kind::null, at, ""), anchor);
  }
  void OnScalar(const YAML::Mark& at, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    Node node = begin(Kind::scalar, at, tag);
    node.text = value;
    node.quoted = tag == "!" || tag.ends_with(":str");
    if (find_invalid_utf8(value) != std::string::npos)
      throw Fatal(node.at, "an escape here is not valid text");
    count_against_limits({0, value.size(), 0}, node.at);
    finish(std::move(node), anchor);
  }
  void OnAlias(const YAML::Mark& at, YAML::anchor_t anchor) override {
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      throw Fatal(mark(at), "this alias stands inside the value that it refers to");
    count_against_limits(size_of_tree(found->second), mark(at));
    finish(found->second, YAML::NullAnchor);
  }
  void OnSequenceStart(const YAML::Mark& at, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({begin(Kind::list, at, tag), anchor});
  }
  void OnMapStart(const YAML::Mark& at, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({begin(Kind::mapping, at, tag), anchor});
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    // A key whose value has not been parsed yet.
    std::optional<Node> key;
    // Indices into the node's children.
    std::map<std::string, size_t> keys;
    std::vector<Node> merged;
  };

  void count_against_limits(const NodeSize& size, const Mark& at) {
    if (open_.size() + size.depth > limits::kNesting) throw Fatal(at, nesting_message());
    total_.values += size.values;
    total_.bytes += size.bytes;
    if (total_.values > limits::kValues || total_.bytes > limits::kFileBytes) {
      throw Fatal(
          at, fmt::format("with its aliases written out, the case is over the limit of {} values or {} MiB",
                          limits::kValues, limits::kFileBytes >> 20U));
    }
  }

  Node begin(Kind kind, const YAML::Mark& at, const std::string& tag) {
    last_ = mark(at);
    count_against_limits({1, 0, 0}, last_);
    static const std::set<std::string> standard{"str", "int", "float", "bool", "seq", "map", "merge"};
    const std::string prefix = "tag:yaml.org,2002:";
    const std::string name = tag.starts_with(prefix) ? tag.substr(prefix.size()) : "";
    if (tag.size() > 1 && !standard.contains(name)) {
      throw Fatal(last_, "the YAML tag " + in_quotes(name.empty() ? tag : "!!" + name) + " is not supported");
    }
    return {.kind = kind, .at = last_, .key_at = last_};
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    // A mapping's own keys win over merged ones, and earlier merges over later.
    for (Node& entry : done.merged) {
      if (done.keys.emplace(entry.key, done.node.children.size()).second)
        done.node.children.push_back(std::move(entry));
    }
    finish(std::move(done.node), done.anchor);
  }

  void finish(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      count_against_limits(size_of_tree(node), node.at);
      anchors_[anchor] = node;
    }
    if (open_.empty()) {
      document_ = std::move(node);
    } else if (Open& parent = open_.back(); parent.node.is_list()) {
      // yaml-cpp marks an empty value at whatever follows it.
      if (node.is_null()) node.at = node.key_at = parent.node.at;
      parent.node.children.push_back(std::move(node));
    } else if (parent.key) {
      add_entry(parent, *parent.key, std::move(node));
      parent.key.reset();
    } else {
      parent.key = std::move(node);
    }
  }

  void add_entry(Open& mapping, const Node& key, Node value) {
    if (!key.is_scalar() || key.text.size() > limits::kNameBytes) {
      throw Fatal(key.at, fmt::format("a key must be a name of at most {} bytes", limits::kNameBytes));
    }
    if (key.text == "<<" && !key.quoted) {
      merge(mapping, key, std::move(value));
    } else if (const auto [found, fresh] = mapping.keys.emplace(key.text, mapping.node.children.size());
               !fresh) {
      Node& first = mapping.node.children[found->second];
      errors_.add(key.at.location(), fmt::format("duplicate key {}; the first is on line {}",
                                                 in_quotes(key.text), first.key_at.location().line));
      merge_duplicate(first, std::move(value));
    } else {
      if (value.is_null()) value.at = key.at;
      value.put_under(key.text, key.at);
      mapping.node.children.push_back(std::move(value));
    }
  }

  // Either value of a duplicate key may be the intended one, so neither may cause further errors.
  static void merge_duplicate(Node& first, Node second) {
    if (!first.is_mapping() || !second.is_mapping() ||
        first.children.size() + second.children.size() > limits::kEntries) {
      first = {.kind = Kind::broken, .at = first.at, .key = first.key, .key_at = first.key_at};
      return;
    }
    for (Node& entry : second.children) {
      if (first.find(entry.key) == nullptr) first.children.push_back(std::move(entry));
    }
  }

  static void merge(Open& mapping, const Node& key, Node value) {
    std::vector<Node> sources = value.is_list() ? std::move(value.children) : std::vector{value};
    for (Node& source : sources) {
      if (!source.is_mapping()) throw Fatal(key.at, "'<<' takes a mapping or a list of mappings");
      std::ranges::move(source.children, std::back_inserter(mapping.merged));
    }
  }

  Mark start_;
  Mark last_;
  Diagnostics& errors_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  NodeSize total_;
  Node document_;
};

Fatal to_fatal(const YAML::Exception& error, const TreeBuilder& builder) {
  namespace messages = YAML::ErrorMsg;
  const Mark at = builder.mark(error.mark);
  if (error.msg == messages::END_OF_SEQ_FLOW)
    return {builder.innermost(), "this list lacks a ',' or its closing ']'"};
  if (error.msg == messages::END_OF_MAP_FLOW)
    return {builder.innermost(), "this mapping lacks a ',' or its closing '}'"};
  if (error.msg == messages::EOF_IN_SCALAR)
    return {builder.last(), "a quote after this point is never closed"};
  if (error.msg == messages::ALIAS_NOT_FOUND || error.msg.starts_with(messages::UNKNOWN_ANCHOR)) {
    return {at, "no anchor is defined for this alias; a value that starts with '*' needs quotes"};
  }
  if (error.msg == messages::END_OF_MAP || error.msg == messages::END_OF_SEQ ||
      error.msg == messages::MAP_VALUE) {
    return {at, "not valid YAML; check the indentation, and put quotes around a value that has ': ' in it"};
  }
  return {at, "not valid YAML: " + error.msg};
}

Node parse_documents(const Mark& start, Diagnostics& errors) {
  // yaml-cpp notices an unclosed quote only if the text doesn't end with a line break.
  std::istringstream stream(start.source->text().substr(start.offset) + "\n#");
  TreeBuilder builder(start, errors);
  Node root{.at = start, .key_at = start};
  try {
    YAML::Parser parser(stream);
    for (size_t previous = std::string::npos; parser.HandleNextDocument(builder);) {
      Node document = builder.take_document();
      // yaml-cpp never consumes a stray comma, and would return empty documents forever.
      if (std::exchange(previous, document.at.offset) == document.at.offset) {
        if (document.at.offset >= start.source->text().size()) break;
        if (start.source->text()[document.at.offset] != '-')
          throw Fatal(document.at, "not valid YAML: stray text");
      }
      if (document.is_null()) continue;
      if (!root.is_null()) {
        errors.add(document.at.location(), "a second YAML document starts here; a file holds one case");
        break;
      }
      root = std::move(document);
    }
  } catch (const YAML::Exception& error) {
    throw to_fatal(error, builder);
  }
  return root;
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  if (!is_mapping()) return nullptr;
  const auto found = std::ranges::find(children, name, &Node::key);
  return found == children.end() ? nullptr : &*found;
}

void Node::put_under(const std::string& name, const Mark& name_at) {
  key = name;
  key_at = name_at;
  if (!is_list()) return;
  for (Node& item : children) item.put_under(name, item.at);
}

Node parse_yaml(const Source& source, size_t offset, Diagnostics& errors) {
  const Mark start{&source, offset};
  const std::vector<Diagnostic> unparsable = screen_yaml(start);
  errors.add(unparsable);
  try {
    if (unparsable.empty()) return parse_documents(start, errors);
  } catch (const Fatal& fatal) {
    errors.add(fatal.at.location(), fatal.what());
  }
  throw InputError(errors.sorted());
}

}  // namespace lockstep
