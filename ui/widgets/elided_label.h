#pragma once

#include "ui/document/document.h"

#include <QWidget>

namespace shardscope {

/// One line of plain text after an optional dim caption. It gives way when room is short, and unlike a QLabel it lays
/// nothing out again when its text changes, unless it was made to fit its text.
class ElidedLabel : public QWidget {
    Q_OBJECT

public:
    explicit ElidedLabel(const Document& document, QFont::Weight weight = QFont::Normal, QWidget* parent = nullptr);

    void setText(const QString& text, const QString& caption = {});
    const QString& text() const { return m_text; }
    /// Asks for the width of the present text.
    void fitText();
    QSize sizeHint() const override { return {m_wantedWidth, 20}; }
    QSize minimumSizeHint() const override { return {0, 20}; }

protected:
    bool event(QEvent* event) override;
    void paintEvent(QPaintEvent* event) override;

private:
    qreal captionWidth() const;

    const Document& m_document;
    QFont m_font;
    QString m_text;
    QString m_caption;
    int m_wantedWidth = 0;
};

} // namespace shardscope
