#pragma once

#include "ui/document/background_task.h"
#include "ui/shell/panel_area.h"

#include <QDialog>
#include <QTimer>

class QComboBox;
class QLabel;
class QLineEdit;
class QSpinBox;

namespace shardscope {

/// File > Export: picks one of the pictures on screen, previews it, and writes it or a stepped sequence of it.
class ExportDialog : public QDialog {
    Q_OBJECT

public:
    ExportDialog(const Document& document, const PanelArea& area, QWidget* parent);

    void accept() override;
    void reject() override;
    bool busy() const { return m_task.busy(); }

signals:
    /// Says where the picture went. It is a warning if it is not quite as asked.
    void written(const QString& text, shardscope::Severity severity);

private:
    std::optional<Panel::Picture> picture() const;
    const Theme& theme() const;
    void refresh();
    void browse();
    /// The view of scenes.def that draws the chosen panel at any moment, or "".
    std::string steppedView() const;
    /// Empty for one picture.
    std::vector<Moment> frames() const;
    void finish(const Result<std::vector<Finding>>& findings, const QString& file);

    const Document& m_document;
    const PanelArea& m_area;
    QComboBox* m_view;
    QComboBox* m_part;
    QComboBox* m_theme;
    QComboBox* m_format;
    QComboBox* m_frames;
    QSpinBox* m_count;
    QLineEdit* m_file;
    QLabel* m_preview;
    QLabel* m_note;
    /// The file that the user has agreed to replace.
    QString m_replaceable;
    QPushButton* m_write = nullptr;
    QTimer m_tick;
    BackgroundTask m_task;
};

} // namespace shardscope
