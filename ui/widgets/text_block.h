#pragma once

#include <QScrollArea>
#include <QTextBrowser>

namespace shardscope {

/// Text that can be selected and copied, as tall as it needs to be. It follows no link and loads nothing: it only
/// emits `anchorClicked`.
class TextBlock : public QTextBrowser {
    Q_OBJECT

public:
    explicit TextBlock(QWidget* parent = nullptr);

    /// Every piece of users' text in `html` must have gone through `escaped` or `styled`.
    void setContent(const QString& html);
    QVariant loadResource(int, const QUrl&) override { return {}; }

    static QString escaped(std::string_view text);
    static QString styled(std::string_view text, const QColor& color, const QString& style = {});

protected:
    void resizeEvent(QResizeEvent* event) override;
    void wheelEvent(QWheelEvent* event) override;
    bool event(QEvent* event) override;
    void fitHeight();

private:
    QString m_html;
};

/// Scrolls a column of wrapped text. Its bar keeps its room, since one that came and went would wrap the text anew.
QScrollArea* scrollingColumn(const QString& accessibleName);

} // namespace shardscope
