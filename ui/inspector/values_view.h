#pragma once

#include "ui/document/document.h"
#include "ui/scene/values_scene.h"

#include <QWidget>

class QComboBox;
class QHBoxLayout;
class QSpinBox;
class QTableView;

namespace shardscope {

class ElidedLabel;
class ValueTableModel;

/// A variable's values at the cursor: all ranks as heat maps, or one rank as a table.
class ValuesView : public QWidget {
    Q_OBJECT

public:
    explicit ValuesView(Document& document, QWidget* parent = nullptr);

    /// Shows the first of `variables` and offers the others. It hides if no rank holds any.
    void showValues(const std::vector<std::string>& variables, ProcessId focus);
    void setTabular(bool tabular);
    const RankValues& values() const { return m_values; }

private:
    class HeatMap;

    void gather();
    void refreshTable();
    void copyCells() const;

    Document& m_document;
    RankValues m_values;
    std::vector<std::string> m_variables;
    ProcessId m_focus = -1;
    bool m_tabular = false;
    QComboBox* m_variable;
    ElidedLabel* m_caption;
    HeatMap* m_heatMap;
    QWidget* m_tablePage;
    QComboBox* m_rank;
    QHBoxLayout* m_sliceRow;
    std::vector<QSpinBox*> m_slices;
    ValueTableModel* m_model;
    QTableView* m_table;
    ElidedLabel* m_statistics;
};

} // namespace shardscope
