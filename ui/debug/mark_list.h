#pragma once

#include "base/result.h"

#include <QWidget>

#include <functional>

class QLabel;
class QLineEdit;
class QTreeWidget;

namespace shardscope {

/// Lines of text with a figure beside each, under a field that adds one. F2 edits a line and Delete removes it.
class MarkList : public QWidget {
    Q_OBJECT

public:
    struct Row {
        QString text;
        QString figure;
        QString tooltip;
        /// Absent for a row with no check box.
        std::optional<bool> checked;
        /// Invalid for the usual colour.
        QColor color;
    };

    /// `noun` is "breakpoint". `check` says why a text cannot be taken.
    MarkList(const QString& noun, const QString& example, const QString& figure,
             std::function<Result<void>(const std::string&)> check, QWidget* parent = nullptr);

    void setRows(const std::vector<Row>& rows);
    /// Puts text in the field, to be completed.
    void propose(const QString& text);
    /// What to say while there are no rows.
    void setHint(const QString& hint);
    QLineEdit& field() const { return *m_field; }

signals:
    /// `row` is -1 for a new one.
    void entered(int row, const QString& text);
    void toggled(int row, bool checked);
    void removed(int row);
    void activated(int row);

private:
    void enter();

    std::function<Result<void>(const std::string&)> m_check;
    QLineEdit* m_field;
    QLabel* m_problem;
    QLabel* m_hint;
    QTreeWidget* m_list;
    int m_edited = -1;
};

} // namespace shardscope
