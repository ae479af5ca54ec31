#include "ui/graph/graph_view.h"
#include "ui/outline/outline_model.h"
#include "ui/widgets/controls.h"

#include <QAction>
#include <QBoxLayout>
#include <QLineEdit>
#include <QPainter>
#include <QScopedValueRollback>
#include <QStyledItemDelegate>
#include <QTreeView>

namespace shardscope {
namespace {

class OutlineTree : public QTreeView {
public:
    OutlineTree(Document& document, OutlineModel& model) : m_document(document), m_model(model) {
        setAccessibleName("Outline");
        setModel(&model);
        setHeaderHidden(true);
        setUniformRowHeights(true);
        setIndentation(13);
        setFrameShape(QFrame::NoFrame);
        setItemDelegate(new Delegate(*this));
    }

    void markCursor(graph::NodeId node) {
        if (std::exchange(m_cursorNode, node) != node)
            viewport()->update();
    }

protected:
    void paintEvent(QPaintEvent* event) override {
        QTreeView::paintEvent(event);
        if (m_model.rowCount() > 0)
            return;
        QPainter painter(viewport());
        drawEmptyState(painter, viewport()->rect(),
                       m_model.nesting() && m_model.searching() ? "No op or tensor matches" : "No program to list",
                       m_document.theme());
    }

private:
    struct Delegate : QStyledItemDelegate {
        explicit Delegate(OutlineTree& owner) : QStyledItemDelegate(&owner), tree(owner) {}

        QSize sizeHint(const QStyleOptionViewItem& option, const QModelIndex&) const override {
            return {80, option.fontMetrics.height() + 6};
        }

        void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
            const Theme& theme = tree.m_document.theme();
            tree.style()->drawPrimitive(QStyle::PE_PanelItemViewItem, &option, painter, &tree);
            const graph::NodeId node = tree.m_model.entryAt(index).node;
            // The mark is on the op, or on the folded group that hides it.
            const bool lit = node >= 0 && tree.m_cursorNode >= 0 && !tree.isExpanded(index) &&
                             tree.m_model.nesting()->holds(node, tree.m_cursorNode);
            painter->save();
            painter->setRenderHint(QPainter::Antialiasing);
            QRectF row = QRectF(option.rect).adjusted(2, 0, -6, 0);
            const QVariant hue = index.data(OutlineModel::HueRole);
            const QRectF dot(row.left() + 1, row.center().y() - 4, 8, 8);
            if (lit)
                drawBox(*painter, dot.adjusted(-2.5, -2.5, 2.5, 2.5), Qt::NoBrush, theme.cursor, 4, 1.5);
            drawBox(*painter, dot, hue.isValid() ? QBrush(hue.value<QColor>()) : QBrush(),
                    hue.isValid() ? QColor() : theme.dimText, hue.isValid() ? 2 : 4);
            row.setLeft(dot.right() + 7);
            const double used =
                drawLabel(*painter, row, index.data().toString(),
                          Theme::font(12, lit ? QFont::DemiBold : QFont::Normal), lit ? theme.cursor : theme.text);
            row.setLeft(row.left() + used + 8);
            const QString detail = index.data(OutlineModel::DetailRole).toString();
            if (row.width() >= std::min(48.0, textWidth(detail, Theme::font(11))))
                drawLabel(*painter, row, detail, Theme::font(11), theme.dimText, Qt::AlignRight | Qt::AlignVCenter);
            painter->restore();
        }

        OutlineTree& tree;
    };

    Document& m_document;
    OutlineModel& m_model;
    graph::NodeId m_cursorNode = -1;
};

class OutlinePanel : public Panel {
public:
    explicit OutlinePanel(Document& document)
        : Panel(document), m_model(new OutlineModel), m_search(new QLineEdit),
          m_tree(new OutlineTree(document, *m_model)) {
        m_model->setParent(m_tree);
        m_search->setAccessibleName("Search");
        m_search->setPlaceholderText("Find an op or tensor");
        m_search->setClearButtonEnabled(true);
        m_search->addAction(themedIcon("search"), QLineEdit::LeadingPosition);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins(0, 4, 0, 0);
        column->setSpacing(4);
        auto* bar = new QHBoxLayout;
        bar->setContentsMargins(6, 0, 6, 0);
        bar->addWidget(m_search);
        column->addLayout(bar);
        column->addWidget(m_tree);

        connect(m_search, &QLineEdit::textChanged, this, [this](const QString& text) {
            m_model->setSearch(text);
            m_tree->setRootIsDecorated(!m_model->searching());
            openTop();
            showSelection();
        });
        connect(m_search, &QLineEdit::returnPressed, this, [this] {
            const int rows = m_model->searching() ? m_model->rowCount() : 0;
            if (rows > 0)
                m_tree->setCurrentIndex(m_model->index((m_tree->currentIndex().row() + 1) % rows, 0));
        });
        connect(m_tree->selectionModel(), &QItemSelectionModel::selectionChanged, this,
                [this](const QItemSelection& rows) {
                    if (!m_echoing && !rows.isEmpty())
                        choose(rows.indexes().front());
                });
        connect(addNamedAction(this, "Find an Op or Tensor", "search", QKeySequence::Find), &QAction::triggered, this,
                [this] {
                    m_search->setFocus();
                    m_search->selectAll();
                });
    }

