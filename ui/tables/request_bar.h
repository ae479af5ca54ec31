#pragma once

#include "ui/document/background_task.h"
#include "ui/document/document.h"

#include <QWidget>

class QComboBox;
class QSpinBox;

namespace shardscope {

struct TablesRequest;

/// The options of tables without a run. Each change counts the ids again, as a step of the undo stack.
class RequestBar : public QWidget {
public:
    explicit RequestBar(Document& document);

    void refresh();
    void chooseData(bool folder);
    /// Asks for the options that the bar has no room for.
    void chooseOptions();
    void chooseMergedFile();

private:
    QSpinBox* addNumber(const QString& name, int most, const std::function<void(TablesRequest&, int)>& set);
    void addControl(const QString& name, QWidget* control);
    void change(const QString& what, const std::function<void(TablesRequest&)>& edit);

    Document& m_document;
    QSpinBox* m_servers;
    QSpinBox* m_trainers;
    QSpinBox* m_batch;
    QSpinBox* m_width;
    QComboBox* m_mode;
    QSpinBox* m_geoSteps;
    BackgroundTask m_merging;
};

} // namespace shardscope
