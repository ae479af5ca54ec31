#include "ui/inspector/facts_block.h"

#include <QResizeEvent>
#include <QTextBlock>

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr qreal kLabelShare = 0.3;
constexpr qreal kRowGap = 4;
constexpr qreal kGroupGap = 12;

QTextCharFormat formatInColor(const QColor& color) {
    QTextCharFormat format;
    format.setForeground(color);
    return format;
}

/// Text that neither starts a paragraph nor moves to a tab stop.
QString withinParagraph(std::string_view text) {
    return qt(text).remove('\r').replace('\t', ' ').replace('\n', QChar::LineSeparator);
}

/// A label that is too long for its column moves its own text to a later stop.
QTextBlockFormat factRowFormat(qreal column) {
    QTextBlockFormat row;
    row.setTopMargin(kRowGap);
    row.setLeftMargin(column);
    row.setTextIndent(-column);
    QList<QTextOption::Tab> stops;
    for (const qreal share : {1.0, 1.5, 2.0, 2.5})
        stops << QTextOption::Tab(std::round(share * column), QTextOption::LeftTab);
    row.setTabPositions(stops);
    return row;
}

bool readAlike(const FactGroup& a, const FactGroup& b) {
    return a.title == b.title && std::ranges::equal(a.facts, b.facts, [](const Fact& x, const Fact& y) {
               return x.label == y.label && x.text == y.text && x.note == y.note && !x.link == !y.link;
           });
}

} // namespace

FactsBlock::FactsBlock() {
    setAccessibleName("Facts");
    connect(this, &TextBlock::anchorClicked, this, [this](const QUrl& url) {
        // A copy, since the jump replaces the links.
        if (const std::size_t link = url.path().toUInt(); link < m_links.size())
            followed(Located(m_links[link]));
    });
}

void FactsBlock::setFacts(std::vector<FactGroup> groups, const Theme& theme) {
    const bool same = m_theme == &theme && std::ranges::equal(groups, m_groups, readAlike);
    m_groups = std::move(groups);
    m_theme = &theme;
    m_links.clear();
    for (const FactGroup& group : m_groups)
        for (const Fact& fact : group.facts)
            if (fact.link)
                m_links.push_back(*fact.link);
    // Writing it again would also end the user's selection.
    if (!same)
        write();
}

void FactsBlock::resizeEvent(QResizeEvent* event) {
    TextBlock::resizeEvent(event);
    if (event->size().width() != event->oldSize().width())
        write();
}

void FactsBlock::write() {
    const QTextCharFormat plain = formatInColor(m_theme->text);
    const QTextCharFormat label = formatInColor(m_theme->dimText);
    QTextCharFormat title = plain;
    title.setFontWeight(QFont::DemiBold);
    QTextCharFormat note = label;
    note.setProperty(QTextFormat::FontPixelSize, 11);
    QTextCharFormat link = formatInColor(m_theme->accent);
    link.setAnchor(true);
    QTextBlockFormat heading;
    heading.setTopMargin(kGroupGap);
    const QTextBlockFormat row = factRowFormat(std::round(kLabelShare * viewport()->width()));

    int links = 0;
    document()->clear();
    QTextCursor cursor(document());
    cursor.beginEditBlock();
    for (const FactGroup& group : m_groups) {
        if (!cursor.atStart())
            cursor.insertBlock(heading, title);
        cursor.insertText(withinParagraph(group.title), title);
        for (const Fact& fact : group.facts) {
            cursor.insertBlock(row, label);
            cursor.insertText(withinParagraph(fact.label) + " \t", label);
            if (fact.link)
                link.setAnchorHref("link:" + QString::number(links++));
            cursor.insertText(withinParagraph(fact.text), fact.link ? link : plain);
            if (!fact.note.empty())
                cursor.insertText((fact.text.empty() ? "" : "  ") + withinParagraph(fact.note), note);
        }
    }
    // Painting then uses the glyphs that the layout shaped.
    for (QTextBlock block = document()->begin(); block.isValid(); block = block.next())
        block.layout()->setCacheEnabled(true);
    cursor.endEditBlock();
    fitHeight();
}

} // namespace shardscope
