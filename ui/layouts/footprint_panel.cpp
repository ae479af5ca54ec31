#include "ui/scene/footprint_scene.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/hit_tooltip.h"
#include "ui/widgets/panel.h"

#include <QBoxLayout>
#include <QKeyEvent>
#include <QPainter>
#include <QScrollArea>

namespace shardscope {
namespace {

/// As wide as it is let be, and as tall as its scene. A click or the arrow keys choose a stage.
class FootprintView : public QWidget {
public:
    explicit FootprintView(Document& document) : m_document(document) {
        setAccessibleName("Memory by kind");
        setFocusPolicy(Qt::StrongFocus);
    }

    const std::shared_ptr<const FootprintScene>& scene() const { return m_scene; }

    void read() {
        m_workspace = m_document.state().workspace;
        m_report = m_workspace ? reportOfModel(*m_workspace) : std::nullopt;
        setAccessibleDescription(m_report ? qt(describeMemory(m_report->step.memory)) : QString());
    }

    void layOut() {
        const int stage =
            m_report && m_workspace == m_document.state().workspace ? selectedStage(m_document.state()) : -1;
        m_scene = m_report
                      ? std::make_shared<const FootprintScene>(*m_report, m_workspace->job->cluster, stage, width())
                      : nullptr;
        setMinimumHeight(m_scene ? static_cast<int>(m_scene->size().height()) : 0);
        update();
    }

protected:
    bool event(QEvent* event) override {
        if (event->type() != QEvent::ToolTip)
            return QWidget::event(event);
        const auto* help = static_cast<QHelpEvent*>(event);
        showTooltip(*this, *help, m_scene ? m_scene->hitAt(help->pos()) : std::nullopt);
        return true;
    }

    void paintEvent(QPaintEvent*) override {
        QPainter painter(this);
        painter.fillRect(rect(), m_document.theme().canvas);
        painter.setRenderHint(QPainter::Antialiasing);
        if (m_scene)
            m_scene->paint(painter, rect(), m_document.theme());
        else
            drawEmptyState(painter, rect(), "Open a scenario with a built-in model to see its memory by kind",
                           m_document.theme());
    }

    void resizeEvent(QResizeEvent*) override { layOut(); }

    void mousePressEvent(QMouseEvent* event) override {
        if (const auto hit = m_scene ? m_scene->hitAt(event->position()) : std::nullopt; hit && hit->selection.process)
            m_document.select(hit->selection);
    }

    void keyPressEvent(QKeyEvent* event) override {
        if (!m_report || (event->key() != Qt::Key_Left && event->key() != Qt::Key_Right))
            return QWidget::keyPressEvent(event);
        const ParallelLayout& layout = m_report->job.layout;
        const int stage = selectedStage(m_document.state()) + (event->key() == Qt::Key_Left ? -1 : 1);
        m_document.select({.process = std::clamp(stage, 0, layout.pp - 1) * layout.dp * layout.mp});
    }

private:
    Document& m_document;
    WorkspacePtr m_workspace;
    std::optional<ModelReport> m_report;
    std::shared_ptr<const FootprintScene> m_scene;
};

class FootprintPanel : public Panel {
public:
    explicit FootprintPanel(Document& document) : Panel(document), m_view(new FootprintView(document)) {
        auto* scroll = new QScrollArea;
        scroll->setFrameShape(QFrame::NoFrame);
        scroll->setWidgetResizable(true);
        scroll->setFocusPolicy(Qt::NoFocus);
        scroll->setWidget(m_view);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->addWidget(scroll);
        setFocusProxy(m_view);
    }

    std::optional<Picture> picture(bool) const override {
        const auto& scene = m_view->scene();
        return scene ? std::optional(Picture{scene, {{}, scene->size()}}) : std::nullopt;
    }

protected:
    void refresh(Changes changes) override {
        if (changes & WorkspaceChange)
            m_view->read();
        if (changes & (WorkspaceChange | SelectionChange | ThemeChange))
            m_view->layOut();
    }

private:
    FootprintView* m_view;
};

} // namespace

Panel* makeFootprintPanel(Document& document) {
    return new FootprintPanel(document);
}

} // namespace shardscope
