#include "ui/tables/grid.h"

#include "io/csv.h"
#include "ui/widgets/controls.h"

#include <QApplication>
#include <QClipboard>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QScopedValueRollback>
#include <QScrollBar>

#include <algorithm>

namespace shardscope {

class Grid::Model : public QAbstractTableModel {
public:
    Model(const Document& owner, QObject* parent) : QAbstractTableModel(parent), document(owner) {}

    void reset(std::vector<GridColumn> newColumns, int newRows, Cells newCells) {
        beginResetModel();
        columns = std::move(newColumns);
        rows = newRows;
        cells = std::move(newCells);
        endResetModel();
    }

    int rowCount(const QModelIndex& parent) const override { return parent.isValid() ? 0 : rows; }
    int columnCount(const QModelIndex& parent) const override {
        return parent.isValid() ? 0 : static_cast<int>(columns.size());
    }
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override {
        if (orientation != Qt::Horizontal || section < 0 || section >= std::ssize(columns))
            return {};
        return role == Qt::DisplayRole         ? indented(section, columns[section].title)
               : role == Qt::TextAlignmentRole ? alignment(section)
                                               : QVariant();
    }
    QVariant data(const QModelIndex& index, int role) const override {
        if (role == Qt::TextAlignmentRole)
            return alignment(index.column());
        if (role != Qt::DisplayRole && role != Qt::ToolTipRole && role != Qt::ForegroundRole && role != Qt::FontRole)
            return {};
        const GridCell cell = cells(index.row(), index.column());
        if (role == Qt::DisplayRole)
            return indented(index.column(), cell.text);
        if (role == Qt::ToolTipRole)
            return cell.text.isEmpty() ? QVariant() : plainTooltip(cell.tooltip.isEmpty() ? cell.text : cell.tooltip);
        const bool changed = cell.look == GridCell::Look::Changed;
        if (role == Qt::ForegroundRole && cell.look != GridCell::Look::Plain)
            return changed ? document.theme().cursor : document.theme().dimText;
        QFont bold = QApplication::font();
        bold.setWeight(QFont::DemiBold);
        return role == Qt::FontRole && changed ? bold : QVariant();
    }

