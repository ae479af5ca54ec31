#pragma once

#include "recording/summary.h"
#include "ui/document/document.h"

namespace shardscope {

/// Builds the summary of the open recording once for all panels: at once if it is small, else in the background.
class SummarySource : public QObject {
    Q_OBJECT

public:
    /// The document's own, which is made on first use.
    static SummarySource& of(Document& document);

    /// Null while nothing ran, and until `ready`.
    SummaryPtr summary();
    bool busy() const { return m_recording && !m_summary; }

signals:
    void ready();

private:
    explicit SummarySource(Document& document);
    void dropIfStale();

    Document& m_document;
    std::shared_ptr<const Recording> m_recording;
    SummaryPtr m_summary;
    BackgroundTask m_task;
};

} // namespace shardscope
