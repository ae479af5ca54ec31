#include "base/text.h"
#include "io/checkpoint/layout_file.h"
#include "io/files.h"
#include "ui/checkpoint/checkpoint_dialogs.h"
#include "ui/checkpoint/target_bar.h"
#include "ui/document/background_task.h"
#include "ui/scene/checkpoint_scene.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/file_dialogs.h"
#include "ui/widgets/scene_view.h"

#include <QAction>
#include <QBoxLayout>
#include <QComboBox>
#include <QEvent>
#include <QFileDialog>
#include <QLabel>
#include <QPushButton>
#include <QSlider>
#include <QTimer>
#include <QToolButton>

namespace shardscope {
namespace {

/// One tensor of a checkpoint: where its pieces are, and where a target layout would put them.
class CheckpointPanel : public Panel {
public:
    explicit CheckpointPanel(Document& document)
        : Panel(document), m_bar(new TargetBar(document)), m_colors(new QComboBox), m_view(new SceneView(document)),
          m_pieces(new QSlider(Qt::Horizontal)), m_position(plainLabel({}, Tone::Dim)),
          m_status(new ElidedLabel(document)), m_write(new QPushButton) {
        addActions();
        m_colors->setAccessibleName("Colour by");
        m_colors->setSizeAdjustPolicy(QComboBox::AdjustToContents);
        m_colors->addItems({"Ranks", "Values"});
        connect(m_colors, &QComboBox::activated, this, [this](int index) {
            // Ranks stand in for heads where a tensor has none, so choosing them there does not give up heads.
            m_wantedColors =
                index == 0 && m_colors->count() < 3 ? CheckpointColors::Heads : static_cast<CheckpointColors>(index);
            load();
        });
        m_pieces->setAccessibleName("Piece");
        m_pieces->setFixedWidth(160);
        m_pieces->setPageStep(1);
        connect(m_pieces, &QSlider::valueChanged, this, &CheckpointPanel::draw);
        m_position->setMinimumWidth(110);
        m_status->setObjectName("writing");
        connect(m_write, &QPushButton::clicked, this,
                [this] { m_writing.busy() ? stopWriting() : m_writeAction->trigger(); });
        m_ticker.setInterval(100);
        connect(&m_ticker, &QTimer::timeout, this, [this] {
            const double done = m_progress->fraction();
            m_status->setText(qt(m_progress->phase()),
                              done < 0 ? "" : QString("%1%").arg(static_cast<int>(100 * done)));
        });
        m_view->setAccessibleName("Pieces of the tensor");
        m_view->installEventFilter(this);
        connect(m_view, &SceneView::clicked, this, &CheckpointPanel::pickPiece);
        setFocusProxy(m_view);

        auto* top = new QHBoxLayout;
        top->setContentsMargins(12, 6, 12, 6);
        top->setSpacing(6);
        top->addWidget(m_bar);
        top->addStretch();
        top->addWidget(plainLabel("Colour by", Tone::Dim));
        top->addWidget(m_colors);
        auto* bottom = new QHBoxLayout;
        bottom->setContentsMargins(8, 4, 12, 6);
        bottom->setSpacing(6);
        for (QWidget* part :
             std::initializer_list<QWidget*>{buttonFor(m_previous), buttonFor(m_next), m_pieces, m_position})
            bottom->addWidget(part);
        bottom->addWidget(m_status, 1);
        bottom->addWidget(m_write);
        auto* column = new QVBoxLayout(this);
        column->setContentsMargins({});
        column->setSpacing(0);
        column->addLayout(top);
        column->addWidget(m_view, 1);
        column->addLayout(bottom);
        connect(&document, &Document::opened, this, [this] {
            m_writesWhatIsOpen = false;
            m_status->setText({});
        });
        connect(&document, &Document::workspaceChanged, this, &CheckpointPanel::enableActions);
        enableActions();
    }

    std::optional<Picture> picture(bool asSeen) const override { return m_view->picture(asSeen); }
    bool busy() const override { return m_loading.busy() || m_writing.busy(); }

protected:
    void refresh(Changes changes) override {
        if (changes & (WorkspaceChange | SelectionChange))
            load();
        m_view->update();
    }

    bool eventFilter(QObject* /*watched*/, QEvent* event) override {
        if (event->type() == QEvent::Resize)
            draw();
        return false;
    }

private:
    using Derivation = std::function<Result<WorkspacePtr>(const Workspace&, Progress&)>;

    std::shared_ptr<const CheckpointReport> report() const {
        return document().workspace() != nullptr ? document().workspace()->checkpoint : nullptr;
    }
    std::string shownTensor() const {
        return report() ? shownTensorOf(*document().workspace(), document().selection().variable) : "";
    }

