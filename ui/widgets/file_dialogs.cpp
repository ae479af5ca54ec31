#include "ui/widgets/file_dialogs.h"

#include <QFileDialog>

namespace shardscope {

QString askForFile(QWidget* parent, const QString& title, const QString& suggested, const QString& kind) {
    const QString suffix = QFileInfo(suggested).suffix();
    const QString patterns = suffix == "yaml" || suffix == "yml" ? "*.yaml *.yml" : "*." + suffix;
    QFileDialog dialog(parent, title, suggested, suffix.isEmpty() ? QString() : QString("%1 (%2)").arg(kind, patterns));
    dialog.setAcceptMode(QFileDialog::AcceptSave);
    dialog.setDefaultSuffix(suffix);
    return dialog.exec() == QDialog::Accepted ? dialog.selectedFiles().value(0) : QString();
}

} // namespace shardscope
