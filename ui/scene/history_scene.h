#pragma once

#include "debug/element_history.h"
#include "ui/scene/paint.h"
#include "ui/scene/scene.h"

namespace shardscope {

/// An element's history as cards, the newest on top, in a lane for each process.
class HistoryScene : public Scene {
public:
    /// With `titled` it has a heading, and so reads as a still image.
    HistoryScene(ElementHistory history, bool titled);

    const ElementHistory& history() const { return m_history; }
    QRectF cardOf(int node) const { return m_cards[node]; }
    /// The button under a folded card.
    QRectF handleOf(int node) const;
    /// The node whose card or button is at this point, or -1.
    int nodeAt(QPointF point) const;
    /// -1 for none.
    void setCurrent(int node) { m_current = node; }
    int current() const { return m_current; }

    QSizeF size() const override { return m_size; }
    void paint(QPainter& painter, const QRectF& visible, const Theme& theme) const override;
    std::optional<Hit> hitAt(QPointF point) const override;
    std::optional<std::string> dot() const override;

private:
    struct ProcessLane {
        ProcessId process = -1;
        QRectF box;
    };

    void paintLink(QPainter& painter, int node, const Theme& theme) const;
    void paintCard(QPainter& painter, int node, const Theme& theme) const;
    std::vector<LegendItem> legend(const Theme& theme) const;

    ElementHistory m_history;
    bool m_titled;
    int m_current = -1;
    std::vector<ProcessLane> m_lanes;
    std::vector<QRectF> m_cards;
    QRectF m_legend;
    QSizeF m_size;
};

/// The history that the state asks for: of the selected element, else of the first wrong value if `orWrong`, else of
/// what the op at the cursor wrote.
Result<ElementHistory> historyFor(const ViewState& state, bool orWrong, int computations);

} // namespace shardscope