    void addActions() {
        const auto add = [this](const QString& text, const QString& icon, const std::function<void()>& act,
                                const QKeySequence& key = {}) {
            QAction* action = addNamedAction(this, text, icon, key);
            connect(action, &QAction::triggered, this, act);
            return action;
        };
        m_previous = add(
            "Previous Piece", "step-back", [this] { stepPiece(-1); }, Qt::Key_BracketLeft);
        m_next = add(
            "Next Piece", "step", [this] { stepPiece(1); }, Qt::Key_BracketRight);
        add("Open a Target Layout…", "open", [this] { openLayout(); });
        m_saveLayout = add("Save the Target Layout…", "save", [this] { saveLayout(); });
        m_check =
            add("Check Every Value", "check", [this] { derive("Check Every Value", withCheckpointValuesChecked); });
        add("Compare With Another Checkpoint…", "compare", [this] { compare(); });
        add("Fuse Weights…", "fold", [this] { fuseOrSplit(true); });
        add("Split a Fused Weight…", "unfold", [this] { fuseOrSplit(false); });
        m_writeAction = add("Write the Checkpoint…", "export", [this] {
            askHowToWrite(this, *report(), [this](const checkpoint::WriteOptions& options) { write(options); });
        });
    }

    void enableActions() {
        const auto open = report();
        for (QAction* action : actions())
            action->setEnabled(open != nullptr);
        const bool moves = open && m_subject && !m_subject->moves.empty();
        m_previous->setEnabled(moves);
        m_next->setEnabled(moves);
        m_pieces->setEnabled(moves);
        m_saveLayout->setEnabled(open && (!open->target.meshes.empty() || !open->target.fused.empty()));
        m_check->setEnabled(open && !open->entries[open->shown].valuesChecked);
        m_writeAction->setEnabled(open && !m_writing.busy());
        m_write->setEnabled(open || m_writing.busy());
        m_write->setText(m_writing.busy() ? "Stop Writing" : "Write…");
    }

    void load() {
        const std::string name = shownTensor();
        m_bar->showTensor(name);
        if (name.empty()) {
            m_loading.stop();
            m_view->setEmptyText("Open a checkpoint, or a scenario that loads or saves one.");
            return present(nullptr);
        }
        m_loading.start([this, name, open = report(), values = m_wantedColors == CheckpointColors::Values](
                            Progress& progress) -> BackgroundTask::Delivery {
            return [this, made = checkpointSubject(open, name, values, progress)] {
                if (!made)
                    m_view->setEmptyText(qt(made.error().text()));
                present(made ? std::make_shared<const CheckpointSubject>(*made) : nullptr);
            };
        });
    }

    void present(std::shared_ptr<const CheckpointSubject> subject) {
        const bool same =
            subject && m_subject && subject->tensor == m_subject->tensor && subject->report == m_subject->report;
        m_subject = std::move(subject);
        if (m_colors->count() == 3)
            m_colors->removeItem(2);
        if (m_subject && m_subject->fused != nullptr)
            m_colors->addItem(m_subject->fused->weight.heads ? "Heads" : "Parts");
        m_colors->setCurrentIndex(static_cast<int>(m_wantedColors) % m_colors->count());
        if (!same) {
            const QSignalBlocker blocker(m_pieces);
            m_pieces->setRange(0, m_subject ? static_cast<int>(m_subject->moves.size()) : 0);
            m_pieces->setValue(m_pieces->maximum());
        }
        enableActions();
        draw();
    }

    /// The slider's last position shows all pieces at once.
    void draw() {
        const int at = m_pieces->value(), count = m_pieces->maximum();
        m_position->setText(count == 0    ? ""
                            : at == count ? "All pieces"
                                          : QString("Piece %1 of %2").arg(at + 1).arg(count));
        const auto move = at < count ? std::optional<std::size_t>(at) : std::nullopt;
        const auto colors = static_cast<CheckpointColors>(m_colors->currentIndex());
        m_scene = m_subject ? std::make_shared<CheckpointScene>(m_subject, colors, move, m_view->size()) : nullptr;
        m_view->setScene(m_scene);
    }

    void stepPiece(int by) {
        const int positions = m_pieces->maximum() + 1;
        m_pieces->setValue((m_pieces->value() + by + positions) % positions);
    }

    void pickPiece(QPointF point) {
        for (int i = 0; m_scene && i < std::ssize(m_subject->moves); ++i)
            if (m_scene->source().rectOf(m_subject->moves[i].source).contains(point) ||
                m_scene->target().rectOf(m_subject->moves[i].target).contains(point))
                return m_pieces->setValue(i);
        m_pieces->setValue(m_pieces->maximum());
    }

    void derive(const QString& text, Derivation change) {
        if (report())
            document().derive([workspace = document().state().workspace,
                               change = std::move(change)](Progress& progress) { return change(*workspace, progress); },
                              text);
    }

