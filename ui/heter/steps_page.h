#pragma once

#include "ui/document/document.h"

#include <QWidget>

class QLabel;
class QLineEdit;
class QListWidget;
class QTableView;

namespace shardscope {

class DecisionModel;

/// The steps of the split, and what each decided about every op and variable.
class SplitStepsPage : public QWidget {
public:
    explicit SplitStepsPage(Document& document);

    /// Lists the steps of the document's workspace.
    void reload();
    void step(int by);

private:
    void showStep();
    void pick(int row);

    Document& m_document;
    QListWidget* m_steps;
    QLabel* m_summary;
    QLineEdit* m_filter;
    QTableView* m_table;
    DecisionModel* m_model;
};

/// A table of rows, with the look of the window's others.
QTableView* makeHeterTable(const QString& name);

} // namespace shardscope
