#pragma once

#include "debug/scopes.h"
#include "ui/shell/stop_search.h"

#include <QFrame>
#include <QTimer>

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
    /// Where one step in the chosen unit lands. By op, it goes over blocks and reshards unless `into` is set.
    Moment stopAfter(Moment from, Direction direction, bool into) const;
    void stride(Stride stride, Direction direction);
    void togglePlaying(Direction direction);
    void pause();
    void playOn();
    /// To the next moment at which a breakpoint is hit, or else to that end of the run.
    void runToBreak(Direction direction);
    void toggleBreakpoint();
    void collectBreaks();
    void goToWrongValue();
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

    bool m_byPass = false;
    QAction* m_wrong = nullptr;

    BreakSearch m_search;
    BreakSearch m_markSearch;
    /// Where playing ends; absent if at an end of the run.
    std::optional<Stop> m_playsTo;
};

} // namespace shardscope
