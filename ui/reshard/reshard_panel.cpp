#include "ui/reshard/reshard_panel.h"

#include "base/text.h"
#include "io/model_scenario.h"
#include "sharding/mesh_algebra.h"
#include "ui/reshard/moves_table.h"
#include "ui/reshard/tile_player.h"
#include "ui/scene/reshard_subject.h"
#include "ui/widgets/controls.h"
#include "ui/widgets/scene_view.h"
#include "workspace/model_report.h"

#include <QBoxLayout>
#include <QCheckBox>
#include <QComboBox>
#include <QCompleter>
#include <QLabel>
#include <QLineEdit>
#include <QMenu>
#include <QMouseEvent>
#include <QSpinBox>
#include <QSplitter>
#include <QWidgetAction>

namespace shardscope {
namespace {

/// A move with something to see: two gathers, one of them between hosts, where the cheapest plan moves half as much.
ReshardSubject firstBench() {
    const ProcessMesh mesh = parseMesh("2x2", {"dp", "mp"}).value();
    ReshardSubject subject{{.planner = "paddle3",
                            .shape = {1024, 1024},
                            .from = {mesh, {Placement::shard(0), Placement::shard(1)}},
                            .to = {mesh, {Placement::shard(1), Placement::replicate()}}},
                           *clusterPreset("a100")};
    subject.cluster.devicesPerHost = 2;
    return subject;
}

QWidget* barOf(std::initializer_list<std::pair<QString, QWidget*>> fields) {
    auto* bar = new QWidget;
    auto* row = new QHBoxLayout(bar);
    row->setContentsMargins(12, 6, 12, 6);
    row->setSpacing(6);
    for (const auto& [label, field] : fields) {
        if (!label.isEmpty()) {
            field->setAccessibleName(label);
            row->addWidget(plainLabel(label, Tone::Dim));
        }
        row->addWidget(field);
        row->addSpacing(10);
    }
    row->addStretch();
    return bar;
}

QComboBox* plannerBox() {
    auto* box = new QComboBox;
    for (const std::string& planner : reshardPlanners())
        box->addItem(qt(planner), qt(planner));
    return box;
}

bool sameMove(const ReshardSubject& a, const ReshardSubject& b) {
    const auto parts = [](const ReshardSubject& one) {
        const ReshardRequest& r = one.request;
        return std::tie(r.planner, r.shape, r.dtype, r.from, r.to, r.from.mesh.axisNames(), r.to.mesh.axisNames(),
                        r.corrected, r.variable, one.cause, one.move, one.cluster.devicesPerHost);
    };
    return parts(a) == parts(b);
}

} // namespace

ReshardPanel::ReshardPanel(Document& document)
    : Panel(document), m_view(new SceneView(document)), m_table(new MovesTable), m_note(plainLabel()),
      m_bench(firstBench()) {
    m_view->setAccessibleName("Move");
    m_view->setMouseTracking(true);
    m_view->installEventFilter(this);
    setFocusProxy(m_view);
    m_note->setAccessibleName("Note");
    m_note->setWordWrap(true);
    m_note->setContentsMargins(12, 0, 12, 6);
    m_note->hide();

    auto* splitter = new QSplitter;
    splitter->addWidget(m_table);
    splitter->addWidget(m_view);
    splitter->setStretchFactor(1, 1);
    splitter->setCollapsible(1, false);
    splitter->setSizes({440, 920});
    auto* column = new QVBoxLayout(this);
    column->setContentsMargins({});
    column->setSpacing(0);
    m_noMoves =
        plainLabel("What is open was not split here, so it has no planned moves. This is the workbench.", Tone::Dim);
    m_noMoves->setContentsMargins(12, 6, 12, 0);
    column->addWidget(m_noMoves);
    column->addWidget(m_jobBar = makeJobBar());
    column->addWidget(m_benchBar = makeBenchBar());
    column->addWidget(m_note);
    column->addWidget(splitter, 1);
    addHeaderActions();

    connect(m_view, &SceneView::clicked, this, &ReshardPanel::click);
    connect(m_table, &MovesTable::picked, this,
            [this](std::size_t move) { this->document().jumpTo(locateMove(this->document().state(), move)); });
    connect(m_player, &TilePlayer::moved, this, [this] {
        if (m_scene)
            m_scene->setPosition(m_player->position());
        m_view->update();
    });
    connect(&document, &Document::opened, this, [this] { switchToBench(false); });
}

QWidget* ReshardPanel::makeJobBar() {
    m_tensors = new QComboBox;
    m_tensors->setEditable(true);
    m_tensors->setInsertPolicy(QComboBox::NoInsert);
    m_tensors->setFixedWidth(240);
    m_tensors->lineEdit()->setPlaceholderText("Choose a tensor to annotate");
    m_tensors->completer()->setFilterMode(Qt::MatchContains);
    m_tensors->completer()->setCompletionMode(QCompleter::PopupCompletion);
    connect(m_tensors, &QComboBox::textActivated, this, [this](const QString& name) {
        document().select({.process = document().selection().process, .variable = name.toStdString()});
    });
    m_jobPlanner = plannerBox();
    m_jobPlanner->insertItem(0, "the release's own", QString());
    connect(m_jobPlanner, &QComboBox::activated, this, [this] {
        Scenario scenario = document().workspace()->scenario.value();
        const std::string planner = m_jobPlanner->currentData().toString().toStdString();
        if (std::exchange(scenario.planner, planner) != planner)
            commit(scenario, "Choose Planner");
    });
    connect(&document(), &Document::failed, this, [this] {
        if (const Workspace* workspace = document().workspace(); workspace && workspace->scenario)
            m_jobPlanner->setCurrentIndex(m_jobPlanner->findData(qt(workspace->scenario->planner)));
    });
    return barOf({{"Tensor", m_tensors}, {"Planner for the job", m_jobPlanner}});
}

QWidget* ReshardPanel::makeBenchBar() {
    m_shape = new QLineEdit;
    m_shape->setFixedWidth(150);
    m_dtype = new QComboBox;
    for (auto type = static_cast<int>(DType::Bool); type <= static_cast<int>(DType::Complex128); ++type)
        m_dtype->addItem(qt(nameOf(static_cast<DType>(type))));
    m_benchPlanner = plannerBox();
    m_perHost = new QSpinBox;
    m_perHost->setRange(1, 1024);
    m_perHost->setKeyboardTracking(false);
    m_corrected = new QCheckBox("Without Paddle's defects");
    connect(m_shape, &QLineEdit::editingFinished, this, &ReshardPanel::readBenchFields);
    connect(m_dtype, &QComboBox::activated, this, &ReshardPanel::readBenchFields);
    connect(m_benchPlanner, &QComboBox::activated, this, &ReshardPanel::readBenchFields);
    connect(m_perHost, &QSpinBox::valueChanged, this, &ReshardPanel::readBenchFields);
    connect(m_corrected, &QCheckBox::clicked, this, &ReshardPanel::readBenchFields);
    return barOf({{"Shape", m_shape},
                  {"Type", m_dtype},
                  {"Planner", m_benchPlanner},
                  {"Ranks on a host", m_perHost},
                  {"", m_corrected}});
}

void ReshardPanel::addHeaderActions() {
    m_player = new TilePlayer(*this);
    auto* slider = new QWidgetAction(this);
    slider->setDefaultWidget(m_player);
    addAction(slider);

    auto* layouts = new QMenu(this);
    connect(layouts, &QMenu::aboutToShow, this, [this, layouts] { fillLayoutMenu(*layouts); });
    addNamedAction(this, "Edit Layouts", "edit")->setMenu(layouts);
    auto* code = new QMenu(this);
    code->addAction("For Paddle 2.6 (auto.shard_tensor)", this, [this] { copyCode(PaddleApi::Version2); });
    code->addAction("For Paddle 3 (dist.shard_tensor)", this, [this] { copyCode(PaddleApi::Version3); });
    addNamedAction(this, "Copy as Paddle Code", "code")->setMenu(code);
    connect(addNamedAction(this, "Fit the Move", "fit"), &QAction::triggered, m_view, &SceneView::fit);
    m_passesAction = addNamedAction(this, "Split by the Passes");
    m_passesAction->setVisible(false);
    m_passesAction->setToolTip("Derive the ranks' programs with every pass and move. It takes longer");
    connect(m_passesAction, &QAction::triggered, this, [this] {
        const Scenario& scenario = document().workspace()->scenario.value();
        ModelJob job = readModelJob(scenario).value();
        job.layout.route = Route::Passes;
        document().edit(withLayout(scenario, job), "Split by the Passes");
    });
    m_benchAction = addNamedAction(this, "Workbench");
    m_benchAction->setCheckable(true);
    m_benchAction->setToolTip("Try other layouts for this move, and leave the job as it is");
    connect(m_benchAction, &QAction::triggered, this, &ReshardPanel::switchToBench);
}

std::optional<Panel::Picture> ReshardPanel::picture(bool asSeen) const {
    if (asSeen || !m_scene)
        return m_view->picture(asSeen);
    const auto still = std::make_shared<ReshardScene>(
        m_story, ReshardScene::Options{.focus = onBench() ? m_benchFocus : selectedRank(document().state())});
    still->setPosition(m_scene->position());
    return Picture{still, {{}, still->size()}};
}

bool ReshardPanel::busy() const {
    return m_storyWork.busy() || m_trafficWork.busy() || m_player->moving();
}

bool ReshardPanel::onBench() const {
    const Workspace* workspace = document().workspace();
    return m_benchWanted || !workspace || (!workspace->plan && !annotatableProgram(*workspace));
}

void ReshardPanel::switchToBench(bool wanted) {
    if (wanted && m_subject && !onBench()) {
        m_bench = {m_subject->request, m_subject->cluster};
        m_bench.request.corrected = false;
        m_benchFocus.reset();
    }
    if (std::exchange(m_benchWanted, wanted) != wanted && isVisible())
        refresh(SelectionChange);
}

void ReshardPanel::refresh(Changes changes) {
    const Workspace* workspace = document().workspace();
    if (changes.testFlag(WorkspaceChange))
        loadJob();
    if (changes.testFlag(ThemeChange) || (!m_traffic.empty() && m_table->model()->rowCount() == 0))
        m_table->setMoves(workspace ? workspace->plan.get() : nullptr, m_traffic, document().theme());
    m_benchAction->setChecked(onBench());
    m_benchAction->setVisible(workspace && (workspace->plan || annotatableProgram(*workspace)));
    m_noMoves->setVisible(workspace && !m_benchAction->isVisible());
    m_benchBar->setVisible(onBench());
    m_jobBar->setVisible(!onBench());
    m_table->setVisible(!onBench() && workspace->plan && !workspace->plan->moves.empty());
    if (onBench())
        showBench();
    else if (!m_trafficWork.busy())
        showJob(changes.testFlag(CursorChange));
}

/// The job's moves may have been priced while the panel was hidden.
void ReshardPanel::showEvent(QShowEvent* event) {
    Panel::showEvent(event);
    refresh(SelectionChange);
}

void ReshardPanel::loadJob() {
    const WorkspacePtr workspace = document().state().workspace;
    m_traffic.clear();
    m_table->setMoves(nullptr, m_traffic, document().theme());
    m_subject.reset();
    m_storyWork.stop();
    m_trafficWork.stop();
    if (workspace && workspace->plan)
        m_trafficWork.start(
            [plan = workspace->plan, settings = moveSettingsOf(*workspace)](Progress& progress) {
                return trafficOf(*plan, settings.cluster, settings.corrected, settings.batch, progress.stopToken());
            },
            [this](std::vector<MoveTraffic> traffic) {
                m_traffic = std::move(traffic);
                // A hidden panel may have missed a newer job, which it loads when it is shown.
                if (isVisible())
                    refresh(ThemeChange | SelectionChange);
            });

    const ProgramPtr program = workspace ? annotatableProgram(*workspace) : nullptr;
    QStringList names;
    if (program)
        for (const Variable& variable : program->variables())
            if (variable.kind == VarKind::Dense && variable.shape && variable.dtype != DType::Unknown)
                names << qt(variable.name);
    m_tensors->clear();
    m_tensors->addItems(names);
    m_jobBar->setEnabled(program != nullptr);
    m_passesAction->setVisible(workspace && canAnnotateModel(*workspace) && routeOfModel(*workspace) == Route::Direct);
    m_jobPlanner->setCurrentIndex(program ? m_jobPlanner->findData(qt(workspace->scenario->planner)) : 0);
}

void ReshardPanel::showJob(bool cursorMoved) {
    std::optional<ReshardSubject> subject = subjectOf(document().state(), largestOf(m_traffic));
    m_table->mark(subject ? subject->move : std::nullopt);
    m_tensors->setCurrentIndex(subject ? m_tensors->findText(qt(subject->request.variable)) : -1);
    m_view->setEmptyText(
        m_passesAction->isVisible() ? "This model's stages were written directly, so no move was planned. Press Split "
                                      "by the Passes to see them."
        : m_jobBar->isEnabled()
            ? "This job moves no tensor between layouts. Choose a tensor above to annotate it, or open the workbench."
            : "This job has no planned moves between layouts. Open the workbench to try one of your own.");
    tell(std::move(subject));
    if (m_story && !m_storyWork.busy()) {
        if (m_scene->focus() != selectedRank(document().state()))
            layOutScene();
        if (cursorMoved)
            m_player->reset(static_cast<int>(m_story->beats.size()), beatsAtCursor(document().state(), *m_story));
    }
}

void ReshardPanel::showBench() {
    const QSignalBlocker quiet(m_perHost);
    m_shape->setText(qt(formatShape(m_bench.request.shape)));
    m_dtype->setCurrentText(qt(nameOf(m_bench.request.dtype)));
    m_benchPlanner->setCurrentText(qt(m_bench.request.planner));
    m_perHost->setValue(m_bench.cluster.devicesPerHost);
    m_corrected->setChecked(m_bench.request.corrected);
    m_corrected->setEnabled(m_bench.request.planner != "cheapest");
    tell(m_bench);
}

void ReshardPanel::readBenchFields() {
    const Result<Shape> shape = parseShape(m_shape->text().toStdString());
    if (!shape)
        return say(qt(asSentence(shape.error().message)));
    ReshardRequest& request = m_bench.request;
    request.shape = *shape;
    for (Layout* layout : {&request.from, &request.to})
        for (Placement& placement : layout->placements)
            if (placement.axis >= std::ssize(*shape))
                placement = Placement::replicate();
    request.dtype = parseDType(m_dtype->currentText().toStdString()).value();
    request.planner = m_benchPlanner->currentText().toStdString();
    request.corrected = m_corrected->isChecked();
    if (std::exchange(m_bench.cluster.devicesPerHost, m_perHost->value()) != m_perHost->value())
        m_bench.cluster.hosts.clear();
    if (m_story && sameMove(m_story->subject, m_bench))
        say({});
    if (onBench())
        showBench();
}

void ReshardPanel::tell(std::optional<ReshardSubject> subject) {
    if (subject && m_subject && sameMove(*subject, *m_subject))
        return;
    m_subject = std::move(subject);
    m_storyWork.stop();
    if (m_subject)
        m_storyWork.start([asked = *m_subject](Progress&) { return ReshardStory::make(asked); },
                          [this](const Result<ReshardStoryPtr>& story) { showStory(story); });
    else
        showStory(nullptr);
}

void ReshardPanel::showStory(const Result<ReshardStoryPtr>& story) {
    say(story ? QString() : qt(asSentence(story.error().message)));
    // On the workbench the last picture stays, for its chips are the way to mend the request.
    if (!story && onBench() && m_story)
        return;
    if (!story)
        m_view->setEmptyText("This move cannot be drawn.");
    m_story = story.value_or(nullptr);
    layOutScene();
    m_view->fit();
    const int beats = m_story ? static_cast<int>(m_story->beats.size()) : 0;
    m_player->reset(beats, m_story && isVisible() ? beatsAtCursor(document().state(), *m_story) : beats);
}

void ReshardPanel::layOutScene() {
    m_scene.reset();
    if (m_story) {
        const bool editable = onBench() || annotatableProgram(*document().workspace());
        m_scene = std::make_shared<ReshardScene>(
            m_story, ReshardScene::Options{.room = m_view->size(),
                                           .focus = onBench() ? m_benchFocus : selectedRank(document().state()),
                                           .editable = editable});
        m_scene->setPosition(m_player->position());
    }
    m_view->setScene(m_scene);
}

void ReshardPanel::say(const QString& note) {
    m_note->setText(note);
    m_note->setVisible(!note.isEmpty());
}

bool ReshardPanel::eventFilter(QObject*, QEvent* event) {
    if (event->type() == QEvent::Resize) {
        layOutScene();
    } else if (event->type() == QEvent::MouseMove && m_scene &&
               static_cast<QMouseEvent*>(event)->buttons() == Qt::NoButton) {
        const bool overChip =
            m_scene->controlAt(m_view->toScene(static_cast<QMouseEvent*>(event)->position())) != nullptr;
        m_view->setCursor(overChip ? Qt::PointingHandCursor : Qt::ArrowCursor);
    }
    return false;
}

Panel* makeReshardPanel(Document& document) {
    return new ReshardPanel(document);
}

} // namespace shardscope
