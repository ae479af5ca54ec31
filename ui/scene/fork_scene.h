#pragma once

#include "ui/scene/timeline_scene.h"
#include "workspace/run_comparison.h"

namespace shardscope {

/// What a picture of two runs follows from. It is slow to make, and does not change with the cursor.
struct ComparedRuns {
    /// B is what is open. With nothing to compare it with, A and `comparison` are empty.
    std::optional<RunComparison> comparison;
    std::array<SummaryPtr, 2> summaries;
    /// What each side is, such as "parent" and "rank 1 is killed at step 3".
    std::array<QString, 2> captions;

    /// The end of the longer one.
    Moment end() const;
};

/// Holds `open` against `other`; or, if that is null, against its baseline.
Result<std::shared_ptr<const ComparedRuns>> prepareComparison(const WorkspacePtr& open, const WorkspacePtr& other,
                                                              Progress& progress);

/// The figures of two runs, and their timelines one above the other on one clock.
class ForkScene final : public Scene {
public:
    /// Without a window, all of the time is shown.
    ForkScene(ViewState state, std::shared_ptr<const ComparedRuns> runs, QSize size,
              std::optional<TimeWindow> window = {});

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    /// Only the open run has anything to select.
    std::optional<Hit> hitAt(QPointF point) const override;

    /// The open run's, whose time axis both share.
    const TimelineFrame& frame() const { return m_timelines.back().frame(); }
    /// Where the upper timeline begins.
    int axisTop() const { return m_timelines.front().frame().bounds.top(); }
    /// Where the sentence about the first differing value is; empty if there is none.
    QRectF differenceBounds() const;

private:
    QString sentence() const;
    void paintFigures(QPainter& painter, const Theme& theme) const;
    void paintParting(QPainter& painter, const Theme& theme) const;

    std::shared_ptr<const ComparedRuns> m_runs;
    QSize m_size;
    std::vector<ComparedFigure> m_figures;
    std::vector<QRectF> m_tiles;
    QRectF m_sentence;
    /// A, if there is one, and then B.
    std::vector<TimelineScene> m_timelines;
};

} // namespace shardscope
