#include "base/text.h"
#include "base/units.h"
#include "ui/scene/colors.h"
#include "ui/scene/paint.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_button.h"
#include "ui/widgets/panel.h"
#include "ui/widgets/text_block.h"

#include <QAction>
#include <QApplication>
#include <QBoxLayout>
#include <QClipboard>
#include <QHeaderView>
#include <QKeyEvent>
#include <QPainter>
#include <QPushButton>
#include <QScrollArea>
#include <QScrollBar>
#include <QTableWidget>

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kPage = 30;

QString paragraph(const QString& html) {
    return "<div style='margin-top:5px'>" + html + "</div>";
}

/// The sentence of a finding, which is also the button that jumps to it.
class Headline : public PaintedButton {
public:
    Headline(const Finding& finding, const Theme& theme)
        : m_message(qt(finding.message)), m_severity(finding.severity), m_theme(theme) {
        setObjectName(qt(finding.code));
        setAccessibleName(qt(nameOf(finding.severity)) + ": " + m_message);
        setToolTip(plainTooltip(qt(finding.code) + ": click to go there"));
        QSizePolicy policy(QSizePolicy::Ignored, QSizePolicy::Minimum);
        policy.setHeightForWidth(true);
        setSizePolicy(policy);
    }

    int heightForWidth(int width) const override {
        return static_cast<int>(paragraphHeight(m_message, sentenceFont(), textWidthIn(width))) + 12;
    }

    void setCurrent(bool current) {
        m_current = current;
        update();
    }

protected:
    void paintEvent(QPaintEvent*) override {
        QPainter painter(this);
        if (m_current || underMouse() || hasFocus())
            drawBox(painter, rect(), m_theme.tint(m_current ? m_theme.accent : m_theme.dimText, 0.1),
                    hasFocus() ? m_theme.accent : QColor(), 6);
        themedIcon(qt(nameOf(m_severity)), colorOf(m_severity, m_theme)).paint(&painter, {6, 6, 16, 16});
        drawParagraph(painter, textBox(), m_message, sentenceFont(), m_theme.text);
    }

private:
    static qreal textWidthIn(int width) { return std::max(width - 34.0, 40.0); }
    QRectF textBox() const { return {28, 6, textWidthIn(width()), static_cast<qreal>(height())}; }
    QFont sentenceFont() const {
        return Theme::font(12, m_severity == Severity::Error ? QFont::DemiBold : QFont::Normal);
    }

    QString m_message;
    Severity m_severity;
    const Theme& m_theme;
    bool m_current = false;
};

/// A few columns wrap to fit the panel, so that they can be compared without scrolling.
QString htmlOf(const TextTable& table, const Finding& finding, const Theme& theme) {
    const auto rowOf = [](const std::vector<std::string>& cells, const QColor& color, const QColor& fill) {
        QString html = "<tr bgcolor='" + fill.name() + "'>";
        for (const std::string& cell : cells)
            html += (cell.size() <= 6 ? "<td style='white-space:nowrap'>" : "<td>") +
                    TextBlock::styled(cell, color, "font-size:11px") + "</td>";
        return html + "</tr>";
    };
    QString html = "<table width=100% cellspacing=0 cellpadding=4 style='margin-top:6px'>" +
                   rowOf(table.header, theme.dimText, theme.canvas);
    for (int row = 0; row < std::ssize(table.rows); ++row)
        html += rowOf(table.rows[row], theme.text,
                      row == table.markedRow ? theme.tint(colorOf(finding.severity, theme), 0.16) : theme.surface);
    return html + "</table>";
}

QTableWidget* tableOf(const TextTable& source, const Finding& finding, const Theme& theme) {
    constexpr int kRowHeight = 22;
    const auto rows = static_cast<int>(source.rows.size());
    auto* table = new QTableWidget(rows, static_cast<int>(source.header.size()));
    table->setAccessibleName("Evidence");
    table->setFont(Theme::font(11));
    table->setEditTriggers(QAbstractItemView::NoEditTriggers);
    table->setSelectionMode(QAbstractItemView::NoSelection);
    table->setHorizontalScrollMode(QAbstractItemView::ScrollPerPixel);
    table->setTabKeyNavigation(false);
    table->setShowGrid(false);
    table->setWordWrap(false);
    table->verticalHeader()->hide();
    table->verticalHeader()->setMinimumSectionSize(kRowHeight);
    table->verticalHeader()->setDefaultSectionSize(kRowHeight);
    table->horizontalHeader()->setDefaultAlignment(Qt::AlignLeft | Qt::AlignVCenter);
    table->horizontalHeader()->setMinimumSectionSize(20);
    table->horizontalHeader()->setStretchLastSection(true);
    for (int column = 0; column < table->columnCount(); ++column) {
        table->setHorizontalHeaderItem(column, new QTableWidgetItem(qt(source.header[column])));
        for (int row = 0; row < rows; ++row) {
            auto* item =
                new QTableWidgetItem(column < std::ssize(source.rows[row]) ? qt(source.rows[row][column]) : "");
            item->setToolTip(plainTooltip(item->text()));
            if (row == source.markedRow)
                item->setBackground(theme.tint(colorOf(finding.severity, theme), 0.16));
            table->setItem(row, column, item);
        }
    }
    table->horizontalHeader()->setSectionResizeMode(QHeaderView::ResizeToContents);
    table->setFixedHeight(std::min(rows, 9) * kRowHeight + 34);
    table->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Fixed);
    if (source.markedRow >= 0)
        table->scrollToItem(table->item(source.markedRow, 0), QAbstractItemView::PositionAtCenter);
    return table;
}