    void openLayout() {
        const std::string file = QFileDialog::getOpenFileName(this, "Open a Target Layout").toStdString();
        if (!file.empty())
            derive("Open a Target Layout", [file](const Workspace& workspace, Progress&) -> Result<WorkspacePtr> {
                return withCheckpointTarget(workspace, SS_TRY(checkpoint::readTarget(file)),
                                            workspace.checkpoint->shown);
            });
    }

    void saveLayout() {
        const std::string yaml = writeTarget(report()->target);
        const QString file = askForFile(this, "Save the Target Layout", "layout.yaml", "Layouts");
        if (const auto written = file.isEmpty() ? Result<void>() : writeFile(file.toStdString(), yaml); !written)
            Q_EMIT document().failed(written.error());
    }

    void compare() {
        const std::string other =
            QFileDialog::getOpenFileName(this, "Compare With: Any File of the Other Checkpoint").toStdString();
        if (!other.empty())
            derive("Compare Checkpoints", [other](const Workspace& workspace, Progress& progress) {
                return withCheckpointCompared(workspace, other, progress);
            });
    }

    void fuseOrSplit(bool fuses) {
        checkpoint::FusionRequest request{.fuses = fuses, .from = {shownTensor()}};
        const auto open = report();
        if (const auto known = open->conversion.fused.find(request.from[0]);
            !fuses && known != open->conversion.fused.end()) {
            request.heads = known->second.weight.heads;
            request.kvHeads = known->second.weight.kvHeads;
            if (!request.heads)
                request.ranks = known->second.before.back().group + 1;
        }
        askForFusion(this, request, [this](const checkpoint::FusionRequest& wanted) {
            document().select({.variable = wanted.to.front()});
            derive(wanted.fuses ? "Fuse Weights" : "Split a Fused Weight",
                   [wanted](const Workspace& workspace, Progress&) { return withCheckpointFusion(workspace, wanted); });
        });
    }

    void write(const checkpoint::WriteOptions& options) {
        if (!report())
            return;
        m_writesWhatIsOpen = true;
        m_stopWriting = std::stop_source();
        m_progress = std::make_shared<Progress>(m_stopWriting.get_token());
        m_writing.start([this, options, open = report(), progress = m_progress,
                         source = m_stopWriting](Progress& task) -> BackgroundTask::Delivery {
            const std::stop_callback closing(task.stopToken(),
                                             [stopper = source]() mutable { stopper.request_stop(); });
            return [this, options, written = writeShownCheckpoint(*open, options, *progress)] {
                finishWriting(options, written);
            };
        });
        m_ticker.start();
        enableActions();
    }

    void stopWriting() { m_stopWriting.request_stop(); }

    void finishWriting(const checkpoint::WriteOptions& options, const Result<std::vector<Finding>>& written) {
        m_ticker.stop();
        enableActions();
        m_status->setToolTip({});
        if (!written) {
            // Once it is being read back, the output is in its place.
            const bool inPlace = !m_progress->phase().starts_with("Writing") && !m_progress->phase().empty();
            m_status->setText(inPlace ? qt("Wrote " + options.out.string() + ", but did not compare it.")
                                      : "Nothing was written.");
            Error error = written.error();
            if (error.code == checkpoint::kExistsCode)
                error.message = "this exists already; choose another place, or tick Replace";
            if (!error.cancelled())
                Q_EMIT document().failed(error);
            return;
        }
        const std::string verdict = firstError(*written) != nullptr ? "It does not equal the input"
                                    : options.verify                ? "Read back, every value is in its place"
                                                                    : "It was not read back";
        m_status->setText(qt(fmt::format("Wrote {}. {}.", options.out.filename().string(), verdict)));
        m_status->setToolTip(plainTooltip(qt(options.out.string())));
        if (!written->empty() && m_writesWhatIsOpen)
            derive("Write the Checkpoint", [findings = *written](const Workspace& workspace, Progress&) {
                return withCheckpointFindings(workspace, findings);
            });
    }

    TargetBar* m_bar;
    QComboBox* m_colors;
    SceneView* m_view;
    QSlider* m_pieces;
    QLabel* m_position;
    ElidedLabel* m_status;
    QPushButton* m_write;
    QAction *m_previous = nullptr, *m_next = nullptr, *m_saveLayout = nullptr, *m_check = nullptr,
            *m_writeAction = nullptr;
    CheckpointColors m_wantedColors = CheckpointColors::Heads;
    std::shared_ptr<const CheckpointSubject> m_subject;
    std::shared_ptr<const CheckpointScene> m_scene;
    /// Writing goes on when something else is opened, but its findings do not belong there.
    bool m_writesWhatIsOpen = false;
    std::stop_source m_stopWriting;
    std::shared_ptr<Progress> m_progress;
    QTimer m_ticker;
    BackgroundTask m_loading, m_writing;
};

} // namespace

Panel* makeCheckpointPanel(Document& document) {
    return new CheckpointPanel(document);
}

} // namespace shardscope
