#pragma once

#include "ui/document/document.h"

#include <QFrame>

class QCheckBox;
class QHBoxLayout;
class QMenu;
class QPushButton;
class QToolButton;

namespace shardscope {

/// How the run ended and its main figures, with the two settings that most often change them.
class SummaryBar : public QFrame {
    Q_OBJECT

public:
    /// Puts its commands in `menu`.
    SummaryBar(Document& document, QMenu& menu, QWidget* parent = nullptr);

    /// Marks the figures as belonging to a run that is being replaced.
    void setStale(bool stale);

signals:
    void findingsWanted();

protected:
    void resizeEvent(QResizeEvent* event) override;

private:
    /// Hides the last figures where there is no room, since a number without its caption says nothing.
    void fitFigures();
    void refresh();
    void refreshOutcome();
    void addFigure(const QString& caption, const std::string& value, const std::string& tooltip);

    Document& m_document;
    QPushButton* m_outcome;
    QHBoxLayout* m_figures;
    QToolButton* m_assumed;
    QToolButton* m_fidelity;
    QCheckBox* m_correctedBox;
    QAction* m_corrected;
    QAction* m_values = nullptr;
    QAction* m_shapes = nullptr;
    bool m_stale = false;
};

} // namespace shardscope
