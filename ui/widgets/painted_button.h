#pragma once

#include <QAbstractButton>
#include <QKeyEvent>

namespace shardscope {

/// A button that paints itself and acts as a link does: it is repainted on hover, and Tab and Enter reach and press it.
class PaintedButton : public QAbstractButton {
public:
    PaintedButton() {
        setCursor(Qt::PointingHandCursor);
        setAttribute(Qt::WA_Hover);
        setFocusPolicy(Qt::TabFocus);
    }

protected:
    void keyPressEvent(QKeyEvent* event) override {
        if (event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter)
            click();
        else
            QAbstractButton::keyPressEvent(event);
    }
};

} // namespace shardscope
