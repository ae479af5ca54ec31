#include "ui/reshard/mesh_editor.h"

#include "base/text.h"
#include "base/units.h"
#include "sharding/mesh_algebra.h"
#include "ui/scene/scene.h"
#include "ui/widgets/controls.h"

#include <QCheckBox>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPainter>
#include <QPushButton>

#include <algorithm>

namespace shardscope {

MeshEditor::MeshEditor(const ProcessMesh& mesh, const QString& title, bool offerBothSides, QWidget* parent)
    : QFrame(parent, Qt::Popup), m_ranks(new QLineEdit(qt(compactText(mesh)))),
      m_axes(new QLineEdit(qt(join(mesh.axisNames(), ", ")))), m_bothSides(new QCheckBox("Source and target")),
      m_note(plainLabel({}, Tone::Dim)) {
    setAttribute(Qt::WA_DeleteOnClose);

    setFixedWidth(340);
    m_ranks->setAccessibleName("Ranks");
    m_axes->setAccessibleName("Axes");
    m_note->setWordWrap(true);
    m_note->setAlignment(Qt::AlignTop);
    m_note->setFixedHeight(3 * fontMetrics().lineSpacing() + 4);
    auto* button = new QPushButton("Apply");

    auto* form = new QFormLayout(this);
    form->setContentsMargins(14, 12, 14, 12);
    form->addRow(plainLabel(title, Tone::Heading));
    form->addRow("Ranks", m_ranks);
    form->addRow("Axes", m_axes);
    form->addRow(m_note);
    auto* last = new QHBoxLayout;
    last->addWidget(m_bothSides);
    last->addStretch();
    last->addWidget(button);
    form->addRow(last);
    m_bothSides->setChecked(offerBothSides);
    m_bothSides->setVisible(offerBothSides);

    for (QLineEdit* field : {m_ranks, m_axes}) {
        connect(field, &QLineEdit::textChanged, this, &MeshEditor::describe);
        connect(field, &QLineEdit::returnPressed, this, &MeshEditor::apply);
    }
    connect(button, &QPushButton::clicked, this, &MeshEditor::apply);
    describe();
    m_ranks->selectAll();
    m_ranks->setFocus();
}

void MeshEditor::paintEvent(QPaintEvent*) {
    QPainter painter(this);
    painter.setPen(palette().placeholderText().color());
    painter.drawRect(rect().adjusted(0, 0, -1, -1));
}

/// Names that are missing are made up and spare ones are dropped, so that the shape can be changed by itself.
Result<ProcessMesh> MeshEditor::typedMesh() const {
    const ProcessMesh mesh = SS_TRY(parseMesh(m_ranks->text().toStdString()));
    std::vector<std::string> names;
    for (const QString& name : m_axes->text().split(','))
        if (!name.trimmed().isEmpty() && std::ssize(names) < mesh.axisCount())
            names.push_back(name.trimmed().toStdString());
    for (std::size_t number = names.size(); std::ssize(names) < mesh.axisCount(); ++number)
        if (std::string name = fmt::format("d{}", number); std::ranges::count(names, name) == 0)
            names.push_back(std::move(name));
    return ProcessMesh::make(mesh.shape(), mesh.ranks(), std::move(names));
}

void MeshEditor::describe() {
    const Result<ProcessMesh> mesh = typedMesh();
    m_note->setText(
        qt(mesh ? fmt::format(
                      "{} in shape {}. Write lists such as [[0,1],[2,3]], a range such as 0-7, or a shape such as 2x4.",
                      formatCount(std::ssize(mesh->ranks()), "rank"), formatShape(mesh->shape()))
                : asSentence(mesh.error().message)));
    findChild<QPushButton*>()->setEnabled(mesh.has_value());
}

void MeshEditor::apply() {
    if (const Result<ProcessMesh> mesh = typedMesh()) {
        close();
        Q_EMIT applied(*mesh, m_bothSides->isChecked());
    }
}

} // namespace shardscope
