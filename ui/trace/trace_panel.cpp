#include "io/csv.h"
#include "io/files.h"
#include "ui/graph/latest_job.h"
#include "ui/trace/figures_model.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/panel.h"

#include <QAction>
#include <QBoxLayout>
#include <QClipboard>
#include <QFileDialog>
#include <QGuiApplication>
#include <QHeaderView>
#include <QLineEdit>
#include <QPainter>
#include <QRegularExpressionValidator>
#include <QStyledItemDelegate>
#include <QTabBar>
#include <QTreeView>

#include <algorithm>

namespace shardscope {
namespace {

/// In the order of TraceTableKind.
constexpr const char* kTabs[] = {"Ranks",   "Steps",         "Ops",     "Collectives", "Stragglers",
                                 "What If", "Critical Path", "Streams", "Clocks",      "Files"};

class FigureDelegate : public QStyledItemDelegate {
public:
    FigureDelegate(const FiguresModel& model, const Document& document, QObject* parent)
        : QStyledItemDelegate(parent), m_model(model), m_document(document) {}

    void paint(QPainter* painter, const QStyleOptionViewItem& option, const QModelIndex& index) const override {
        QStyledItemDelegate::paint(painter, option, index);
        painter->save();
        if (index.column() == m_model.barColumn())
            m_model.paintBar(*painter, option.rect.adjusted(12, 5, -10, -5), index.row(), m_document.theme());
        else if (index.column() == 0 && m_model.table().rows[index.row()].marked)
            painter->fillRect(QRect(option.rect.left(), option.rect.top() + 2, 2, option.rect.height() - 4),
                              m_document.theme().failure);
        painter->restore();
    }

    QWidget* createEditor(QWidget* parent, const QStyleOptionViewItem& /*option*/,
                          const QModelIndex& /*index*/) const override {
        auto* editor = new QLineEdit(parent);
        editor->setAccessibleName("Clock offset in microseconds");
        editor->setAlignment(Qt::AlignRight);
        editor->setStyleSheet("padding: 0 2px; min-height: 0;");
        editor->setValidator(
            new QRegularExpressionValidator(QRegularExpression(R"((-?\d{1,16}(\.\d{0,3})?)?)"), editor));
        return editor;
    }

protected:
    void initStyleOption(QStyleOptionViewItem* option, const QModelIndex& index) const override {
        QStyledItemDelegate::initStyleOption(option, index);
        option->font.setBold(index.column() == 0 && m_model.table().rows[index.row()].marked);
    }

private:
    const FiguresModel& m_model;
    const Document& m_document;
};

/// Its last section holds the bars' legend, or a hint.
class FiguresHeader : public QHeaderView {
public:
    FiguresHeader(const FiguresModel& model, const Document& document)
        : QHeaderView(Qt::Horizontal), m_model(model), m_document(document) {}

    QString hint;

protected:
    void paintSection(QPainter* painter, const QRect& rect, int section) const override {
        painter->save();
        QHeaderView::paintSection(painter, rect, section);
        painter->restore();
        if (section != m_model.barColumn())
            return;
        const Theme& theme = m_document.theme();
        const QRectF box(rect.left() + 12, rect.center().y() - kLegendRowHeight / 2, rect.width() - 12,
                         kLegendRowHeight);
        painter->save();
        painter->setClipRect(box);
        drawLegend(*painter, box, m_model.legend(theme), theme);
        drawLabel(*painter, box, hint, Theme::font(11), theme.dimText);
        painter->restore();
    }

private:
    const FiguresModel& m_model;
    const Document& m_document;
};

class FiguresView : public QTreeView {
public:
    FiguresView(FiguresModel& model, const Document& document) : m_model(model), m_document(document) {}

protected:
    void paintEvent(QPaintEvent* event) override {
        QTreeView::paintEvent(event);
        if (m_model.rowCount() > 0)
            return;
        QPainter painter(viewport());
        drawEmptyState(painter, viewport()->rect(), qt(m_model.table().whenEmpty), m_document.theme());
    }

private:
    const FiguresModel& m_model;
    const Document& m_document;
};

class TracePanel : public Panel {
public:
    explicit TracePanel(Document& document)
        : Panel(document), m_tabs(new QTabBar), m_model(new FiguresModel(this)),
          m_view(new FiguresView(*m_model, document)), m_header(new FiguresHeader(*m_model, document)) {
        m_tabs->setAccessibleName("Tables of the trace");
        m_tabs->setExpanding(false);
        for (const char* title : kTabs)
            m_tabs->addTab(title);
        connect(m_tabs, &QTabBar::currentChanged, this, &TracePanel::fill);
        setUpView();
        m_model->offsetEdited = [this](Rank rank, std::optional<Nanos> offset) { setOffset(rank, offset); };

        m_copy = addNamedAction(this, "Copy the Table as CSV", "copy");
        connect(m_copy, &QAction::triggered, this, [this] { QGuiApplication::clipboard()->setText(qt(csv())); });
        m_export = addNamedAction(this, "Export the Table as CSV…", "export");
        connect(m_export, &QAction::triggered, this, &TracePanel::exportTable);

        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addWidget(m_tabs);
        column->addWidget(m_view, 1);
    }

    bool busy() const override { return m_job.busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange))
            takeWorkspace();
        if (changes.testFlag(SelectionChange))
            reveal();
        if (changes.testFlag(ThemeChange)) {
            m_view->viewport()->update();
            m_header->viewport()->update();
        }
    }

private:
    TraceTableKind kind() const { return static_cast<TraceTableKind>(m_tabs->currentIndex()); }
    std::string csv() const { return encodeCsv(asTextTable(m_model->table(), true)); }

