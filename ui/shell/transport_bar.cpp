#include "ui/shell/transport_bar.h"

#include "analysis/divergence.h"
#include "ui/document/cursor.h"
#include "ui/shell/scrubber.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/menu_text.h"

#include <QActionGroup>
#include <QBoxLayout>
#include <QElapsedTimer>
#include <QMenu>
#include <QToolButton>

#include <algorithm>

namespace shardscope {
namespace {

constexpr auto kForwards = Direction::Forwards;
constexpr auto kBackwards = Direction::Backwards;
constexpr int kNormalSpeed = 8;
constexpr int kFramesPerSecond = 32;

/// When this op ends, each time that the process runs it.
std::vector<Moment> endsOf(const Recording& recording, ProcessId process, SiteId site) {
    std::vector<Moment> ends;
    for (const LaneId lane : recording.processes[process].lanes)
        for (int depth = 0; depth < std::ssize(recording.lanes[lane].tracks); ++depth)
            forEachSpan(recording, lane, depth, 0, recording.end, [&](const Span& span) {
                if (span.site == site)
                    ends.push_back(span.end);
                return true;
            });
    std::ranges::sort(ends);
    return ends;
}

std::optional<Moment> nearest(const std::vector<Moment>& sorted, Moment from, Direction direction) {
    if (direction == kForwards) {
        const auto after = std::ranges::upper_bound(sorted, from);
        return after == sorted.end() ? std::nullopt : std::optional(*after);
    }
    const auto notBefore = std::ranges::lower_bound(sorted, from);
    return notBefore == sorted.begin() ? std::nullopt : std::optional(*(notBefore - 1));
}

/// The selected op as it ran, or else the one at the cursor.
std::optional<Span> chosenSpan(const Document& document) {
    const ViewState& state = document.state();
    const Recording& recording = *state.workspace->recording;
    const Selection& selection = state.selection;
    if (selection.span)
        return selection.span;
    if (selection.op) {
        const auto program = std::ranges::find(recording.programs, selection.op->program) - recording.programs.begin();
        if (program == std::ssize(recording.programs))
            return std::nullopt;
        return findOpSpan(recording, selection.process.value_or(0), static_cast<std::int32_t>(program),
                          selection.op->ref, state.cursor);
    }
    return spanAtCursor(recording, processAtCursor(state, document.stepsInAllRanks()), state.cursor);
}

} // namespace

TransportBar::TransportBar(Document& document, QMenu& menu, QWidget* parent)
    : QFrame(parent), m_document(document), m_menu(menu), m_scrubber(new Scrubber(document)),
      m_position(new ElidedLabel(document, QFont::DemiBold)), m_sentence(new ElidedLabel(document)), m_search(document),
      m_markSearch(document) {
    setObjectName("transport");
    setAccessibleName("Transport");
    setFixedHeight(42);
    m_position->setObjectName("position");
    m_position->setFixedWidth(118);
    m_sentence->setObjectName("sentence");

    const auto jump = [this](Moment moment) {
        pause();
        m_document.jumpTo({m_document.selection(), moment});
    };
    m_play = addCommand("Play", "play", {Qt::Key_Space}, [this] { togglePlaying(kForwards); });
    QAction* playBack = addCommand("Play Backwards", "play-back", {Qt::ShiftModifier | Qt::Key_Space},
                                   [this] { togglePlaying(kBackwards); });
    menu.addSeparator();
    const auto step = [this](Direction direction) {
        pause();
        m_document.setCursor(stopAfter(m_document.cursor(), direction, false));
    };
    QAction* forwards = addCommand("Step Over", "step", {Qt::Key_F10, Qt::Key_Period}, [step] { step(kForwards); });
    QAction* backwards = addCommand("Step Back Over", "step-back", {Qt::ShiftModifier | Qt::Key_F10, Qt::Key_Comma},
                                    [step] { step(kBackwards); });
    addCommand("Step Into", {}, {Qt::Key_F11}, [this] { stride(Stride::Into, kForwards); });
    addCommand("Step Back Into", {}, {Qt::ShiftModifier | Qt::Key_F11}, [this] { stride(Stride::Into, kBackwards); });
    addCommand("Step Out", {}, {Qt::ControlModifier | Qt::Key_F11}, [this] { stride(Stride::Out, kForwards); });
    addCommand("Step Back Out", {}, {Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_F11},
               [this] { stride(Stride::Out, kBackwards); });
    menu.addSeparator();
    addCommand("Run", {}, {Qt::Key_F5}, [this] { runToBreak(kForwards); });
    addCommand("Run Backwards", {}, {Qt::ShiftModifier | Qt::Key_F5}, [this] { runToBreak(kBackwards); });
    addCommand("Run to Selection", {}, {Qt::ControlModifier | Qt::Key_F10}, [this] { runToSelection(kForwards); });
    addCommand("Run Back to Selection", {}, {Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_F10},
               [this] { runToSelection(kBackwards); });
    QAction* restart = addCommand("Restart", "restart", {Qt::ControlModifier | Qt::Key_Home}, [jump] { jump(0); });
    QAction* toEnd =
        addCommand("Go to the End", "to-end", {Qt::ControlModifier | Qt::Key_End}, [jump] { jump(kNever); });
    menu.addSeparator();
    addCommand("Toggle Breakpoint", {}, {Qt::Key_F9}, [this] { toggleBreakpoint(); });
    addCommand("Clear Breakpoints", {}, {Qt::ControlModifier | Qt::ShiftModifier | Qt::Key_F9}, [this] {
        Marks marks = m_document.marks();
        marks.breakpoints.clear();
        m_document.setMarks(std::move(marks));
    });
    m_wrong = addCommand("Go to the First Wrong Value", {}, {Qt::Key_F7}, [this] { goToWrongValue(); });
    addCommand("Show Element History", {}, {Qt::ControlModifier | Qt::Key_H},
               [this] { Q_EMIT m_document.panelWanted("history"); });
    menu.addSeparator();

    const auto unit = [this](StepUnit chosen, bool byPass = false) {
        return [this, chosen, byPass] {
            m_unit = chosen;
            m_byPass = byPass;
        };
    };
    const auto scope = [this](bool all) { return [this, all] { m_document.setStepsInAllRanks(all); }; };
    const auto speed = [this](int stopsPerSecond) {
        return [this, stopsPerSecond] {
            m_stopsPerSecond = stopsPerSecond;
            m_timer.setInterval(1000 / std::min(stopsPerSecond, kFramesPerSecond));
        };
    };

    auto* row = new QHBoxLayout(this);
    row->setContentsMargins(8, 0, 12, 0);
    row->setSpacing(2);
    QToolButton* playButton = buttonFor(m_play);
    playButton->setObjectName("play");
    m_play->setIconVisibleInMenu(false); // it has the colour of text on the button
    for (QToolButton* button : {buttonFor(restart), buttonFor(backwards), buttonFor(playBack), playButton,
                                buttonFor(forwards), buttonFor(toEnd)})
        row->addWidget(button);
    row->addSpacing(8);
    row->addWidget(addChoices("Step Unit",
                              {{"By Op", unit(StepUnit::Op)},
                               {"By Communication", unit(StepUnit::Communication)},
                               {"By Pass", unit(StepUnit::TrainingStep, true)},
                               {"By Training Step", unit(StepUnit::TrainingStep)}},
                              0));
    m_scope = addChoices("Ranks to Step In", {{"Selected Rank", scope(false)}, {"All Ranks", scope(true)}}, 0);

    row->addWidget(m_scope);
    row->addWidget(addChoices("Play Speed",
                              {{"¼×", speed(kNormalSpeed / 4)},
                               {"1×", speed(kNormalSpeed)},
                               {"4×", speed(kNormalSpeed * 4)},
                               {"16×", speed(kNormalSpeed * 16)},
                               {"64×", speed(kNormalSpeed * 64)}},
                              1));
    row->addSpacing(6);
    row->addWidget(m_scrubber, 2);
    row->addSpacing(6);
    row->addWidget(m_position);
    row->addWidget(m_sentence, 3);

    connect(&m_timer, &QTimer::timeout, this, &TransportBar::playOn);
    connect(&document, &Document::cursorChanged, this, &TransportBar::refresh);
    connect(&document, &Document::selectionChanged, this, &TransportBar::refresh);
    connect(&document, &Document::themeChanged, this, &TransportBar::pause);
    connect(&document, &Document::stopReasonChanged, this, &TransportBar::refresh);
    connect(&document, &Document::marksChanged, this, &TransportBar::collectBreaks);
    connect(&document, &Document::workspaceChanged, this, [this] {
        collectBreaks();
        pause();
        refresh();
    });
    pause();
    refresh();
}

QAction* TransportBar::addCommand(const QString& text, const QString& icon, const QList<QKeySequence>& keys,
                                  const std::function<void()>& run) {
    QAction* action = addNamedAction(&m_menu, text, icon, keys.front());
    action->setShortcuts(keys);
    connect(action, &QAction::triggered, this, run);
    m_commands << action;
    return action;
}

QToolButton* TransportBar::addChoices(const QString& title, const std::vector<Choice>& choices, std::size_t chosen) {
    QMenu* menu = m_menu.addMenu(title);
    auto* group = new QActionGroup(menu);
    auto* button = new QToolButton;
    button->setMenu(menu);
    button->setPopupMode(QToolButton::InstantPopup);
    button->setFocusPolicy(Qt::TabFocus);
    button->setToolTip(title);
    button->setAccessibleName(title);
    for (const Choice& choice : choices) {
        QAction* action = group->addAction(menu->addAction(choice.text));
        action->setCheckable(true);
        connect(action, &QAction::triggered, button, [button, choice] {
            button->setText(choice.text.front() + choice.text.mid(1).toLower());
            choice.choose();
        });
    }
    group->actions()[static_cast<qsizetype>(chosen)]->trigger();
    return button;
}

Moment TransportBar::stopAfter(Moment from, Direction direction, bool into) const {
    if (m_byPass || (m_unit == StepUnit::Op && !into && !m_document.stepsInAllRanks()))
        return strideFrom(*m_document.workspace(), m_document.focusedProcess(), from,
                          m_byPass ? Stride::Pass : Stride::Over, direction);
    return m_document.stopAfter(from, m_unit, direction);
}

void TransportBar::stride(Stride stride, Direction direction) {
    pause();
    if (stride == Stride::Into)
        return m_document.step(StepUnit::Op, direction);
    m_document.setCursor(
        strideFrom(*m_document.workspace(), m_document.focusedProcess(), m_document.cursor(), stride, direction));
}

void TransportBar::togglePlaying(Direction direction) {
    const bool wasPlaying = playing();
    pause();
    if (wasPlaying && (direction == m_direction || direction == kForwards))
        return;
    const Moment end = m_document.recording()->end;
    if (m_document.cursor() == (direction == kForwards ? end : 0))
        m_document.setCursor(direction == kForwards ? 0 : end);
    m_direction = direction;
    m_play->setText("Pause");
    m_play->setIcon(themedIcon("pause", Theme::textOn(m_document.theme().accent)));
    m_timer.start();
    m_search.start(m_document.cursor(), direction, 1, [this](std::vector<Stop> stops) {
        m_playsTo = stops.empty() ? std::nullopt : std::optional(std::move(stops.front()));
    });
}

void TransportBar::pause() {
    m_timer.stop();
    m_search.stop();
    m_play->setText("Play");
    m_play->setIcon(themedIcon("play", Theme::textOn(m_document.theme().accent)));
    m_play->setIconVisibleInMenu(false);
    m_play->setToolTip("Play or pause (Space)");
}

void TransportBar::playOn() {
    constexpr qint64 kMostMillisecondsForAFrame = 10;
    if (m_search.busy())
        return;
    Moment moment = m_document.cursor();
    // The user may have dragged the cursor past the stop.
    if (m_playsTo && (m_direction == kForwards ? m_playsTo->moment < moment : m_playsTo->moment > moment)) {
        pause();
        return togglePlaying(m_direction);
    }
    const Moment limit = m_playsTo ? m_playsTo->moment : m_direction == kForwards ? m_document.recording()->end : 0;
    QElapsedTimer clock;
    clock.start();
    for (int left = std::max(1, m_stopsPerSecond / kFramesPerSecond); left > 0 && moment != limit; --left) {
        moment = stopAfter(moment, m_direction, true);
        moment = m_direction == kForwards ? std::min(moment, limit) : std::max(moment, limit);
        if (clock.hasExpired(kMostMillisecondsForAFrame))
            break;
    }
    if (moment == limit)
        pause();
    if (moment == limit && m_playsTo)
        m_document.stopAt(m_playsTo->target(), qt(m_playsTo->sentence));
    else
        m_document.setCursor(moment);
}

void TransportBar::runToBreak(Direction direction) {
    pause();
    m_search.start(m_document.cursor(), direction, 1, [this, direction](const std::vector<Stop>& stops) {
        if (stops.empty())
            m_document.jumpTo({m_document.selection(), direction == kForwards ? kNever : 0});
        else
            m_document.stopAt(stops.front().target(), qt(stops.front().sentence));
        refresh();
    });
    refresh();
}

void TransportBar::goToWrongValue() {
    pause();
    const Workspace& workspace = *m_document.workspace();
    m_document.stopAt(locateDivergence(workspace), qt(findingOf(*workspace.recording, *workspace.divergence).message));
    Q_EMIT m_document.panelWanted("history");
}

void TransportBar::toggleBreakpoint() {
    const std::optional<Span> span = chosenSpan(m_document);
    if (!span)
        return;
    const std::string text = breakpointAt(*m_document.recording(), *span);
    Marks marks = m_document.marks();
    if (std::erase_if(marks.breakpoints, [&](const BreakpointMark& mark) { return mark.text == text; }) == 0)
        marks.breakpoints.push_back({text});
    m_document.setMarks(std::move(marks));
}

void TransportBar::collectBreaks() {
    constexpr std::size_t kMostMarks = 2000;
    m_scrubber->setMarks({});
    m_markSearch.start(-1, kForwards, kMostMarks, [this](const std::vector<Stop>& stops) {
        std::vector<Moment> moments;
        for (const Stop& stop : stops)
            moments.push_back(stop.moment);
        m_scrubber->setMarks(std::move(moments));
    });
}

void TransportBar::runToSelection(Direction direction) {
    pause();
    const std::optional<Span> span = chosenSpan(m_document);
    if (!span)
        return;
    const Recording& recording = *m_document.recording();
    const auto ends = endsOf(recording, recording.lanes[span->lane].process, span->site);
    if (const auto moment = nearest(ends, m_document.cursor(), direction))
        m_document.jumpTo({m_document.selection(), moment});
}

void TransportBar::refresh() {
    const ProcessId process = isVisible() ? processAtCursor(m_document.state(), m_document.stepsInAllRanks()) : -1;
    for (QAction* command : m_commands)
        command->setEnabled(process >= 0);
    if (process < 0)
        return;
    const Recording& recording = *m_document.recording();
    m_wrong->setEnabled(m_document.workspace()->divergence != nullptr);
    const QString focused = menuText(qt(recording.processes[m_document.focusedProcess()].name));
    m_scope->setText(m_document.stepsInAllRanks() ? "In all ranks" : "In " + focused);
    m_position->setText(qt(describePosition(recording, process, m_document.cursor())));
    if (m_search.busy() && !playing())
        m_sentence->setText("Looking for the next stop…");
    else if (const QString& reason = m_document.stopReason(); !reason.isEmpty())
        m_sentence->setText(reason, "Stopped");
    else
        m_sentence->setText(qt(describeActivity(recording, process, m_document.cursor())));
}

void TransportBar::showEvent(QShowEvent*) {
    refresh();
}

void TransportBar::hideEvent(QHideEvent*) {
    pause();
    refresh();
}

} // namespace shardscope
