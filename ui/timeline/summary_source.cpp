#include "ui/timeline/summary_source.h"

namespace shardscope {
namespace {

/// About a frame's worth.
constexpr std::size_t kMostRowsAtOnce = 500'000;

std::size_t rowCount(const Recording& recording) {
    std::size_t rows = 0;
    for (const Lane& lane : recording.lanes)
        for (const Track& track : lane.tracks)
            rows += track.size();
    return rows;
}

} // namespace

SummarySource::SummarySource(Document& document) : QObject(&document), m_document(document) {
    connect(&document, &Document::workspaceChanged, this, &SummarySource::dropIfStale);
}

SummarySource& SummarySource::of(Document& document) {
    auto* source = document.findChild<SummarySource*>({}, Qt::FindDirectChildrenOnly);
    return source != nullptr ? *source : *new SummarySource(document);
}

void SummarySource::dropIfStale() {
    if (m_recording.get() == m_document.recording())
        return;
    m_task.stop();
    m_recording = nullptr;
    m_summary = nullptr;
}

SummaryPtr SummarySource::summary() {
    dropIfStale();
    if (m_recording || m_document.recording() == nullptr || m_document.recording()->processes.empty())
        return m_summary;
    m_recording = m_document.workspace()->recording;
    if (rowCount(*m_recording) <= kMostRowsAtOnce)
        return m_summary = RecordingSummary::build(m_recording);
    m_task.start([recording = m_recording](
                     Progress& progress) { return RecordingSummary::build(recording, progress.stopToken()); },
                 [this](SummaryPtr built) {
                     m_summary = std::move(built);
                     Q_EMIT ready();
                 });
    return nullptr;
}

} // namespace shardscope
