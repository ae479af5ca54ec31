#pragma once

#include "ui/document/document.h"
#include "ui/scene/fork_scene.h"

#include <QWidget>

namespace shardscope {

/// Shows a ForkScene at its own size. A click moves the cursor, the wheel or + and - zoom both timelines, a drag pans
/// them, and F shows all.
class ForkView : public QWidget {
public:
    explicit ForkView(Document& document);

    /// With null it shows `emptyText`.
    void setRuns(std::shared_ptr<const ComparedRuns> runs, const QString& emptyText = {});
    /// Null while there is nothing to show.
    std::shared_ptr<const ForkScene> scene() const;

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    void showTime(double from, double length);
    void zoomAbout(double time, double factor);

    Document& m_document;
    std::shared_ptr<const ComparedRuns> m_runs;
    QString m_emptyText;
    TimeWindow m_window;
    /// Where the button went down, and what was then at the left edge.
    QPointF m_pressedAt;
    double m_pressedFrom = 0;
    bool m_dragged = false;
};

} // namespace shardscope
