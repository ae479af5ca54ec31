#include "ui/shell/notices.h"

#include "ui/scene/colors.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"

#include <QAction>
#include <QBoxLayout>
#include <QLabel>
#include <QPainter>
#include <QProgressBar>
#include <QPushButton>
#include <QStyle>
#include <QToolButton>

namespace shardscope {
namespace {

class Veil : public QWidget {
public:
    Veil(const Document& document, QWidget* parent) : QWidget(parent), m_document(document) {
        setAttribute(Qt::WA_TransparentForMouseEvents);
        hide();
    }

protected:
    void paintEvent(QPaintEvent*) override {
        QColor color = m_document.theme().window;
        color.setAlpha(120);
        QPainter(this).fillRect(rect(), color);
    }

private:
    const Document& m_document;
};

} // namespace

Banner::Banner(const Document& document, QWidget* parent)
    : QFrame(parent), m_document(document), m_icon(new QLabel), m_text(plainLabel()), m_offer(new QPushButton) {
    setObjectName("banner");
    setAccessibleName("Message");
    m_text->setWordWrap(true);
    m_text->setTextInteractionFlags(Qt::TextSelectableByMouse);
    m_text->setSizePolicy(QSizePolicy::Ignored, QSizePolicy::Preferred);
    auto* dismiss = new QAction(themedIcon("close"), "Dismiss", this);
    connect(dismiss, &QAction::triggered, this, &QWidget::hide);
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins(16, 6, 8, 6);
    row->setSpacing(8);
    row->addWidget(m_icon);
    row->addWidget(m_text, 1);
    row->addWidget(m_offer);
    row->addWidget(buttonFor(dismiss));
    connect(m_offer, &QPushButton::clicked, this, [this] {
        hide();
        m_accept();
    });
    hide();
}

void Banner::say(const QString& text, Severity severity) {
    constexpr qsizetype kLongest = 1000;
    const QString kind = qt(nameOf(severity));
    m_icon->setPixmap(themedIcon(kind, colorOf(severity, m_document.theme())).pixmap(16));
    m_text->setText(text.size() > kLongest ? text.left(kLongest) + "…" : text);
    setProperty("severity", kind);
    style()->unpolish(this);
    style()->polish(this);
    m_offer->hide();
    show();
}

void Banner::offer(const QString& text, std::function<void()> accept) {
    m_accept = std::move(accept);
    m_offer->setText(text);
    m_offer->show();
    m_offer->setFocus();
}

QString Banner::text() const {
    return isHidden() ? QString() : m_text->text();
}

ProgressCard::ProgressCard(Document& document, QWidget& covered)
    : QFrame(&covered), m_document(document), m_veil(new Veil(document, &covered)),
      m_phase(new ElidedLabel(document, QFont::Medium)), m_bar(new QProgressBar) {
    setObjectName("floating");
    setAccessibleName("Progress");
    setFixedSize(420, 60);
    m_bar->setTextVisible(false);
    auto* cancel = new QPushButton("Cancel");
    cancel->setToolTip("Cancel (Esc)");
    connect(cancel, &QPushButton::clicked, &document, &Document::cancel);
    auto* column = new QVBoxLayout;
    column->setSpacing(4);
    column->addWidget(m_phase);
    column->addWidget(m_bar);
    auto* row = new QHBoxLayout(this);
    row->setContentsMargins(16, 12, 14, 14);
    row->setSpacing(16);
    row->addLayout(column, 1);
    row->addWidget(cancel);
    hide();

    // Work that ends before the first tick shows nothing.
    m_timer.setInterval(150);
    connect(&m_timer, &QTimer::timeout, this, &ProgressCard::refresh);
    connect(&document, &Document::busyChanged, this, [this] {
        if (m_document.busy()) {
            m_timer.start();
            return;
        }
        m_timer.stop();
        m_veil->hide();
        hide();
        Q_EMIT shownChanged(false);
    });
}

void ProgressCard::refresh() {
    constexpr int kFull = 1000;
    const Progress& progress = *m_document.progress();
    const std::string phase = progress.phase();
    m_phase->setText(phase.empty() ? "Opening" : qt(phase));
    m_bar->setMaximum(progress.fraction() < 0 ? 0 : kFull);
    m_bar->setValue(static_cast<int>(progress.fraction() * kFull));
    m_veil->setGeometry(parentWidget()->rect());
    move((parentWidget()->width() - width()) / 2, 44);
    if (isHidden()) {
        m_veil->show();
        m_veil->raise();
        show();
        raise();
        Q_EMIT shownChanged(true);
    }
}

} // namespace shardscope
