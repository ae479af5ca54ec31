#pragma once

#include "ui/document/document.h"

#include <QFrame>
#include <QTimer>

#include <map>

class QMenu;
class QToolButton;

namespace shardscope {

class ElidedLabel;
class Scrubber;

/// Moves the cursor, and says where it is and what happens there.
class TransportBar : public QFrame {
    Q_OBJECT

public:
    /// Puts its commands in `menu`.
    TransportBar(Document& document, QMenu& menu, QWidget* parent = nullptr);

    bool playing() const { return m_timer.isActive(); }

protected:
    void hideEvent(QHideEvent* event) override;
    void showEvent(QShowEvent* event) override;

private:
    struct Choice {
        QString text;
        std::function<void()> choose;
    };

    QAction* addCommand(const QString& text, const QString& icon, const QList<QKeySequence>& keys,
                        const std::function<void()>& run);
    QToolButton* addChoices(const QString& title, const std::vector<Choice>& choices, std::size_t chosen);
    void step(StepUnit unit, Direction direction);
    void togglePlaying(Direction direction);
    void pause();
    void playOn();
    /// The next moment at which a breakpoint is hit, or else that end of the run.
    Moment nextBreak(Direction direction) const;
    void toggleBreakpoint();
    void collectBreaks();
    void runToSelection(Direction direction);
    void refresh();

    Document& m_document;
    QMenu& m_menu;
    QList<QAction*> m_commands;
    QAction* m_play = nullptr;
    QToolButton* m_scope = nullptr;
    Scrubber* m_scrubber;
    ElidedLabel* m_position;
    ElidedLabel* m_sentence;
    QTimer m_timer;
    StepUnit m_unit = StepUnit::Op;
    Direction m_direction = Direction::Forwards;
    int m_stopsPerSecond = 0;

    /// When each breakpoint's op ends, by process and site.
    std::map<std::pair<ProcessId, SiteId>, std::vector<Moment>> m_breakpoints;
    std::vector<Moment> m_breaks;
};

} // namespace shardscope
