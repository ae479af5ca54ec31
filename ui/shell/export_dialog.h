#pragma once

#include "ui/shell/panel_area.h"

#include <QDialog>

class QComboBox;
class QLabel;
class QLineEdit;

namespace shardscope {

/// File > Export: picks one of the pictures on screen, previews it and writes it.
class ExportDialog : public QDialog {
    Q_OBJECT

public:
    ExportDialog(const Document& document, const PanelArea& area, QWidget* parent);

    void accept() override;

signals:
    /// The picture was written, but not quite as asked.
    void warned(const QString& text);

private:
    std::optional<Panel::Picture> picture() const;
    const Theme& theme() const;
    void refresh();
    void browse();

    const PanelArea& m_area;
    QComboBox* m_view;
    QComboBox* m_part;
    QComboBox* m_theme;
    QComboBox* m_format;
    QLineEdit* m_file;
    QLabel* m_preview;
    QLabel* m_note;
    /// The file that the user has agreed to replace.
    QString m_replaceable;
};

} // namespace shardscope
