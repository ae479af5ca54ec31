#include "base/text.h"
#include "debug/stops.h"
#include "ui/document/background_task.h"
#include "ui/scene/history_scene.h"
#include "ui/scene/wrong_scene.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/scene_view.h"
#include "workspace/references.h"

#include <QAction>
#include <QBoxLayout>
#include <QLabel>
#include <QMouseEvent>
#include <QPainter>
#include <QToolTip>

#include <cmath>

namespace shardscope {
namespace {

/// The first wrong value, above the history. A click goes there.
class WrongStrip : public QWidget {
public:
    explicit WrongStrip(Document& document) : m_document(document) {
        setObjectName("wrongValue");
        setAccessibleName("First wrong value");
        setCursor(Qt::PointingHandCursor);
    }

    void rebuild() {
        m_scene.reset();
        if (const WorkspacePtr& workspace = m_document.state().workspace; workspace && workspace->divergence) {
            m_scene.emplace(workspace, std::max(width(), 320));
            setFixedHeight(static_cast<int>(std::ceil(m_scene->size().height())) + 1);
        }
        setVisible(m_scene.has_value());
        update();
    }

protected:
    void resizeEvent(QResizeEvent* event) override {
        if (event->size().width() != event->oldSize().width())
            rebuild();
    }

    void paintEvent(QPaintEvent*) override {
        QPainter painter(this);
        painter.fillRect(rect(), m_document.theme().canvas);
        painter.fillRect(0, height() - 1, width(), 1, m_document.theme().border);
        if (m_scene)
            m_scene->paint(painter, rect(), m_document.theme());
    }

    void mouseReleaseEvent(QMouseEvent* event) override {
        if (m_scene && event->button() == Qt::LeftButton)
            m_document.jumpTo(
                {m_scene->hitAt(event->position())->selection, locateDivergence(*m_document.workspace()).moment});
    }

    bool event(QEvent* event) override {
        if (event->type() != QEvent::ToolTip || !m_scene)
            return QWidget::event(event);
        const auto* help = static_cast<QHelpEvent*>(event);
        const QString text = m_scene->hitAt(help->pos())->tooltip;
        QToolTip::showText(help->globalPos(), text.isEmpty() ? text : plainTooltip(text), this);
        return true;
    }

private:
    Document& m_document;
    std::optional<WrongScene> m_scene;
};

/// Walks back from the selected number. A click on a card moves the cursor there, and keeps the tree.
class HistoryPanel : public Panel {
public:
    explicit HistoryPanel(Document& document)
        : Panel(document), m_strip(new WrongStrip(document)), m_verdict(new QLabel), m_view(new SceneView(document)) {
        m_view->setAccessibleName("Element history");
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        m_verdict->setObjectName("reference");
        m_verdict->setTextFormat(Qt::PlainText);
        m_verdict->setWordWrap(true);
        m_verdict->setContentsMargins(12, 6, 12, 6);
        m_verdict->setForegroundRole(QPalette::PlaceholderText);
        column->addWidget(m_strip);
        column->addWidget(m_verdict);
        column->addWidget(m_view, 1);

        add("Previous Card", "chevron-left", Qt::Key_BracketLeft, [this] { visitNext(-1); });
        add("Next Card", "chevron-right", Qt::Key_BracketRight, [this] { visitNext(1); });
        add("Follow Further Back", "unfold", Qt::Key_E, [this] { unfold(m_scene ? m_scene->current() : -1); });
        add("Start From This Card", "follow", Qt::Key_Return, [this] { rebuild(false); });
        add("Fit the History", "fit", {}, [this] { m_view->fit(); });
        connect(m_view, &SceneView::clicked, this, [this](QPointF point) {
            if (const int node = m_scene->nodeAt(point); node >= 0)
                m_scene->cardOf(node).contains(point) ? visit(node) : unfold(node);
        });
        connect(m_view, &SceneView::doubleClicked, this, [this](QPointF point) {
            if (const int node = m_scene->nodeAt(point); node >= 0 && m_scene->cardOf(node).contains(point))
                rebuild(false);
        });
    }