QWidget* detailsOf(const Finding& finding, const Theme& theme) {
    auto* details = new QWidget;
    auto* column = new QVBoxLayout(details);
    column->setContentsMargins(28, 0, 4, 8);
    column->setSpacing(5);
    const auto addText = [&](const QString& html) {
        if (html.isEmpty())
            return;
        auto* block = new TextBlock;
        block->setAccessibleName("Details");
        block->setContent(html);
        column->addWidget(block);
    };
    QString evidence;
    for (const std::string& line : finding.evidence)
        evidence += paragraph(TextBlock::styled(line, theme.dimText));
    if (const Location& source = finding.place.source; !source.text().empty())
        evidence += paragraph(TextBlock::styled("At " + source.shortText(), theme.dimText));
    // Before the table, which would push it out of a small panel.
    if (!finding.fix.empty())
        evidence += paragraph(TextBlock::styled("Fix ", theme.memory, "font-weight:600") +
                              TextBlock::styled(finding.fix, theme.text));
    const bool wraps = finding.table && finding.table->header.size() <= 4 && finding.table->rows.size() <= 12;
    addText(wraps ? evidence + htmlOf(*finding.table, finding, theme) : evidence);
    if (finding.table && !wraps)
        column->addWidget(tableOf(*finding.table, finding, theme));
    return details;
}

std::optional<std::size_t> moveOf(const Finding& finding) {
    for (const Detail& detail : finding.details)
        if (const auto* move = std::get_if<std::int64_t>(&detail.value); move != nullptr && detail.key == "move")
            return static_cast<std::size_t>(*move);
    return std::nullopt;
}

/// What a run without findings was checked for.
std::string checksOf(const Workspace& workspace) {
    if (!workspace.run)
        return workspace.recording ? "The recorded calls were checked for hangs and mismatches." : "Nothing ran.";
    std::string text = "Every rank finished, every call matched, and no device ran out of memory.";
    if (workspace.matchesOneDevice.value_or(false))
        return text + " The values match a one-device run.";
    return text + " The values were not compared with a one-device run.";
}

class FindingsPanel : public Panel {
public:
    explicit FindingsPanel(Document& document)
        : Panel(document), m_scroll(scrollingColumn("List of findings")),
          m_next(addNamedAction(this, "Next Finding", "forward", Qt::Key_F8)) {
        auto* whole = new QVBoxLayout(this);
        whole->setContentsMargins({});
        whole->addWidget(m_scroll);
        connect(m_next, &QAction::triggered, this, [this] {
            const Workspace* workspace = this->document().workspace();
            if (workspace != nullptr && !workspace->findings.empty())
                activate(m_last ? (*m_last + 1) % workspace->findings.size() : 0);
        });
        connect(addNamedAction(this, "Copy Findings", "copy"), &QAction::triggered, this, [this] { copy(); });
    }

protected:
    void refresh(Changes changes) override {
        if (changes.testFlag(WorkspaceChange)) {
            m_listed = kPage;
            m_last.reset();
            m_next->setEnabled(document().workspace() != nullptr && !document().workspace()->findings.empty());
        }
        if (changes & (WorkspaceChange | ThemeChange))
            rebuild();
        if (changes & (SelectionChange | ThemeChange))
            markCurrent();
    }

private:
    struct Item {
        Headline* headline = nullptr;
        /// Made when it is first opened.
        QWidget* details = nullptr;
    };

    void activate(std::size_t index) {
        const Workspace& workspace = *document().workspace();
        const Finding& finding = workspace.findings[index];
        Located target = locate(workspace, finding.place);
        target.selection.finding = index;
        target.selection.element = finding.place.element;
        target.selection.move = moveOf(finding);
        m_last = index;
        document().jumpTo(target);
    }

    void markCurrent() {
        const std::optional<std::size_t> current = document().selection().finding;
        if (current && *current >= m_listed) {
            m_listed = *current + 1;
            rebuild();
        }
        for (std::size_t i = 0; i < m_items.size(); ++i)
            m_items[i].headline->setCurrent(current == i);
        if (current && *current < m_items.size()) {
            openOnly(*current);
            m_column->activate();
            m_scroll->ensureWidgetVisible(m_items[*current].headline, 0, 8);
        }
    }

