#include "ui/shell/export_dialog.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/export.h"
#include "ui/scene/frames.h"
#include "ui/widgets/controls.h"

#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QSettings>
#include <QSpinBox>
#include <QToolButton>

namespace shardscope {
namespace {

constexpr QSize kPreviewSize(460, 230);

QComboBox* comboOf(const QString& name, const QStringList& items = {}) {
    auto* combo = new QComboBox;
    combo->setAccessibleName(name);
    combo->addItems(items);
    return combo;
}

} // namespace

ExportDialog::ExportDialog(const Document& document, const PanelArea& area, QWidget* parent)
    : QDialog(parent), m_document(document), m_area(area), m_view(comboOf("Picture")),
      m_part(comboOf("Part", {"Whole", "As seen"})), m_theme(comboOf("Colours", {"Light", "Dark"})),
      m_format(comboOf("Format", {"PNG", "SVG", "PDF", "DOT"})),
      m_frames(
          comboOf("Frames", {"One picture", "One for each op", "One for each call", "One for each training step"})),
      m_count(new QSpinBox), m_file(new QLineEdit), m_preview(new QLabel), m_note(plainLabel({}, Tone::Dim)) {
    setWindowTitle("Export a Picture");
    for (const PanelArea::Entry& entry : area.entries())
        if (entry.panel->isVisible() && entry.panel->picture(false))
            m_view->insertItem(entry.id == area.perspective()->main ? 0 : m_view->count(), entry.title, entry.id);
    m_view->setCurrentIndex(0);
    m_theme->setCurrentIndex(document.theme().isDark ? 1 : 0);
    m_count->setAccessibleName("Most frames");
    m_count->setRange(1, kMostFrames);
    m_count->setValue(50);
    m_count->setPrefix("at most ");
    auto* framesRow = new QHBoxLayout;
    framesRow->setSpacing(8);
    framesRow->addWidget(m_frames, 1);
    framesRow->addWidget(m_count);
    m_file->setAccessibleName("File");
    // A label asks for the height of its picture even if its size is fixed, so it stands in a frame that does not.
    auto* frame = new QFrame;
    frame->setObjectName("floating");
    frame->setFixedSize(kPreviewSize + QSize(20, 20));
    m_preview->setParent(frame);
    m_preview->setGeometry(frame->rect());
    m_preview->setAlignment(Qt::AlignCenter);
    m_note->setObjectName("note");
    m_note->setWordWrap(true);
    m_note->setMinimumHeight(32);
    m_note->setAlignment(Qt::AlignTop);

    QAction* browseAction = addNamedAction(this, "Choose the File", "open");
    connect(browseAction, &QAction::triggered, this, &ExportDialog::browse);
    auto* fileRow = new QHBoxLayout;
    fileRow->addWidget(m_file);
    fileRow->addWidget(buttonFor(browseAction));
    auto* buttons = new QDialogButtonBox(QDialogButtonBox::Cancel);
    m_write = buttons->addButton("Export", QDialogButtonBox::AcceptRole);
    m_write->setDefault(true);
    m_write->setEnabled(m_view->count() > 0);
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);

    auto* form = new QFormLayout;
    form->setHorizontalSpacing(16);
    form->setVerticalSpacing(8);
    for (QComboBox* combo : {m_view, m_part, m_theme, m_format})
        form->addRow(plainLabel(combo->accessibleName(), Tone::Dim), combo);
    form->addRow(plainLabel("Frames", Tone::Dim), framesRow);
    form->addRow(plainLabel("File", Tone::Dim), fileRow);
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins(18, 18, 18, 16);
    column->setSpacing(8);
    column->setSizeConstraint(QLayout::SetFixedSize);
    column->addWidget(frame);
    column->addLayout(form);
    column->addWidget(m_note);
    column->addWidget(buttons);

    const auto nameFile = [this] {
        const QFileInfo old(m_file->text());
        const bool isOurs = m_file->text().isEmpty() || m_view->findData(old.completeBaseName()) >= 0;
        const QDir folder =
            m_file->text().isEmpty() ? QSettings().value("exportFolder", QDir::currentPath()).toString() : old.dir();
        m_file->setText(folder.filePath((isOurs ? m_view->currentData().toString() : old.completeBaseName()) + '.' +
                                        m_format->currentText().toLower()));
    };
    for (QComboBox* combo : {m_view, m_format})
        connect(combo, &QComboBox::currentIndexChanged, this, nameFile);
    for (QComboBox* combo : {m_view, m_part, m_theme, m_frames})
        connect(combo, &QComboBox::currentIndexChanged, this, &ExportDialog::refresh);
    connect(m_count, &QSpinBox::valueChanged, this, &ExportDialog::refresh);
    connect(&m_tick, &QTimer::timeout, this, [this] {
        if (const Progress* progress = m_task.progress(); progress != nullptr && progress->fraction() >= 0)
            m_note->setText(qt(progress->phase() + ": " + formatPercent(progress->fraction())));
    });
    connect(m_file, &QLineEdit::textChanged, this, [this](const QString& file) {
        const QSignalBlocker blocker(m_format);
        m_format->setCurrentText(QFileInfo(file).suffix().toUpper());
    });
    nameFile();
    refresh();
}

