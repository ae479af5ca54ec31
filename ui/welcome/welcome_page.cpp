#include "ui/welcome/welcome_page.h"

#include "ui/scene/paint.h"
#include "ui/welcome/library.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/painted_button.h"

#include <QBoxLayout>
#include <QDir>
#include <QKeyEvent>
#include <QLabel>
#include <QPainter>
#include <QPushButton>
#include <QTextLayout>

namespace shardscope {
namespace {

/// Wraps `text` into at most `lines` lines and elides the last. Gives the height used.
qreal drawLines(QPainter& painter, const QRectF& box, const QString& text, const QFont& font, const QColor& color,
                int lines) {
    const qreal pitch = std::round(font.pixelSize() * 1.45);
    QTextLayout layout(text, font);
    layout.beginLayout();
    int count = 0;
    for (QTextLine line; count < lines && (line = layout.createLine()).isValid(); ++count) {
        line.setLineWidth(box.width());
        const QString part = text.mid(line.textStart(), count + 1 == lines ? -1 : line.textLength()).trimmed();
        drawLabel(painter, {box.left(), box.top() + count * pitch, box.width() + 1, pitch}, part, font, color);
    }
    layout.endLayout();
    return count * pitch;
}

/// An emblem, not a result: two pipeline stages of four ranks, going forwards and then backwards.
void drawEmblem(QPainter& painter, const QRectF& box, const Theme& theme) {
    constexpr int kLanes = 8;
    constexpr std::string_view kStages[] = {"ffcffc....bbbcbbbco", "...ffcffcbbbcbbbc.o"};
    const qreal pitch = box.height() / kLanes;
    for (int lane = 0; lane < kLanes; ++lane) {
        const std::string_view stage = kStages[lane * 2 / kLanes];
        const qreal unit = box.width() / static_cast<qreal>(stage.size());
        for (std::size_t from = 0, to = 0; from < stage.size(); from = to) {
            to = std::min(stage.find_first_not_of(stage[from], from), stage.size());
            const char kind = stage[from];
            const QColor color = kind == 'f'   ? theme.compute
                                 : kind == 'b' ? theme.backward
                                 : kind == 'c' ? theme.communication
                                 : kind == 'o' ? theme.optimize
                                               : theme.tint(theme.accent, 0.14);
            drawBox(painter,
                    {box.left() + static_cast<qreal>(from) * unit, box.top() + lane * pitch,
                     static_cast<qreal>(to - from) * unit - 2, pitch - 3},
                    color, {}, 2.5);
        }
    }
    drawBox(painter, {box.left() + box.width() * 0.62, box.top() - 6, 2, box.height() + 9}, theme.cursor, {}, 1);
}

class Card : public PaintedButton {
public:
    enum class Kind : std::uint8_t { Featured, Sample, Row };

