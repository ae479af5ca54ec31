#pragma once

#include "ui/document/document.h"

#include <QTableView>

namespace shardscope {

struct GridCell {
    enum class Look : std::uint8_t { Plain, Dim, Changed };

    QString text;
    Look look = Look::Plain;
    /// The text itself if it is empty.
    QString tooltip = {};
};

struct GridColumn {
    QString title;
    bool numeric = true;
    /// Takes the width that is left.
    bool stretches = false;
};

/// A read-only table whose cells are made when they are shown, so that it can have millions of rows. Ctrl+C copies
/// the selected rows.
class Grid : public QTableView {
public:
    using Cells = std::function<GridCell(int row, int column)>;

    Grid(Document& document, const QString& name);

    /// Keeps the scroll position. Columns only grow while their titles stay the same, so that stepping is steady.
    void setContent(std::vector<GridColumn> columns, std::size_t rows, Cells cells);
    void setContent(TextTable table, const std::vector<int>& textColumns);
    void clearContent(const QString& why);
    void setEmptyText(const QString& text);
    /// Widens columns to what is on screen.
    void fitColumns();
    /// Makes a row current without calling `picked`; -1 for none.
    void showRow(int row);
    /// The first row on screen, and the one after the last.
    std::pair<int, int> rowsOnScreen() const;

    /// The user moved to a row; or double-clicked it or pressed Enter.
    std::function<void(int)> picked;
    std::function<void(int)> opened;
    std::function<void()> scrolled;

protected:
    void paintEvent(QPaintEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;

private:
    class Model;

    Document& m_document;
    Model* m_model;
    QString m_emptyText;
    bool m_quiet = false;
};

/// A column for each float of these fields, after `columns`.
std::vector<GridColumn> withFieldColumns(std::vector<GridColumn> columns, const std::vector<std::string>& names);

} // namespace shardscope
