#pragma once

#include "ui/document/document.h"

#include <QWidget>

namespace shardscope {

/// The whole run as a bar, with a piece for each training step. A click or a drag moves the cursor. Breakpoints
/// stand above it, and bookmarks below.
class Scrubber : public QWidget {
    Q_OBJECT

public:
    explicit Scrubber(Document& document, QWidget* parent = nullptr);

    /// The sorted moments at which breakpoints are hit.
    void setMarks(std::vector<Moment> marks);
    QSize sizeHint() const override { return {240, 28}; }

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;
    void mousePressEvent(QMouseEvent* event) override;
    void mouseMoveEvent(QMouseEvent* event) override;

private:
    qreal xOf(Moment moment) const;
    Moment momentAt(qreal x) const;
    /// The index of the bookmark whose flag is there.
    std::optional<std::size_t> bookmarkAt(QPointF point) const;

    Document& m_document;
    std::vector<Moment> m_marks;
    /// False after a press on a bookmark, which a shaky hand must not leave again.
    bool m_drags = true;
};

} // namespace shardscope
