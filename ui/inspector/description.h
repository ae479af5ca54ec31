#pragma once

#include "ui/scene/scene.h"

namespace shardscope {

/// One line of the inspector. All its text is plain.
struct Fact {
    std::string label;
    std::string text;
    /// Follows the text, dimmed.
    std::string note = {};
    /// Where a click on the text leads.
    std::optional<Located> link = {};
};

struct FactGroup {
    std::string title;
    std::vector<Fact> facts;
};

/// All that the inspector says about one thing.
struct Description {
    /// Empty if there is nothing to describe.
    std::string title;
    std::string subtitle;
    /// Why it is here, or what it is doing.
    std::string sentence;
    std::vector<FactGroup> groups;
    /// Those whose values are worth showing, the main one first.
    std::vector<std::string> variables;
    ProcessId process = -1;
    /// It is what the cursor stands at, and not something that was picked.
    bool followsCursor = false;

    /// For the clipboard.
    std::string text() const;
};

/// Of the selected tensor, op or call; otherwise of the op at the cursor, and its rank. `anyRank` is as for
/// `processAtCursor`.
Description describeSubject(const ViewState& state, bool anyRank = false);

} // namespace shardscope
