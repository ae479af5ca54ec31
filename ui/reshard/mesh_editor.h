#pragma once

#include "sharding/mesh.h"

#include <QFrame>

class QCheckBox;
class QLabel;
class QLineEdit;

namespace shardscope {

/// A popup for a mesh's ranks, shape and axis names. It says what is wrong as one types, and deletes itself.
class MeshEditor : public QFrame {
    Q_OBJECT

public:
    /// With `offerBothSides` it asks whether the source and the target both get the mesh.
    MeshEditor(const ProcessMesh& mesh, const QString& title, bool offerBothSides, QWidget* parent);

signals:
    void applied(const shardscope::ProcessMesh& mesh, bool bothSides);

protected:
    void paintEvent(QPaintEvent* event) override;

private:
    Result<ProcessMesh> typedMesh() const;
    void describe();
    void apply();

    QLineEdit* m_ranks;
    QLineEdit* m_axes;
    QCheckBox* m_bothSides;
    QLabel* m_note;
};

} // namespace shardscope
