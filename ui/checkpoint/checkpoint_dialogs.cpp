#include "ui/checkpoint/checkpoint_dialogs.h"

#include "base/text.h"
#include "ui/scene/scene.h"
#include "ui/widgets/form_dialog.h"

#include <QAction>
#include <QCheckBox>
#include <QComboBox>
#include <QDir>
#include <QFileDialog>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QSpinBox>
#include <QToolButton>

namespace shardscope {
namespace {

using checkpoint::Format;
using checkpoint::Release;

struct WriteChoice {
    const char* title;
    Format format;
    Release release = Release::Paddle33;
    bool safetensors = false;
    const char* extension = "";
};

constexpr WriteChoice kWriteChoices[] = {
    {"dist.save_state_dict, Paddle 3.3", Format::Distcp},
    {"dist.save_state_dict, Paddle 3.3 with safetensors", Format::Distcp, Release::Paddle33, true},
    {"dist.save_state_dict, Paddle 3.0", Format::Distcp, Release::Paddle30},
    {"Engine, Paddle 3", Format::Engine, Release::Paddle30},
    {"Engine, Paddle 2.6", Format::Engine, Release::Paddle26},
    {"save_distributed_checkpoint, Paddle 3", Format::ModelState, Release::Paddle30},
    {"save_distributed_checkpoint, Paddle 2.6", Format::ModelState, Release::Paddle26},
    {"Merged: one .pdparams file", Format::Pickle, Release::Paddle33, false, ".pdparams"},
    {"Merged: one .safetensors file", Format::Safetensors, Release::Paddle33, false, ".safetensors"},
    {"Merged: one .pdiparams file", Format::TensorStream, Release::Paddle33, false, ".pdiparams"},
};

} // namespace

void askHowToWrite(QWidget* parent, const CheckpointReport& report,
                   std::function<void(checkpoint::WriteOptions)> accepted) {
    const CheckpointEntry& entry = report.entries[report.shown];
    const bool inPieces = !report.conversion.layouts.empty() || savedLayouts(report.saved());
    const checkpoint::WriteOptions usual = entry.save.value_or(optionsLike(report.saved()));
    auto* dialog = new FormDialog(parent, "Write the Checkpoint");
    auto* formats = dialog->add<QComboBox>("Format");
    for (int i = 0; i < std::ssize(kWriteChoices); ++i) {
        const WriteChoice& choice = kWriteChoices[i];
        if (isSharded(choice.format) && !inPieces)
            continue;
        formats->addItem(choice.title, i);
        const bool sameRelease = choice.format == Format::Distcp
                                     ? choice.release == usual.release
                                     : (choice.release == Release::Paddle26) == (usual.release == Release::Paddle26);
        if (choice.format == usual.format && sameRelease && choice.safetensors == usual.safetensors)
            formats->setCurrentIndex(formats->count() - 1);
    }
    const auto chosen = [formats] { return kWriteChoices[formats->currentData().toInt()]; };

    auto* place = new QLineEdit;
    place->setAccessibleName("Write to");
    const QString input = QDir::cleanPath(QFileInfo(qt(report.saved().path.string())).absoluteFilePath());
    const QFileInfo source(input);
    const QDir home = QFileInfo(source.path()).isWritable() ? source.dir() : QDir::home();
    const QString stem = home.filePath(source.isFile() ? source.completeBaseName() : source.fileName()) +
                         (entry.save ? "" : "-converted");
    const auto suggest = [=] {
        if (!place->isModified())
            place->setText(stem + chosen().extension);
    };
    suggest();
    QObject::connect(formats, &QComboBox::currentIndexChanged, dialog, suggest);
    QAction* browse = addNamedAction(dialog, "Choose Where to Write", "open");
    QObject::connect(browse, &QAction::triggered, dialog, [=] {
        const QString path = QFileDialog::getSaveFileName(dialog, "Write To", place->text(), {}, nullptr,
                                                          QFileDialog::DontConfirmOverwrite);
        if (!path.isEmpty()) {
            place->setText(path);
            place->setModified(true);
        }
    });
    auto* row = new QHBoxLayout;
    row->addWidget(place);
    row->addWidget(buttonFor(browse));
    dialog->form->addRow(plainLabel("Write to", Tone::Dim), row);

    auto* verify = new QCheckBox("Read it back and compare every value");
    verify->setChecked(true);
    auto* replace = new QCheckBox("Replace an earlier checkpoint there");
    dialog->form->addRow(QString(), verify);
    dialog->form->addRow(QString(), replace);
    QObject::connect(dialog, &QDialog::accepted, parent, [=, accepted = std::move(accepted)] {
        accepted({.out = place->text().toStdString(),
                  .format = chosen().format,
                  .release = chosen().release,
                  .safetensors = chosen().safetensors,
                  .replace = replace->isChecked(),
                  .verify = verify->isChecked()});
    });
    QPushButton* go =
        dialog->finish("Write", inPieces ? "The input is never changed, and the output appears whole or not at all."
                                         : "To write it in pieces, give a target first.");
    QObject::connect(place, &QLineEdit::textChanged, go,
                     [go](const QString& text) { go->setEnabled(!text.isEmpty()); });
}

void askForFusion(QWidget* parent, checkpoint::FusionRequest request,
                  std::function<void(checkpoint::FusionRequest)> accepted) {
    const bool fuses = request.fuses;
    auto* dialog = new FormDialog(parent, fuses ? "Fuse Weights" : "Split a Fused Weight");
    auto* from = dialog->add<QLineEdit>(fuses ? "Parts" : "Fused weight");
    auto* to = dialog->add<QLineEdit>(fuses ? "New name" : "Parts");
    from->setText(qt(join(request.from, ", ")));
    to->setText(qt(join(request.to, ", ")));
    (fuses ? from : to)->setPlaceholderText("q, k, v");
    const auto count = [&](const QString& name, const QString& none, std::optional<std::int64_t> value) {
        auto* box = dialog->add<QSpinBox>(name);
        box->setRange(0, 1 << 20);
        box->setSpecialValueText(none);
        box->setValue(static_cast<int>(value.value_or(0)));
        return [box] { return box->value() > 0 ? std::optional<std::int64_t>(box->value()) : std::nullopt; };
    };
    const auto heads = count("Query heads", "None: it is an FFN's", request.heads);
    const auto kvHeads = count("Key/value heads", "As many", request.kvHeads);
    const auto ranks = count("Fused on ranks", "One device", request.ranks);
    QObject::connect(dialog, &QDialog::accepted, parent, [=, accepted = std::move(accepted)] {
        accepted({fuses, checkpoint::namesIn(from->text().toStdString()), checkpoint::namesIn(to->text().toStdString()),
                  heads(), kvHeads(), ranks()});
    });
    QPushButton* go = dialog->finish(fuses ? "Fuse" : "Split", "No file changes until you write the checkpoint.");
    const auto enable = [=] { go->setEnabled(!from->text().trimmed().isEmpty() && !to->text().trimmed().isEmpty()); };
    for (QLineEdit* field : {from, to})
        QObject::connect(field, &QLineEdit::textChanged, go, enable);
    enable();
    (from->text().isEmpty() ? from : to)->setFocus();
}

} // namespace shardscope