    bool busy() const override { return m_job.busy(); }

protected:
    void refresh(Changes changes) override {
        m_model->setTheme(document().theme());
        const Workspace* workspace = document().workspace();
        m_standpoint = workspace != nullptr
                           ? graph::standpointOf(*workspace, document().focusedProcess(), document().cursor())
                           : graph::Standpoint();
        if (m_standpoint.subject != m_subject) {
            m_subject = m_standpoint.subject;
            load();
        } else if (changes.testFlag(SelectionChange)) {
            showSelection();
        }
        showCursor();
    }

private:
    bool loaded() const { return m_model->nesting() && m_model->nesting()->ops().programPtr() == m_subject.program; }

    void load() {
        const auto show = [this](const graph::NestingPtr& nesting) {
            m_tree->markCursor(-1);
            m_model->setProgram(m_subject, nesting);
            m_chosen.reset();
            openTop();
            showSelection();
            showCursor();
        };
        m_job.stop();
        if (!m_subject.program || loaded()) {
            show(m_subject.program ? m_model->nesting() : nullptr);
            return;
        }
        m_job.start([show, program = m_subject.program](Progress&) -> BackgroundTask::Delivery {
            return [show, nesting = std::make_shared<const graph::Nesting>(program)] { show(nesting); };
        });
    }

    void openTop() {
        if (loaded() && !m_model->searching())
            for (const graph::NodeId node : (*m_model->nesting())[graph::kRoot].children)
                if ((*m_model->nesting())[node].kind == graph::NodeKind::Phase)
                    m_tree->expand(m_model->indexOf({node}));
    }

    void showCursor() {
        m_tree->markCursor(loaded() && m_standpoint.op.valid() ? m_model->nesting()->nodeOf(m_standpoint.op) : -1);
    }

    void showSelection() {
        const Selection& selection = document().selection();
        if (!loaded() || (m_chosen == selection && m_tree->currentIndex().isValid()))
            return;
        const OpRef op = selection.op ? counterpartOf(*selection.op, m_subject.program) : OpRef();
        const QModelIndex index = m_model->indexOf(
            {op.valid() ? m_model->nesting()->nodeOf(op) : -1, m_subject.program->find(selection.variable)});
        const QScopedValueRollback echo(m_echoing, true);
        m_chosen.reset();
        m_tree->setCurrentIndex(index);
        m_tree->scrollTo(index);
    }

    /// A group stands for its first op, which brings it into sight elsewhere.
    void choose(const QModelIndex& index) {
        const graph::Nesting& nesting = *m_model->nesting();
        const OutlineModel::Entry entry = m_model->entryAt(index);
        Selection selection;
        if (m_standpoint.process >= 0)
            selection.process = m_standpoint.process;
        if (entry.node >= 0)
            selection.op = SelectedOp{nesting.ops().programPtr(), nesting.ops()[nesting[entry.node].ops.front()].ref};
        else
            selection.variable = nesting.program().variable(entry.variable).name;
        m_chosen = selection;
        document().select(selection);
    }

    OutlineModel* m_model;
    QLineEdit* m_search;
    OutlineTree* m_tree;
    graph::Standpoint m_standpoint;
    /// What the model has, or is about to have.
    graph::Subject m_subject;
    /// The selection that the current row made.
    std::optional<Selection> m_chosen;
    bool m_echoing = false;
    BackgroundTask m_job;
};

} // namespace

Panel* makeOutlinePanel(Document& document) {
    return new OutlinePanel(document);
}

} // namespace shardscope
