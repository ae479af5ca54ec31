#pragma once

#include "ui/document/document.h"

#include <QScrollArea>

class QVBoxLayout;

namespace shardscope {

/// The ways in: the user's own files, the samples and the reshard workbench.
class WelcomePage : public QScrollArea {
    Q_OBJECT

public:
    WelcomePage(const Document& document, bool hasWorkbench, QWidget* parent = nullptr);

signals:
    void openWanted(const std::vector<std::filesystem::path>& paths);
    void fileDialogWanted();
    void folderDialogWanted();
    void workbenchWanted();

protected:
    void showEvent(QShowEvent* event) override;

private:
    QWidget* makeStartColumn(bool hasWorkbench);
    QLayout* makeSamples();
    void listRecent();

    const Document& m_document;
    QVBoxLayout* m_recent = nullptr;
};

} // namespace shardscope
