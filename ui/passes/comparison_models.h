#pragma once

#include "ir/compare.h"
#include "ui/scene/theme.h"
#include "workspace/selection.h"

#include <QAbstractTableModel>

namespace shardscope {

/// Two stages of one rank, and how they differ.
struct ComparedStages {
    std::string beforeName;
    std::string afterName;
    ProgramPtr before;
    ProgramPtr after;
    Comparison comparison;
};
using ComparedStagesPtr = std::shared_ptr<const ComparedStages>;

/// Both programs' ops side by side, with what changed, why, and the source line.
class OpPairModel : public QAbstractTableModel {
public:
    enum Column { Sign, Before, After, Why, Source, ColumnCount };

    /// `stages` may be null.
    void show(ComparedStagesPtr stages, bool onlyDifferences);
    void setTheme(const Theme& theme) { m_theme = &theme; }
    /// The earlier op in the `Before` column, and else the later, where the row has it.
    SelectedOp opAt(const QModelIndex& index) const;
    /// -1 if the op is in neither program, or not listed.
    int rowOf(const SelectedOp& op) const;
    /// Whether no row has anything in this column.
    bool isBlank(int column) const;

    int rowCount(const QModelIndex& parent = {}) const override {
        return parent.isValid() ? 0 : static_cast<int>(m_rows.size());
    }
    int columnCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : ColumnCount; }
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    std::string textAt(const OpPair& pair, int column, std::string_view separator) const;

    ComparedStagesPtr m_stages;
    std::vector<const OpPair*> m_rows;
    const Theme* m_theme = &Theme::light();
};

/// The tensors whose shape or placement changed.
class VariableChangeModel : public QAbstractTableModel {
public:
    void show(ComparedStagesPtr stages);
    const std::string& nameAt(int row) const { return m_stages->comparison.variables[row].name; }
    int rowOf(std::string_view name) const;

    int rowCount(const QModelIndex& parent = {}) const override;
    int columnCount(const QModelIndex& parent = {}) const override { return parent.isValid() ? 0 : 4; }
    QVariant data(const QModelIndex& index, int role) const override;
    QVariant headerData(int section, Qt::Orientation orientation, int role) const override;

private:
    ComparedStagesPtr m_stages;
};

} // namespace shardscope
