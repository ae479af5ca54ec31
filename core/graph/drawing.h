#pragma once

#include "graph/captions.h"
#include "graph/layers.h"

#include <functional>

namespace shardscope::graph {

enum class TextStyle : std::uint8_t { Title, Detail };
/// The width of a line of text. It is called on the thread that draws.
using Measure = std::function<double(std::string_view, TextStyle)>;

/// The sizes that layout and painting agree on.
namespace metric {
inline constexpr double kTitleRow = 25;
inline constexpr double kDetailRow = 14;
inline constexpr double kTensorRow = 15;
/// Between a box's edge and its text, and between the parts of a line.
inline constexpr double kInset = 9;
inline constexpr double kSpace = 6;
/// For a group's arrow, before its title.
inline constexpr double kArrow = 13;
/// Around the text of a placement.
inline constexpr double kBadgePadding = 8;
} // namespace metric

struct Box {
    NodeId node = -1;
    Rect rect;
    /// An open group is a frame around its children, with only its title and count.
    bool open = false;
    Caption caption;
};

/// One or several tensors: under the box that writes them, or as a stub above the box that reads them.
struct TensorLabel {
    NodeId node = -1;
    Rect rect;
    bool stub = false;
    std::vector<VersionId> versions;
    TensorCaption caption;
};

struct Edge {
    NodeId from = -1;
    NodeId to = -1;
    /// The tensor that it carries, or the first of them; -1 between phases.
    VersionId version = -1;
    bool arrow = true;
    /// As in `Arrangement::routes`.
    std::vector<Point> route;
};

/// Everything in a picture that does not depend on the cursor, the selection or the theme.
struct Drawing {
    Subject subject;
    NestingPtr nesting;
    OpenGroups open;
    double width = 0;
    double height = 0;
    /// By node, so a frame comes before what is in it.
    std::vector<Box> boxes;
    std::vector<TensorLabel> tensors;
    std::vector<Edge> edges;

    /// The node's box, or else that of the closed group which hides it. Null for the root.
    const Box* boxShowing(NodeId node) const;
};

/// Lays out each open group on its own, so that Graphviz sees a few dozen boxes at a time.
Result<Drawing> draw(Subject subject, NestingPtr nesting, OpenGroups open, const Measure& measure,
                     LayoutProcess& process, const std::stop_token& stop = {});

} // namespace shardscope::graph
