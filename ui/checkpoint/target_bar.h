#pragma once

#include "ui/document/document.h"
#include "workspace/checkpoint_report.h"

#include <QWidget>

class QComboBox;
class QLabel;
class QLineEdit;
class QSpinBox;

namespace shardscope {

/// Edits a checkpoint's target: its mesh, one tensor's placements, and what that tensor's columns are. Each edit is a
/// step of the undo stack.
class TargetBar : public QWidget {
public:
    explicit TargetBar(Document& document);

    /// Shows what the document's target says of this tensor.
    void showTensor(const std::string& name);

private:
    using Edit = std::function<Result<checkpoint::Target>(const CheckpointReport&)>;

    void apply(const QString& text, Edit edit, std::optional<std::size_t> entry = {});
    void editMesh();
    void editPlacements();
    void editColumns(bool kindChanged);

    Document& m_document;
    std::string m_tensor;
    QComboBox* m_entries;
    QLineEdit* m_mesh;
    QLineEdit* m_placements;
    QComboBox* m_columns;
    QLabel* m_firstLabel;
    QLabel* m_secondLabel;
    /// Query heads and key/value heads, or an FFN's parts and the ranks that fused them.
    QSpinBox* m_first;
    QSpinBox* m_second;
};

} // namespace shardscope
