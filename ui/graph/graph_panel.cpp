#include "ui/graph/graph_view.h"
#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QMouseEvent>
#include <QPainter>
#include <QStringListModel>

namespace shardscope {
namespace {

/// One line of the view's state, on the canvas's colour.
class Strip : public QWidget {
public:
    Strip(Document& document, GraphView& view) : m_document(document), m_view(view) {
        connect(&view, &GraphView::sceneChanged, this, qOverload<>(&QWidget::update));
        connect(&document, &Document::themeChanged, this, qOverload<>(&QWidget::update));
    }

protected:
    Document& m_document;
    GraphView& m_view;
};

/// Where the cursor's op is, or the selected one: "Forward › attention › softmax". A click picks that group.
class Breadcrumb : public Strip {
public:
    using Strip::Strip;

protected:
    void paintEvent(QPaintEvent*) override {
        m_crumbs.clear();
        const GraphScene* scene = m_view.scene();
        if (scene == nullptr)
            return;
        const Theme& theme = m_document.theme();
        const GraphMarks& marks = scene->marks();
        const graph::Nesting& nesting = *scene->drawing().nesting;
        QPainter painter(this);
        QRectF room = QRectF(rect()).adjusted(6, 0, -10, 0);
        const QFont font = Theme::font();
        const QString subtitle = graphSubtitleOf(marks);
        room.setRight(room.right() - 16 -
                      drawLabel(painter, room, subtitle, font, theme.dimText, Qt::AlignRight | Qt::AlignVCenter));

        const bool atCursor = marks.selectedNode < 0;
        if (atCursor && !marks.standpoint.op.valid())
            return;
        std::vector<graph::NodeId> path =
            nesting.pathTo(atCursor ? nesting.nodeOf(marks.standpoint.op) : marks.selectedNode);
        const double arrow = textWidth("›", font) + 12;
        double wanted = -arrow;
        for (const graph::NodeId node : path)
            wanted += textWidth(qt(nesting[node].title), font) + arrow;
        for (; wanted > room.width() && path.size() > 1; path.erase(path.begin()))
            wanted -= textWidth(qt(nesting[path.front()].title), font) + arrow;
        for (const graph::NodeId node : path) {
            const bool last = node == path.back();
            const double used = drawLabel(painter, room, qt(nesting[node].title), font,
                                          !last      ? theme.text
                                          : atCursor ? theme.cursor
                                                     : theme.accent);
            m_crumbs.emplace_back(room.left() + used + arrow / 2, node);
            if (!last)
                drawLabel(painter, {room.left() + used, 0, arrow, room.height()}, "›", font, theme.dimText,
                          Qt::AlignCenter);
            room.setLeft(room.left() + used + arrow);
        }
    }

    void mousePressEvent(QMouseEvent* event) override {
        for (const auto& [right, node] : m_crumbs)
            if (event->position().x() < right) {
                m_view.pick(node);
                if (const GraphScene* scene = m_view.scene();
                    scene != nullptr && scene->drawing().boxShowing(node) != nullptr)
                    m_view.reveal(scene->boundsOf(scene->drawing().boxShowing(node)->rect));
                return;
            }
    }

private:
    /// Each crumb's right end.
    std::vector<std::pair<double, graph::NodeId>> m_crumbs;
};

class Legend : public Strip {
public:
    Legend(Document& document, GraphView& view) : Strip(document, view) { setFixedHeight(kLegendRowHeight + 6); }

protected:
    void paintEvent(QPaintEvent*) override {
        const Theme& theme = m_document.theme();
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        painter.fillRect(rect(), theme.canvas);
        if (m_view.scene() == nullptr)
            return;
        std::vector<LegendItem> items = m_view.scene()->legend(theme);
        const QRectF room = QRectF(rect()).adjusted(12, 3, -4, 0);
        while (items.size() > 1 && legendHeight(items, room.width()) > kLegendRowHeight)
            items.erase(items.begin()); // the phases are named in the picture too
        drawLegend(painter, room, items, theme);
    }
};

class GraphPanel : public Panel {
public:
    explicit GraphPanel(Document& document) : Panel(document), m_view(new GraphView(document)), m_ranks(new QComboBox) {
        m_ranks->setAccessibleName("Rank");
        m_ranks->setToolTip("The process whose program is shown");
        m_ranks->setModel(&m_names);
        m_ranks->setSizeAdjustPolicy(QComboBox::AdjustToMinimumContentsLengthWithIcon);
        m_ranks->setMinimumContentsLength(6);
        m_ranks->setFocusPolicy(Qt::TabFocus);
        connect(m_ranks, &QComboBox::activated, this, [this](int index) {
            this->document().select({.process = index, .variable = this->document().selection().variable});
        });
        auto* bar = new QHBoxLayout;
        bar->setContentsMargins(6, 2, 0, 2);
        bar->addWidget(m_ranks);
        auto* breadcrumb = new Breadcrumb(document, *m_view);
        breadcrumb->setMinimumHeight(24);
        bar->addWidget(breadcrumb, 1);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins(0, 0, 0, 0);
        column->setSpacing(0);
        column->addLayout(bar);
        column->addWidget(m_view, 1);
        column->addWidget(new Legend(document, *m_view));
        setFocusProxy(m_view);
        addActions();
    }

