#pragma once

#include "debug/stops.h"
#include "ui/document/background_task.h"
#include "ui/document/document.h"

namespace shardscope {

/// Finds the stops of the document's enabled breakpoints: at once if that is quick, and else in the background.
class BreakSearch {
public:
    explicit BreakSearch(const Document& document) : m_document(document) {}

    /// The newest request wins.
    void start(Moment from, Direction direction, std::size_t most, const std::function<void(std::vector<Stop>)>& done);
    void stop() { m_task.stop(); }
    bool busy() const { return m_task.busy(); }

private:
    const Document& m_document;
    BackgroundTask m_task;
};

} // namespace shardscope
