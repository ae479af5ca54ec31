#include "ui/shell/export_dialog.h"

#include "base/text.h"
#include "base/units.h"
#include "ui/scene/export.h"
#include "ui/widgets/controls.h"

#include <QApplication>
#include <QComboBox>
#include <QDialogButtonBox>
#include <QFileDialog>
#include <QFormLayout>
#include <QLabel>
#include <QLineEdit>
#include <QPushButton>
#include <QSettings>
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
    : QDialog(parent), m_area(area), m_view(comboOf("Picture")), m_part(comboOf("Part", {"Whole", "As seen"})),
      m_theme(comboOf("Colours", {"Light", "Dark"})), m_format(comboOf("Format", {"PNG", "SVG", "PDF", "DOT"})),
      m_file(new QLineEdit), m_preview(new QLabel), m_note(plainLabel({}, Tone::Dim)) {
    setWindowTitle("Export a Picture");
    for (const PanelArea::Entry& entry : area.entries())
        if (entry.panel->isVisible() && entry.panel->picture(false))
            m_view->insertItem(entry.id == area.perspective()->main ? 0 : m_view->count(), entry.title, entry.id);
    m_view->setCurrentIndex(0);
    m_theme->setCurrentIndex(document.theme().isDark ? 1 : 0);
    m_file->setAccessibleName("File");
    m_preview->setObjectName("floating");
    m_preview->setFixedSize(kPreviewSize + QSize(20, 20));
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
    QPushButton* write = buttons->addButton("Export", QDialogButtonBox::AcceptRole);
    write->setDefault(true);
    write->setEnabled(m_view->count() > 0);
    connect(buttons, &QDialogButtonBox::accepted, this, &QDialog::accept);
    connect(buttons, &QDialogButtonBox::rejected, this, &QDialog::reject);

    auto* form = new QFormLayout(this);
    form->setContentsMargins(18, 18, 18, 16);
    form->setHorizontalSpacing(16);
    form->setVerticalSpacing(8);
    form->setSizeConstraint(QLayout::SetFixedSize);
    form->addRow(m_preview);
    for (QComboBox* combo : {m_view, m_part, m_theme, m_format})
        form->addRow(plainLabel(combo->accessibleName(), Tone::Dim), combo);
    form->addRow(plainLabel("File", Tone::Dim), fileRow);
    form->addRow(m_note);
    form->addRow(buttons);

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
    for (QComboBox* combo : {m_view, m_part, m_theme})
        connect(combo, &QComboBox::currentIndexChanged, this, &ExportDialog::refresh);
    connect(m_file, &QLineEdit::textChanged, this, [this](const QString& file) {
        const QSignalBlocker blocker(m_format);
        m_format->setCurrentText(QFileInfo(file).suffix().toUpper());
    });
    nameFile();
    refresh();
}

std::optional<Panel::Picture> ExportDialog::picture() const {
    const PanelArea::Entry* entry = m_area.find(m_view->currentData().toString());
    return entry != nullptr ? entry->panel->picture(m_part->currentIndex() == 1) : std::nullopt;
}

const Theme& ExportDialog::theme() const {
    return m_theme->currentIndex() == 1 ? Theme::dark() : Theme::light();
}

void ExportDialog::refresh() {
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
    if (!chosen)
        return;
    if (QFileInfo::exists(file) && std::exchange(m_replaceable, file) != file) {
        m_note->setText(QFileInfo(file).fileName() + " exists. Press Export again to replace it.");
        return;
    }
    // Twice the pixels keep a PNG sharp on a dense screen, while it is small enough for that to be cheap.
    const QSizeF size = chosen->area.size();
    const double scale = size.width() * size.height() < 4e6 && std::max(size.width(), size.height()) < 8000 ? 2 : 1;
    QApplication::setOverrideCursor(Qt::WaitCursor);
    const auto written = exportPicture(*chosen->scene, chosen->area, theme(), file.toStdString(), scale);
    QApplication::restoreOverrideCursor();
    if (!written) {
        m_note->setText(
            qt(written.error().where.file.empty() ? asSentence(written.error().message) : written.error().text()));
        return;
    }
    QSettings().setValue("exportFolder", QFileInfo(file).absolutePath());
    for (const Finding& finding : written->findings)
        Q_EMIT warned(qt(finding.message + ' ' + finding.fix));
    QDialog::accept();
}

} // namespace shardscope