    std::optional<Picture> picture(bool asSeen) const override {
        if (asSeen || !m_scene)
            return m_view->picture(asSeen);
        const auto scene = std::make_shared<const HistoryScene>(m_scene->history(), true);
        return Picture{scene, {{}, scene->size()}};
    }
    bool busy() const override { return m_task.busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange)) {
            m_strip->rebuild();
            m_verdict->setText(document().workspace() ? qt(describeReference(*document().workspace())) : QString());
            m_verdict->setVisible(!m_verdict->text().isEmpty());
            m_scene.reset();
            m_view->setScene(nullptr);
        }
        m_strip->update();
        const ViewState& state = document().state();
        const bool isEcho =
            m_visiting || (m_scene && state.selection == m_visited.selection && state.cursor == m_visited.moment);
        if (changes != Changes(ThemeChange) && !isEcho)
            rebuild(changes.testFlag(WorkspaceChange));
    }

private:
    void add(const QString& text, const QString& icon, const QKeySequence& key, const std::function<void()>& run) {
        QAction* action = addNamedAction(this, text, icon, key);
        action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
        connect(action, &QAction::triggered, this, run);
    }

    void rebuild(bool orWrong) {
        ViewState state = document().state();
        if (!state.workspace)
            return;
        m_visited = {state.selection, state.cursor};
        state.selection.process = document().focusedProcess();
        m_task.start([state, orWrong](Progress&) { return historyFor(state, orWrong, 2); },
                     [this](Result<ElementHistory> history) {
                         m_scene = history ? std::make_shared<HistoryScene>(std::move(*history), false) : nullptr;
                         m_view->setEmptyText(history ? QString() : qt(asSentence(history.error().message)));
                         m_view->setScene(m_scene);
                         if (m_scene)
                             showRoot();
                     });
    }

    /// All of it if it can be read so; else the top of it.
    void showRoot() {
        constexpr double kLeastReadable = 0.72;
        m_view->fit();
        if (m_view->zoom() >= kLeastReadable)
            return;
        const QSizeF seen = QSizeF(m_view->size()) / kLeastReadable, all = m_scene->size();
        const qreal x = seen.width() >= all.width() ? all.width() / 2
                                                    : std::clamp(m_scene->cardOf(0).center().x(), seen.width() / 2,
                                                                 all.width() - seen.width() / 2);
        m_view->centreOn({x, std::min(seen.height(), all.height()) / 2}, kLeastReadable);
    }

    void visit(int node) {
        m_scene->setCurrent(node);
        m_view->reveal(m_scene->cardOf(node).adjusted(-8, -8, 8, 28));
        m_view->update();
        m_visited = m_scene->history().locate(node);
        m_visiting = true;
        document().jumpTo(m_visited);
        m_visiting = false;
    }

    void visitNext(int step) {
        if (m_scene)
            visit(std::clamp(m_scene->current() + step, 0, static_cast<int>(m_scene->history().nodes().size()) - 1));
    }

    /// One node if it is folded; otherwise all that are.
    void unfold(int node) {
        if (!m_scene)
            return;
        const int only = node >= 0 && m_scene->history().nodes()[node].folded ? node : -1;
        m_task.start(
            [before = m_scene->history(), only](Progress& progress) {
                constexpr std::size_t kMostAtOnce = 400;
                ElementHistory history = before;
                for (int index = 0; index < std::ssize(before.nodes()) && !progress.stopRequested(); ++index)
                    if (only < 0 ? history.nodes().size() < before.nodes().size() + kMostAtOnce : index == only)
                        history.unfold(index);
                return history;
            },
            [this, only](ElementHistory history) {
                const int current = m_scene ? m_scene->current() : -1;
                m_scene = std::make_shared<HistoryScene>(std::move(history), false);
                m_scene->setCurrent(current);
                m_view->setScene(m_scene);
                if (m_view->zoom() < 0.72 && only < 0)
                    showRoot();
                for (const int source : only < 0 ? std::vector<int>() : m_scene->history().nodes()[only].sources)
                    m_view->reveal(m_scene->cardOf(source).adjusted(-8, -8, 8, 28));
            });
    }

    WrongStrip* m_strip;
    /// Where no value is wrong: what they were compared with, if anything.
    QLabel* m_verdict;
    SceneView* m_view;
    std::shared_ptr<HistoryScene> m_scene;
    /// Where this panel last put the cursor, which is no reason to start again.
    Located m_visited;
    bool m_visiting = false;
    BackgroundTask m_task;
};

} // namespace

Panel* makeHistoryPanel(Document& document) {
    return new HistoryPanel(document);
}

} // namespace shardscope
