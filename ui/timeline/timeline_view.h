#pragma once

#include "ui/document/document.h"
#include "ui/scene/timeline_scene.h"

#include <QPixmap>
#include <QWidget>

class QScrollBar;

namespace shardscope {

/// The timeline under the user's hands. It owns the zoom, the scroll and the arrangement of rows.
class TimelineView : public QWidget {
    Q_OBJECT

public:
    explicit TimelineView(Document& document, QWidget* parent = nullptr);

    /// Null shows `emptyText`. Zoom and arrangement are kept for another run of the same files.
    void setSummary(SummaryPtr summary, const QString& emptyText);
    void selectionChanged();
    void setSearch(std::shared_ptr<const SpanSearch> search);
    /// In order of time. Empty for none.
    void setCriticalPath(std::vector<Span> path);
    void setArea(std::optional<TimelineArea> area);
    const TimelineArea* area() const { return m_area.get(); }

    const TimelineArrangement& arrangement() const { return m_arrangement; }
    void arrange(TimelineArrangement arrangement);
    void togglePin(ProcessId process);
    void toggleFold(ProcessId process);

    /// The user's own window, moved by whole pages if the cursor has since left it. It thus depends on where the
    /// cursor is and not on how it came there.
    TimeWindow shownWindow() const;
    void showTime(TimeWindow window);
    void fit();
    /// About the pointer if it is over the rows, else about the cursor.
    void zoomBy(double factor);
    void zoomToSelection();
    /// Pans, scrolls and unfolds as little as shows this span.
    void reveal(const Span& span);

    /// What is on screen. Nothing while there is no summary.
    std::optional<TimelineScene> scene() const;

signals:
    void areaChanged();
    void arrangementChanged();

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;
    void mouseReleaseEvent(QMouseEvent* event) override;
    void mouseDoubleClickEvent(QMouseEvent* event) override;
    void contextMenuEvent(QContextMenuEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    enum class Drag : std::uint8_t { None, Pressed, Panning, Cursor, Area };
    /// What the kept base layer was painted for, beyond what `invalidate` covers.
    struct BaseKey {
        TimeWindow window;
        int scroll = 0;
        const Theme* theme = nullptr;
        qreal pixelRatio = 1;

        bool operator==(const BaseKey&) const = default;
    };

    TimelineFrame frame() const;
    double wholeLength() const;
    void layOut();
    void invalidate();
    void scrollTo(int top, int height);
    void zoomAbout(double x, double factor);
    void panBy(double pixels);
    void click(QPointF point);
    void selectNeighbour(Direction direction);

    Document& m_document;
    QScrollBar* m_scrollBar = nullptr;
    SummaryPtr m_summary;
    QString m_emptyText;
    std::vector<std::filesystem::path> m_paths;
    TimelineArrangement m_arrangement;
    std::shared_ptr<const TimelineLayout> m_layout;
    std::shared_ptr<const SpanSearch> m_search;
    std::shared_ptr<const std::vector<Span>> m_criticalPath;
    std::shared_ptr<const TimelineArea> m_area;
    /// Nothing while all of the time is shown.
    std::optional<TimeWindow> m_window;
    /// Where the cursor was when the user chose the window.
    Moment m_cursorAtChoice = 0;
    std::optional<ProcessId> m_focus;

    QPixmap m_base;
    std::optional<BaseKey> m_baseKey;
    Drag m_drag = Drag::None;
    QPointF m_dragFrom;
};

} // namespace shardscope