    std::optional<Picture> picture(bool asSeen) const override { return m_view->still(asSeen); }
    bool busy() const override { return m_view->busy(); }

protected:
    void refresh(Changes changes) override {
        const ViewState& state = document().state();
        if (changes.testFlag(WorkspaceChange)) {
            QStringList names;
            if (const Recording* recording = document().recording())
                for (const Process& process : recording->processes)
                    names.push_back(qt(process.name));
            m_names.setStringList(names);
            m_ranks->setVisible(names.size() > 1);
        }
        const ProcessId process = document().focusedProcess();
        m_ranks->setCurrentIndex(process);
        GraphMarks marks{.workspace = state.workspace, .cursor = state.cursor, .tintByTime = m_byTime->isChecked()};
        if (state.workspace) {
            marks.standpoint = graph::standpointOf(*state.workspace, process, state.cursor);
            marks.findings = graph::findingsOf(*state.workspace, marks.standpoint);
        }
        m_view->setEmptyText(!state.workspace                   ? "Open a program to see its graph"
                             : marks.standpoint.subject.program ? "Laying out the graph…"
                                                                : "This process has no program to draw");
        const bool picked =
            changes.testFlag(SelectionChange) && (state.selection.op || !state.selection.variable.empty());
        const bool moved = changes.testAnyFlags(WorkspaceChange | CursorChange) || process != m_process;
        m_process = process;
        using Aim = GraphView::Aim;
        const bool atCursor =
            state.selection.op && state.selection.op->ref == marks.standpoint.op && m_follow->isChecked();
        m_view->present(std::move(marks), picked && !(moved && atCursor) ? Aim::Selection
                                          : moved                        ? Aim::Cursor
                                                                         : Aim::Nothing);
    }

private:
    void addActions() {
        const auto add = [this](const QString& text, const QString& icon, const QKeySequence& key) {
            QAction* action = addNamedAction(this, text, icon, key);
            action->setShortcutContext(Qt::WidgetWithChildrenShortcut);
            return action;
        };
        m_follow = add("Follow the Cursor", "follow", Qt::Key_C);
        m_follow->setCheckable(true);
        connect(m_follow, &QAction::toggled, m_view, &GraphView::setFollowing);
        m_follow->setChecked(true);
        m_byTime = add("Tint Ops by Time", "clock", Qt::Key_T);
        m_byTime->setCheckable(true);
        connect(m_byTime, &QAction::toggled, this, [this] { refresh({}); });
        connect(add("Expand All", "unfold", Qt::Key_E), &QAction::triggered, m_view, &GraphView::expandAll);
        connect(add("Collapse All", "fold", Qt::SHIFT | Qt::Key_E), &QAction::triggered, m_view,
                &GraphView::collapseAll);
        connect(add("Show Overview", "home", Qt::Key_O), &QAction::triggered, m_view, &GraphView::showOverview);
        connect(add("Fit the Graph", "fit", {}), &QAction::triggered, m_view, &GraphView::fit);
    }

    GraphView* m_view;
    QComboBox* m_ranks;
    QStringListModel m_names;
    QAction* m_follow = nullptr;
    QAction* m_byTime = nullptr;
    ProcessId m_process = -1;
};

} // namespace

Panel* makeGraphPanel(Document& document) {
    return new GraphPanel(document);
}

} // namespace shardscope
