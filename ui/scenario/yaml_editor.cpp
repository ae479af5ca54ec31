#include "ui/scenario/yaml_editor.h"

#include "ui/scene/paint.h"

#include <QPainter>
#include <QRegularExpression>
#include <QSyntaxHighlighter>

namespace shardscope {
namespace {

constexpr int kGutterWidth = 48;

} // namespace

class YamlEditor::Highlighter : public QSyntaxHighlighter {
public:
    explicit Highlighter(YamlEditor& editor) : QSyntaxHighlighter(editor.document()), m_editor(editor) {}

protected:
    void highlightBlock(const QString& text) override {
        static const QRegularExpression number(R"((?<![\w.@-])(-?\d[\d.e]*|true|false|null)(?![\w@-]))");
        static const QRegularExpression key(R"((?:^\s*(?:- )?|[{,]\s*)\K[\w.@%-]+(?=:(\s|$)))");
        static const QRegularExpression comment(R"((^|\s)#.*)");
        const Theme& theme = *m_editor.m_theme;
        const std::pair<const QRegularExpression*, QColor> rules[] = {
            {&number, theme.warning}, {&key, theme.accent}, {&comment, theme.dimText}};
        for (const auto& [pattern, color] : rules)
            for (const QRegularExpressionMatch& match : pattern->globalMatch(text))
                setFormat(static_cast<int>(match.capturedStart()), static_cast<int>(match.capturedLength()), color);
    }

private:
    const YamlEditor& m_editor;
};

YamlEditor::YamlEditor(QWidget* parent)
    : QPlainTextEdit(parent), m_gutter(new QWidget(this)), m_highlighter(new Highlighter(*this)) {
    QFont font = Theme::monoFont(12);
    font.setStyleStrategy(QFont::PreferNoShaping); // a ligature would make one arrow of YAML's ">-"
    setFont(font);
    setAcceptDrops(false); // a dropped file is for the window to open
    setViewportMargins(kGutterWidth, 0, 0, 0);
    document()->setDocumentMargin(8);
    m_gutter->installEventFilter(this);
    connect(this, &QPlainTextEdit::updateRequest, m_gutter, qOverload<>(&QWidget::update));
}

void YamlEditor::setTheme(const Theme& theme) {
    m_theme = &theme;
    const QSignalBlocker blocker(this); // new colours are no change of text
    m_highlighter->rehighlight();
    markError(m_errorLine);
}

void YamlEditor::markError(int line, int column) {
    const QTextBlock block = document()->findBlockByNumber(line - 1);
    m_errorLine = line > 0 && block.isValid() ? line : 0;
    m_gutter->update();
    if (m_errorLine == 0) {
        setExtraSelections({});
        return;
    }
    QTextEdit::ExtraSelection mark{QTextCursor(block), {}};
    mark.format.setBackground(m_theme->tint(m_theme->failure, 0.14));
    mark.format.setProperty(QTextFormat::FullWidthSelection, true);
    setExtraSelections({mark});
    QTextCursor caret(block);
    caret.movePosition(QTextCursor::Right, QTextCursor::MoveAnchor, std::clamp(column - 1, 0, block.length() - 1));
    setTextCursor(caret);
}

void YamlEditor::paintNumbers() {
    QPainter painter(m_gutter);
    painter.fillRect(m_gutter->rect(), m_theme->canvas);
    for (QTextBlock block = firstVisibleBlock(); block.isValid(); block = block.next()) {
        const qreal top = blockBoundingGeometry(block).translated(contentOffset()).top();
        if (top > height())
            break;
        const int line = block.blockNumber() + 1;
        drawLabel(painter, {0, top, kGutterWidth - 6, static_cast<qreal>(fontMetrics().height())},
                  QString::number(line), Theme::monoFont(11), line == m_errorLine ? m_theme->failure : m_theme->waiting,
                  Qt::AlignRight);
    }
}

bool YamlEditor::eventFilter(QObject* watched, QEvent* event) {
    if (watched != m_gutter || event->type() != QEvent::Paint)
        return QPlainTextEdit::eventFilter(watched, event);
    paintNumbers();
    return true;
}

void YamlEditor::resizeEvent(QResizeEvent* event) {
    QPlainTextEdit::resizeEvent(event);
    m_gutter->setGeometry(0, 0, kGutterWidth, height());
}

void YamlEditor::keyPressEvent(QKeyEvent* event) {
    // YAML has no tabs, and its indentation carries on from line to line.
    if (event->key() == Qt::Key_Tab && !event->modifiers()) {
        insertPlainText("  ");
    } else if (event->key() == Qt::Key_Return && !event->modifiers()) {
        const QString line = textCursor().block().text().left(textCursor().positionInBlock());
        insertPlainText('\n' + line.left(line.indexOf(QRegularExpression("[^ ]"))));
        ensureCursorVisible();
    } else {
        QPlainTextEdit::keyPressEvent(event);
    }
}

} // namespace shardscope