std::optional<Panel::Picture> ExportDialog::picture() const {
    const PanelArea::Entry* entry = m_area.find(m_view->currentData().toString());
    return entry != nullptr ? entry->panel->picture(m_part->isEnabled() && m_part->currentIndex() == 1) : std::nullopt;
}

const Theme& ExportDialog::theme() const {
    return m_theme->currentIndex() == 1 ? Theme::dark() : Theme::light();
}

std::string ExportDialog::steppedView() const {
    const std::string panel = m_view->currentData().toString().toStdString();
    const std::string view = panel == "inspector" ? "values" : panel;
    return m_document.recording() != nullptr && std::ranges::count(viewNames(), view) > 0 ? view : "";
}

std::vector<Moment> ExportDialog::frames() const {
    constexpr StepUnit kUnits[] = {StepUnit::Op, StepUnit::Communication, StepUnit::TrainingStep};
    if (m_frames->currentIndex() == 0 || steppedView().empty())
        return {};
    return frameMoments(m_document.state(), kUnits[m_frames->currentIndex() - 1],
                        m_document.stepsInAllRanks() ? std::nullopt : std::optional(m_document.focusedProcess()),
                        m_count->value());
}

void ExportDialog::refresh() {
    const std::vector<Moment> moments = frames();
    m_frames->setEnabled(!steppedView().empty());
    m_count->setEnabled(!moments.empty());
    m_part->setEnabled(moments.empty());
    const auto chosen = picture();
    if (!chosen || chosen->area.isEmpty()) {
        m_preview->setText("No panel on screen has a picture to export.");
        m_note->clear();
        return;
    }
    const QSizeF size = chosen->area.size();
    const double scale = std::min({1.0, kPreviewSize.width() / size.width(), kPreviewSize.height() / size.height()});
    QImage image = renderScene(*chosen->scene, chosen->area, theme(), scale * devicePixelRatioF());
    image.setDevicePixelRatio(devicePixelRatioF());
    m_preview->setPixmap(QPixmap::fromImage(image));
    if (!moments.empty()) {
        m_note->setText(qt(fmt::format("{} of the whole view, from the cursor to {}, numbered in the file's name.",
                                       formatCount(std::ssize(moments), "frame"), formatTime(moments.back()))));
        return;
    }
    m_note->setText(qt(fmt::format("{} × {}. SVG and PDF keep text as text; DOT is for graphs.",
                                   formatCount(size.toSize().width()), formatCount(size.toSize().height()))));
}

void ExportDialog::browse() {
    const QString file =
        QFileDialog::getSaveFileName(this, windowTitle(), m_file->text(), "Pictures (*.png *.svg *.pdf *.dot)");
    if (!file.isEmpty())
        m_file->setText(m_replaceable = file);
}

void ExportDialog::accept() {
    const auto chosen = picture();
    const QString file = m_file->text().startsWith("~/") ? QDir::homePath() + m_file->text().mid(1) : m_file->text();
    if (!chosen || busy())
        return;
    const FrameRequest request{
        .view = steppedView(), .moments = frames(), .theme = &theme(), .file = file.toStdString()};
    const QString first = request.moments.empty() ? file : qt(frameFile(request.file, 1).string());
    if (QFileInfo::exists(first) && std::exchange(m_replaceable, first) != first) {
        m_note->setText(QFileInfo(first).fileName() + " exists. Press Export again to replace it.");
        return;
    }
    const auto write = [request, shown = *chosen,
                        state = m_document.state()](Progress& progress) -> Result<std::vector<Finding>> {
        if (!request.moments.empty())
            return exportFrames(state, request, progress);
        // Twice the pixels keep a PNG sharp on a dense screen, while it is small enough for that to be cheap.
        const QSizeF size = shown.area.size();
        const double scale = size.width() * size.height() < 4e6 && std::max(size.width(), size.height()) < 8000 ? 2 : 1;
        return SS_TRY(exportPicture(*shown.scene, shown.area, *request.theme, request.file, scale)).findings;
    };
    m_note->setText("Writing…");
    m_write->setEnabled(false);
    m_tick.start(100);
    m_task.start(write, [this, file](const Result<std::vector<Finding>>& written) { finish(written, file); });
}

void ExportDialog::finish(const Result<std::vector<Finding>>& findings, const QString& file) {
    m_tick.stop();
    m_write->setEnabled(true);
    if (!findings) {
        m_note->setText(
            qt(findings.error().where.file.empty() ? asSentence(findings.error().message) : findings.error().text()));
        return;
    }
    QSettings().setValue("exportFolder", QFileInfo(file).absolutePath());
    QString text =
        frames().empty() ? "Wrote " + file + '.' : "Wrote the frames to " + QFileInfo(file).absolutePath() + '.';
    for (const Finding& finding : *findings)
        text += qt(' ' + finding.message + ' ' + finding.fix);
    Q_EMIT written(text, findings->empty() ? Severity::Info : Severity::Warning);
    QDialog::accept();
}

void ExportDialog::reject() {
    m_task.stop();
    QDialog::reject();
}

} // namespace shardscope
