#pragma once

#include "ui/scene/theme.h"

#include <QPlainTextEdit>

namespace shardscope {

/// A text editor with line numbers, YAML colours, and one line that can be marked as wrong.
class YamlEditor : public QPlainTextEdit {
    Q_OBJECT

public:
    explicit YamlEditor(QWidget* parent = nullptr);

    void setTheme(const Theme& theme);
    /// Marks a line and puts the caret there, counting from 1. Line 0 clears the mark.
    void markError(int line, int column = 0);
    int errorLine() const { return m_errorLine; }

protected:
    bool eventFilter(QObject* watched, QEvent* event) override;
    void resizeEvent(QResizeEvent* event) override;
    void keyPressEvent(QKeyEvent* event) override;

private:
    class Highlighter;

    void paintNumbers();

    const Theme* m_theme = &Theme::light();
    QWidget* m_gutter;
    Highlighter* m_highlighter;
    int m_errorLine = 0;
};

} // namespace shardscope