    Card(const Document& document, Kind kind, const QString& title, QString about, QString icon = {})
        : m_document(document), m_kind(kind), m_title(title), m_about(std::move(about)), m_icon(std::move(icon)) {
        setAccessibleName(title);
        setAccessibleDescription(m_about);
        setToolTip(plainTooltip(m_about));
        setFixedHeight(kind == Kind::Featured ? 126 : kind == Kind::Sample ? 26 : 44);
        setMinimumWidth(180);
        setSizePolicy(QSizePolicy::Expanding, QSizePolicy::Fixed);
    }

protected:
    void paintEvent(QPaintEvent*) override {
        const Theme& theme = m_document.theme();
        const bool lit = underMouse() || hasFocus();
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        if (m_kind == Kind::Row) {
            if (lit)
                drawBox(painter, rect(), theme.tint(theme.dimText, 0.09), hasFocus() ? theme.accent : QColor(), 6);
            themedIcon(m_icon).paint(&painter, {10, 14, 16, 16});
            const qreal room = width() - 44;
            drawLabel(painter, {36, 5, room, 18}, m_title, Theme::font(12, QFont::Medium), theme.text);
            drawLabel(painter, {36, 22, room, 16}, m_about, Theme::font(11), theme.dimText, Qt::AlignLeft,
                      Qt::ElideMiddle);
            return;
        }
        if (m_kind == Kind::Sample) {
            if (lit)
                drawBox(painter, rect(), theme.tint(theme.accent, 0.12), hasFocus() ? theme.accent : QColor(), 6);
            drawLabel(painter, QRectF(rect()).adjusted(8, 0, -22, 0), m_title, Theme::font(12), theme.accent);
            themedIcon("chevron-right").paint(&painter, {width() - 20, 6, 14, 14});
            return;
        }
        drawBox(painter, rect(), theme.tint(theme.accent, 0.06), lit ? theme.accent : theme.tint(theme.accent, 0.3),
                10);
        QRectF text = QRectF(rect()).adjusted(20, 16, -24, -10);
        const qreal emblem = text.width() * 0.32;
        drawEmblem(painter, {text.right() - emblem, 26, emblem, height() - 50.0}, theme);
        text.setRight(text.right() - emblem - 28);
        drawLabel(painter, {text.left(), text.top(), text.width(), 16}, "Start here", Theme::font(11, QFont::DemiBold),
                  theme.accent);
        text.setTop(text.top() + 20);
        text.setTop(text.top() + drawLines(painter, text, m_title, Theme::font(17, QFont::DemiBold), theme.text, 2) +
                    4);
        drawLines(painter, text, m_about, Theme::font(12), theme.dimText, static_cast<int>(text.height() / 17));
    }

private:
    const Document& m_document;
    Kind m_kind;
    QString m_title;
    QString m_about;
    QString m_icon;
};

class SampleGroup : public QWidget {
public:
    explicit SampleGroup(const Document& document) : m_document(document) {}

protected:
    void paintEvent(QPaintEvent*) override {
        const Theme& theme = m_document.theme();
        QPainter painter(this);
        painter.setRenderHint(QPainter::Antialiasing);
        drawBox(painter, rect(), theme.tint(theme.surface, 0.6), theme.tint(theme.border, 0.65), 10);
    }

private:
    const Document& m_document;
};

QLabel* labelOf(const QString& text, int pixelSize, Tone tone) {
    QLabel* label = plainLabel(text, tone);
    label->setFont(Theme::font(pixelSize));
    label->setWordWrap(true);
    return label;
}

} // namespace

WelcomePage::WelcomePage(const Document& document, bool hasWorkbench, QWidget* parent)
    : QScrollArea(parent), m_document(document) {
    setAccessibleName("Welcome");
    setWidgetResizable(true);
    auto* content = new QWidget;
    content->setMaximumWidth(1240);
    auto* columns = new QHBoxLayout(content);
    columns->setContentsMargins(40, 18, 40, 16);
    columns->setSpacing(52);
    columns->addWidget(makeStartColumn(hasWorkbench));
    columns->addLayout(makeSamples(), 1);

    auto* page = new QWidget;
    auto* centred = new QGridLayout(page);
    centred->setContentsMargins({});
    centred->addWidget(content, 1, 1);
    for (const int side : {0, 2}) {
        centred->setColumnStretch(side, 1);
        centred->setRowStretch(side, 1 + side);
    }
    centred->setColumnStretch(1, 1000);
    setWidget(page);
}

QWidget* WelcomePage::makeStartColumn(bool hasWorkbench) {
    auto* start = new QWidget;
    start->setFixedWidth(290);
    auto* column = new QVBoxLayout(start);
    column->setContentsMargins({});
    column->setSpacing(0);

    auto* logo = new QLabel;
    logo->setPixmap(applicationIcon().pixmap(44));
    auto* name = new QHBoxLayout;
    name->setSpacing(12);
    name->addWidget(logo);
    name->addWidget(labelOf("Shardscope", 25, Tone::Heading), 1);
    column->addLayout(name);
    column->addSpacing(14);
    column->addWidget(labelOf(
        "Run a distributed training job on virtual ranks, and step through it in both directions.", 13, Tone::Dim));
    column->addSpacing(22);

    auto* file = new QPushButton("Open File…");
    auto* folder = new QPushButton("Open Folder…");
    file->setObjectName("primary");
    connect(file, &QPushButton::clicked, this, &WelcomePage::fileDialogWanted);
    connect(folder, &QPushButton::clicked, this, &WelcomePage::folderDialogWanted);
    auto* buttons = new QHBoxLayout;
    buttons->setSpacing(8);
    for (QPushButton* button : {file, folder}) {
        button->setMinimumHeight(32);
        buttons->addWidget(button);
    }
    column->addLayout(buttons);
    column->addSpacing(10);
    column->addWidget(labelOf("Or drop a scenario, a program or a folder anywhere on this window.", 12, Tone::Dim));

    if (hasWorkbench) {
        column->addSpacing(26);
        column->addWidget(labelOf("Tools", 13, Tone::Heading));
        column->addSpacing(6);
        auto* workbench =
            new Card(m_document, Card::Kind::Row, "Reshard workbench", "Move a tensor between two layouts", "reshard");
        connect(workbench, &Card::clicked, this, &WelcomePage::workbenchWanted);
        column->addWidget(workbench);
    }
    column->addSpacing(22);
    column->addWidget(labelOf("Recent", 13, Tone::Heading));
    column->addSpacing(6);
    m_recent = new QVBoxLayout;
    column->addLayout(m_recent);
    column->addStretch();
    return start;
}

QLayout* WelcomePage::makeSamples() {
    constexpr int kColumns = 2;
    auto* grid = new QGridLayout;
    grid->setSpacing(12);
    grid->addWidget(labelOf("Samples", 13, Tone::Heading), 0, 0);
    const std::vector<Sample> samples = findSamples(samplesFolder());
    if (samples.empty())
        grid->addWidget(labelOf("There are no samples in " + qt(samplesFolder().string()) + ".", 12, Tone::Dim), 1, 0);
    int groups = 0;
    QVBoxLayout* list = nullptr;
    for (int i = 0; i < std::ssize(samples); ++i) {
        const Sample& sample = samples[i];
        auto* card =
            new Card(m_document, i == 0 ? Card::Kind::Featured : Card::Kind::Sample, sample.title, sample.about);
        card->setObjectName("sample " + sample.id);
        connect(card, &Card::clicked, this, [this, file = sample.scenario] { Q_EMIT openWanted({file}); });
        if (i == 0) {
            grid->addWidget(card, 1, 0, 1, kColumns);
            continue;
        }
        if (list == nullptr || sample.group != samples[i - 1].group) {
            auto* box = new SampleGroup(m_document);
            box->setAccessibleName(sample.group);
            list = new QVBoxLayout(box);
            list->setContentsMargins(11, 11, 8, 8);
            list->setSpacing(0);
            list->setAlignment(Qt::AlignTop);
            QLabel* heading = labelOf(sample.group, 13, Tone::Heading);
            heading->setWordWrap(false);
            heading->setContentsMargins(8, 0, 0, 4);
            list->addWidget(heading);
            grid->addWidget(box, 2 + groups / kColumns, groups % kColumns);
            ++groups;
        }
        list->addWidget(card);
    }
    for (int column = 0; column < kColumns; ++column)
        grid->setColumnStretch(column, 1);
    grid->setRowStretch(grid->rowCount(), 1);
    return grid;
}

void WelcomePage::listRecent() {
    while (const std::unique_ptr<QLayoutItem> item{m_recent->takeAt(0)})
        delete item->widget();
    for (const QStringList& input : recentInputs()) {
        const QFileInfo first(input.front());
        auto* row = new Card(m_document, Card::Kind::Row, shortNameOf(input), first.absolutePath(),
                             first.isDir() ? "open" : "file");
        row->setObjectName("recent");
        connect(row, &Card::clicked, this, [this, input] { Q_EMIT openWanted(pathsOf(input)); });
        m_recent->addWidget(row);
    }
    if (m_recent->count() == 0)
        m_recent->addWidget(labelOf("What you open will be listed here.", 12, Tone::Dim));
}

void WelcomePage::showEvent(QShowEvent* event) {
    QScrollArea::showEvent(event);
    listRecent();
}

} // namespace shardscope
