#pragma once

// What the window says about its own work, without a dialog.

#include "ui/document/document.h"

#include <QFrame>
#include <QTimer>

class QLabel;
class QProgressBar;
class QPushButton;

namespace shardscope {

class ElidedLabel;

/// A line across the window that stays until it is dismissed or no longer true.
class Banner : public QFrame {
    Q_OBJECT

public:
    explicit Banner(const Document& document, QWidget* parent = nullptr);

    void say(const QString& text, Severity severity = Severity::Error);
    /// Adds a button to what was last said.
    void offer(const QString& text, std::function<void()> accept);
    /// Empty while it is hidden.
    QString text() const;

private:
    const Document& m_document;
    QLabel* m_icon;
    QLabel* m_text;
    QPushButton* m_offer;
    std::function<void()> m_accept;
};

/// Dims `covered` and floats the phase and Cancel over it, once the document's work has proved not to be quick.
class ProgressCard : public QFrame {
    Q_OBJECT

public:
    ProgressCard(Document& document, QWidget& covered);

signals:
    void shownChanged(bool shown);

private:
    void refresh();

    Document& m_document;
    QWidget* m_veil;
    ElidedLabel* m_phase;
    QProgressBar* m_bar;
    QTimer m_timer;
};

} // namespace shardscope
