#pragma once

#include <QString>

class QWidget;

namespace shardscope {

/// Asks where to save, and gives "" if the user cancels. A name that is typed without an extension gets that of
/// `suggested`, so the dialog asks about the file that will really be replaced. `kind` is "Scenarios" or "CSV".
QString askForFile(QWidget* parent, const QString& title, const QString& suggested, const QString& kind);

} // namespace shardscope