    /// A button to the panel that draws what the finding is about.
    void addWayOnward(std::size_t index, QLayout& details) {
        const Finding& finding = document().workspace()->findings[index];
        const bool isMove = moveOf(finding).has_value();
        if (!isMove && !finding.place.element)
            return;
        auto* button = new QPushButton(isMove ? "Show the Move" : "Show the Element's History");
        connect(button, &QPushButton::clicked, this, [this, index, isMove] {
            activate(index);
            Q_EMIT document().panelWanted(isMove ? "reshard" : "history");
        });
        details.addWidget(button);
        details.setAlignment(button, Qt::AlignLeft);
    }

    void openOnly(std::size_t index) {
        Item& item = m_items[index];
        if (item.details == nullptr) {
            item.details = detailsOf(document().workspace()->findings[index], document().theme());
            addWayOnward(index, *item.details->layout());
            m_column->insertWidget(m_column->indexOf(item.headline) + 1, item.details);
        }
        for (const Item& other : m_items)
            if (other.details != nullptr)
                other.details->setVisible(&other == &item);
    }

    void rebuild() {
        // The old page may hold the button whose click led here.
        if (QWidget* old = m_scroll->takeWidget()) {
            old->setParent(this);
            old->deleteLater();
        }
        m_items.clear();
        auto* page = new QWidget;
        m_column = new QVBoxLayout(page);
        m_column->setContentsMargins(6, 6, 0, 10);
        m_column->setSpacing(1);
        if (const Workspace* workspace = document().workspace()) {
            addFindings(*workspace);
            addNotes(*workspace);
        }
        m_column->addStretch();
        m_scroll->setWidget(page);
    }

    void addFindings(const Workspace& workspace) {
        for (std::size_t i = 0; i < std::min(m_listed, workspace.findings.size()); ++i) {
            auto* headline = new Headline(workspace.findings[i], document().theme());
            connect(headline, &Headline::clicked, this, [this, i] { activate(i); });
            m_column->addWidget(headline);
            m_items.push_back({headline});
        }
        if (m_items.size() == 1 || (!m_items.empty() && workspace.findings.front().severity != Severity::Info))
            openOnly(0);
        if (workspace.findings.size() <= m_listed)
            return;
        auto* more = new QPushButton(
            qt("Show more: " + formatCount(std::ssize(workspace.findings) - std::ssize(m_items)) + " left"));
        connect(more, &QPushButton::clicked, this, [this] {
            const int position = m_scroll->verticalScrollBar()->value();
            m_listed += 4 * kPage;
            rebuild();
            markCurrent();
            m_scroll->verticalScrollBar()->setValue(position);
        });
        m_column->addWidget(more, 0, Qt::AlignHCenter);
    }

    void addNotes(const Workspace& workspace) {
        const Theme& theme = document().theme();
        QString html;
        const auto addHeading = [&](std::string_view text) {
            html += QString("<div style='margin-top:%1px'>").arg(html.isEmpty() ? 0 : 12) +
                    TextBlock::styled(text, theme.text, "font-weight:600") + "</div>";
        };
        if (workspace.findings.empty()) {
            addHeading("Nothing wrong was found");
            html += paragraph(TextBlock::styled(checksOf(workspace), theme.dimText));
        }
        if (workspace.scenario && !workspace.scenario->about.empty()) {
            addHeading("About this job");
            html += paragraph(TextBlock::styled(trimmed(workspace.scenario->about), theme.dimText));
        }
        if (!workspace.assumed.empty())
            addHeading("Assumed");
        for (const Assumed& assumed : workspace.assumed)
            html += paragraph(
                TextBlock::styled(assumed.text + (assumed.key.empty()             ? ""
                                                  : assumed.key.starts_with("--") ? " Option: "
                                                                                  : " Scenario key: "),
                                  theme.dimText) +
                TextBlock::styled(assumed.key, theme.text, "font-family:\"JetBrains Mono\",monospace;font-size:11px"));
        auto* notes = new TextBlock;
        notes->setAccessibleName("Notes");
        notes->setContent(html);
        auto* indented = new QVBoxLayout;
        indented->setContentsMargins(6, workspace.findings.empty() ? 4 : 8, 4, 0);
        indented->addWidget(notes);
        m_column->addLayout(indented);
    }

    void copy() const {
        if (document().workspace() == nullptr)
            return;
        std::string text;
        for (const Finding& finding : document().workspace()->findings) {
            text += fmt::format("{} [{}] {}\n", nameOf(finding.severity), finding.code, finding.message);
            for (const std::string& line : finding.evidence)
                text += "  " + line + "\n";
            text += finding.table ? formatTable(*finding.table, "  ") : "";
            text += finding.fix.empty() ? "" : "  fix: " + finding.fix + "\n";
        }
        QApplication::clipboard()->setText(qt(text));
    }

    QScrollArea* m_scroll;
    QAction* m_next;
    QVBoxLayout* m_column = nullptr;
    std::vector<Item> m_items;
    std::size_t m_listed = kPage;
    /// The finding that was activated last.
    std::optional<std::size_t> m_last;
};

} // namespace

Panel* makeFindingsPanel(Document& document) {
    return new FindingsPanel(document);
}

} // namespace shardscope