    const Document& document;
    std::vector<GridColumn> columns;
    int rows = 0;
    Cells cells;

private:
    /// Text that follows a column of numbers would touch them.
    QString indented(int column, const QString& text) const {
        return column > 0 && !columns[column].numeric && columns[column - 1].numeric ? "   " + text : text;
    }
    QVariant alignment(int column) const {
        return ((columns[column].numeric ? Qt::AlignRight : Qt::AlignLeft) | Qt::AlignVCenter).toInt();
    }
};

Grid::Grid(Document& document, const QString& name) : m_document(document), m_model(new Model(document, this)) {
    setAccessibleName(name);
    setModel(m_model);
    setShowGrid(false);
    setWordWrap(false);
    setFrameShape(NoFrame);
    setSelectionBehavior(SelectRows);
    setSelectionMode(ContiguousSelection);
    setTabKeyNavigation(false);
    setHorizontalScrollMode(ScrollPerPixel);
    verticalHeader()->hide();
    verticalHeader()->setMinimumSectionSize(1);
    verticalHeader()->setDefaultSectionSize(fontMetrics().height() + 6);
    horizontalHeader()->setHighlightSections(false);
    horizontalHeader()->setMinimumSectionSize(24);
    connect(this, &QAbstractItemView::clicked, this, [this](const QModelIndex& index) {
        if (picked && !(QApplication::keyboardModifiers() & Qt::ShiftModifier))
            picked(index.row());
    });
    connect(this, &QAbstractItemView::doubleClicked, this, [this](const QModelIndex& index) {
        if (opened)
            opened(index.row());
    });
    connect(verticalScrollBar(), &QScrollBar::valueChanged, this, [this] {
        if (!m_quiet && scrolled)
            scrolled();
        fitColumns();
    });
}

void Grid::setContent(std::vector<GridColumn> columns, std::size_t rows, Cells cells) {
    const QScopedValueRollback quiet(m_quiet, true);
    const bool alike = std::ranges::equal(columns, m_model->columns, {}, &GridColumn::title, &GridColumn::title);
    const int count = static_cast<int>(std::min<std::size_t>(rows, 50'000'000));
    if (alike && count == m_model->rows) {
        m_model->cells = std::move(cells);
        viewport()->update();
        fitColumns();
        return;
    }
    std::vector<int> widths;
    for (int column = 0; column < std::ssize(columns); ++column)
        widths.push_back(alike ? columnWidth(column) : 0);
    const QPoint position(horizontalScrollBar()->value(), verticalScrollBar()->value());
    m_model->reset(std::move(columns), count, std::move(cells));
    for (int column = 0; column < std::ssize(widths); ++column) {
        horizontalHeader()->setSectionResizeMode(column, m_model->columns[column].stretches ? QHeaderView::Stretch
                                                                                            : QHeaderView::Interactive);
        setColumnWidth(column, widths[column]);
    }
    horizontalHeader()->setVisible(count > 0);
    fitColumns();
    updateGeometries();
    horizontalScrollBar()->setValue(alike ? position.x() : 0);
    verticalScrollBar()->setValue(alike ? position.y() : 0);
}

void Grid::setContent(TextTable table, const std::vector<int>& textColumns) {
    std::vector<GridColumn> columns;
    for (const std::string& title : table.header) {
        const bool text = std::ranges::count(textColumns, std::ssize(columns)) > 0;
        columns.push_back({qt(title), !text, text && &title == &table.header.back()});
    }
    const std::size_t rows = table.rows.size();
    setContent(std::move(columns), rows,
               [cells = std::move(table.rows)](int row, int column) { return GridCell{qt(cells[row][column])}; });
}

void Grid::clearContent(const QString& why) {
    setEmptyText(why);
    setContent({}, 0, {});
}

void Grid::setEmptyText(const QString& text) {
    m_emptyText = text;
    viewport()->update();
}

std::pair<int, int> Grid::rowsOnScreen() const {
    const int first = std::clamp(verticalScrollBar()->value(), 0, m_model->rows);
    return {first, std::min(m_model->rows, first + viewport()->height() / verticalHeader()->defaultSectionSize() + 2)};
}

void Grid::fitColumns() {
    constexpr int kPadding = 20, kWidest = 460, kMostColumns = 80, kSmallTable = 200;
    const auto [first, end] =
        m_model->rows <= kSmallTable && m_model->columns.size() <= 8 ? std::pair(0, m_model->rows) : rowsOnScreen();
    for (int column = 0; column < std::ssize(m_model->columns); ++column) {
        if (m_model->columns[column].stretches)
            continue;
        int width = fontMetrics().horizontalAdvance(m_model->columns[column].title);
        for (int row = first; row < end && column < kMostColumns; ++row)
            width = std::max(width, fontMetrics().horizontalAdvance(m_model->cells(row, column).text));
        setColumnWidth(column, std::max(columnWidth(column), std::min(width + kPadding, kWidest)));
    }
}

void Grid::showRow(int row) {
    {
        const QScopedValueRollback quiet(m_quiet, true);
        if (row < 0 || row >= m_model->rows) {
            selectionModel()->clear();
            return;
        }
        if (currentIndex().row() == row && selectionModel()->isRowSelected(row))
            return;
        const int across = horizontalScrollBar()->value();
        selectionModel()->setCurrentIndex(m_model->index(row, 0),
                                          QItemSelectionModel::ClearAndSelect | QItemSelectionModel::Rows);
        const auto [first, end] = rowsOnScreen();
        scrollTo(currentIndex(), row < first || row >= end - 2 ? PositionAtCenter : EnsureVisible);
        horizontalScrollBar()->setValue(across);
    }
    if (scrolled)
        scrolled();
}

void Grid::paintEvent(QPaintEvent* event) {
    QTableView::paintEvent(event);
    if (m_model->rows == 0) {
        QPainter painter(viewport());
        drawEmptyState(painter, viewport()->rect(), m_emptyText, m_document.theme());
    }
}

void Grid::resizeEvent(QResizeEvent* event) {
    QTableView::resizeEvent(event);
    if (scrolled && !m_quiet)
        scrolled();
}

void Grid::keyPressEvent(QKeyEvent* event) {
    if (event->matches(QKeySequence::Copy) && selectionModel()->hasSelection()) {
        constexpr int kMostCopied = 10'000;
        const QItemSelectionRange range = selectionModel()->selection().front();
        const auto pasteable = [](const QString& cell) {
            return QString::fromStdString(withoutFormula(cell.simplified().toStdString()));
        };
        QString text;
        for (int row = range.top() - 1; row <= std::min(range.bottom(), range.top() + kMostCopied); ++row)
            for (int column = 0; column < std::ssize(m_model->columns); ++column)
                text +=
                    pasteable(row < range.top() ? m_model->columns[column].title : m_model->cells(row, column).text) +
                    (column + 1 < std::ssize(m_model->columns) ? '\t' : '\n');
        QApplication::clipboard()->setText(text);
    } else if ((event->key() == Qt::Key_Return || event->key() == Qt::Key_Enter) && opened &&
               currentIndex().isValid()) {
        opened(currentIndex().row());
    } else {
        const int before = currentIndex().row();
        QTableView::keyPressEvent(event);
        if (picked && currentIndex().row() != before && currentIndex().isValid() &&
            !(event->modifiers() & Qt::ShiftModifier))
            picked(currentIndex().row());
    }
}

std::vector<GridColumn> withFieldColumns(std::vector<GridColumn> columns, const std::vector<std::string>& names) {
    for (const std::string& name : names)
        columns.push_back({qt(name)});
    return columns;
}

} // namespace shardscope