    void setUpView() {
        m_view->setAccessibleName("Figures of the trace");
        m_view->setHeader(m_header);
        m_view->setModel(m_model);
        m_view->setItemDelegate(new FigureDelegate(*m_model, document(), m_view));
        m_view->setFrameShape(QFrame::NoFrame);
        m_view->setRootIsDecorated(false);
        m_view->setUniformRowHeights(true);
        m_view->setAllColumnsShowFocus(true);
        m_view->setEditTriggers(QAbstractItemView::DoubleClicked | QAbstractItemView::EditKeyPressed);
        m_header->setStretchLastSection(true);
        m_header->setSortIndicator(-1, Qt::DescendingOrder);
        m_view->setSortingEnabled(true);
        connect(m_view, &QTreeView::clicked, this, &TracePanel::pick);
        connect(m_view, &QTreeView::activated, this, &TracePanel::pick);
        connect(m_model, &QAbstractItemModel::modelReset, this, &TracePanel::reveal);
    }

    /// A trace comes with its report. A simulation's is made here, only if somebody looks.
    void takeWorkspace() {
        m_job.cancel();
        const Workspace* workspace = document().workspace();
        m_recording = workspace != nullptr ? workspace->recording : nullptr;
        m_report = workspace != nullptr ? workspace->trace : nullptr;
        if (m_recording && !m_report) {
            m_job.start([this, recording = m_recording](const std::stop_token& stop) -> LatestJob::Delivery {
                Progress progress(stop);
                Result<TraceReport> made = analyseRecording(*recording, {}, progress);
                return [this, report = made ? std::make_shared<const TraceReport>(std::move(*made)) : nullptr] {
                    m_report = report;
                    fill();
                };
            });
        }
        fill();
    }

    void fill() {
        constexpr int kWidestColumn = 380;
        const TraceTable nothing{.whenEmpty = m_recording ? "Adding up…"
                                                          : "Open a trace, or run a job, to see where its time goes."};
        m_header->setSortIndicator(-1, Qt::DescendingOrder);
        m_model->setTable(kind(), m_report ? traceTable(kind(), *m_recording, *m_report) : nothing);
        const bool hasRows = m_model->rowCount() > 0;
        m_header->hint =
            kind() == TraceTableKind::Clocks ? "Double-click an offset to set it in µs. Clear it to fit it again." : "";
        m_header->setVisible(hasRows);
        m_copy->setEnabled(hasRows);
        m_export->setEnabled(hasRows);
        for (int column = 0; column < m_model->barColumn(); ++column) {
            const auto isUnknown = [column](const TraceRow& row) { return row.cells[column].index() == 0; };
            m_view->setColumnHidden(column, std::ranges::all_of(m_model->table().rows, isUnknown));
            m_view->resizeColumnToContents(column);
            const int least = m_model->flags(m_model->index(0, column)).testFlag(Qt::ItemIsEditable) ? 150 : 0;
            m_view->setColumnWidth(column, std::clamp(m_view->columnWidth(column) + 4, least, kWidestColumn));
        }
        m_view->setColumnHidden(m_model->barColumn(), false);
        m_view->setColumnWidth(m_model->barColumn(), 120);
    }

    void pick(const QModelIndex& index) {
        const TraceRow row = m_model->table().rows[index.row()];
        Located target{.moment = row.moment};
        if (row.process >= 0)
            target.selection.process = row.process;
        if (const auto spans = row.call ? spansOf(*m_recording, *row.call) : std::vector<Span>(); !spans.empty())
            target.selection = selectionOf(*m_recording, *std::ranges::max_element(spans, {}, &Span::start));
        if (target.moment || target.selection.process)
            document().jumpTo(target);
    }

    /// Only tables with a row for each rank or call can point at the selection.
    void reveal() {
        const Selection& selection = document().selection();
        const bool byRank =
            kind() == TraceTableKind::Ranks || kind() == TraceTableKind::Stragglers || kind() == TraceTableKind::Clocks;
        if (!byRank && kind() != TraceTableKind::Collectives)
            return;
        const std::vector<TraceRow>& rows = m_model->table().rows;
        const auto row = std::ranges::find_if(rows, [&](const TraceRow& one) {
            return byRank ? one.process == selection.process : one.call == selection.call;
        });
        const int number = static_cast<int>(row - rows.begin());
        if (row == rows.end())
            m_view->selectionModel()->clear();
        else if (m_view->currentIndex().row() != number)
            m_view->setCurrentIndex(m_model->index(number, 0));
    }

    void setOffset(Rank rank, std::optional<Nanos> offset) {
        OpenOptions options;
        for (Rank other = 0; other < std::ssize(m_report->facts.clocks); ++other)
            if (const RankClock& clock = m_report->facts.clocks[other];
                clock.basis == RankClock::Basis::Chosen && other != rank)
                options.clockOffsets[other] = clock.offset;
        if (offset)
            options.clockOffsets[rank] = *offset;
        document().reopen(options, "Change Clock Offset");
    }

    void exportTable() {
        const std::string name = traceTableNames()[m_tabs->currentIndex()] + ".csv";
        const QString file = QFileDialog::getSaveFileName(this, "Export the Table", qt(name), "CSV (*.csv)");
        if (file.isEmpty())
            return;
        if (const Result<void> written = writeFile(file.toStdString(), csv()); !written)
            Q_EMIT document().failed(written.error());
    }

    QTabBar* m_tabs;
    FiguresModel* m_model;
    FiguresView* m_view;
    FiguresHeader* m_header;
    QAction* m_copy = nullptr;
    QAction* m_export = nullptr;
    std::shared_ptr<const Recording> m_recording;
    std::shared_ptr<const TraceReport> m_report;
    LatestJob m_job;
};

} // namespace

Panel* makeTracePanel(Document& document) {
    return new TracePanel(document);
}

} // namespace shardscope
