#include "base/text.h"
#include "io/csv.h"
#include "io/files.h"
#include "ui/scene/tables_plots.h"
#include "ui/tables/grid.h"
#include "ui/tables/page.h"
#include "ui/widgets/elided_label.h"
#include "ui/widgets/file_dialogs.h"

#include <QBoxLayout>
#include <QComboBox>
#include <QLineEdit>
#include <QPushButton>
#include <QTimer>

namespace shardscope {
namespace {

class SweepPage : public TablesPage {
public:
    explicit SweepPage(TablesContext shared) : TablesPage(std::move(shared)) {
        m_key->addItems({"Servers", "Trainers", "Mode", "GEO steps", "Seed"});
        m_key->setAccessibleName("Setting to vary");
        m_values->setAccessibleName("Values to try");
        m_values->setMaximumWidth(240);
        auto* controls = new QHBoxLayout;
        for (QWidget* control : std::initializer_list<QWidget*>{m_key, m_values, m_run, m_save})
            controls->addWidget(control);
        controls->addWidget(m_status, 1);
        auto* layout = new QVBoxLayout(this);
        layout->setContentsMargins(12, 4, 8, 0);
        layout->addLayout(controls);
        layout->addWidget(m_table);
        layout->addWidget(m_canvas, 1);

        const auto suggest = [this](int key) {
            m_values->setText(
                QStringList{"1, 2, 4, 8", "1, 2, 4", "sync, async, geo", "1, 4, 16", "0, 1, 2"}.value(key));
        };
        suggest(0);
        connect(m_key, &QComboBox::currentIndexChanged, this, suggest);
        connect(m_values, &QLineEdit::returnPressed, this, [this] { start(); });
        connect(m_run, &QPushButton::clicked, this, [this] {
            if (m_task.busy())
                stop("Cancelled.");
            else
                start();
        });
        connect(m_save, &QPushButton::clicked, this, [this] { save(); });
        m_ticker.setInterval(200);
        connect(&m_ticker, &QTimer::timeout, this, [this] {
            if (const Progress* progress = m_task.progress())
                m_status->setText(qt(progress->phase()) + "…");
        });
        m_canvas->resized = [this] { layOutPlots(); };
        m_table->opened = [this](int row) { adopt(row); };
        showSweep();
    }

    void refresh() override {
        subjectChanged();
        // A sweep outlives opening one of its values, but not opening other files.
        if (std::exchange(m_paths, state().workspace->paths) != state().workspace->paths) {
            stop({});
            m_sweep.reset();
            showSweep();
        }
    }

    bool busy() const override { return m_task.busy(); }
    std::optional<Panel::Picture> picture() const override { return m_canvas->picture(); }
    void takeInput() override { m_values->setFocus(); }

private:
    void start() {
        const Result<std::vector<SweepSetting>> values =
            parseSweep(sweepKeyNames()[m_key->currentIndex()] + "=" + m_values->text().toStdString());
        if (!values)
            return stop(qt(asSentence(values.error().message)));
        m_run->setText("Cancel");
        m_ticker.start();
        m_task.start(
            [workspace = state().workspace, tried = *values](Progress& progress) {
                return workspace->scenario ? sweepScenario(*workspace->scenario, workspace->options, tried, progress)
                                           : sweepRequest(workspace->tables->request, tried, progress);
            },
            [this, tried = *values](Result<Sweep> sweep) {
                stop(sweep ? "Double-click a row to open it." : qt(asSentence(sweep.error().text())));
                if (!sweep)
                    return;
                m_sweep = std::move(*sweep);
                m_tried = tried;
                showSweep();
            });
    }

    void stop(const QString& status) {
        m_task.stop();
        m_ticker.stop();
        m_run->setText("Run Sweep");
        m_status->setText(status);
    }

    void save() {
        const QString file = askForFile(this, "Save the Sweep", "sweep.csv", "CSV");
        if (file.isEmpty() || !m_sweep)
            return;
        const Result<void> written = writeFile(file.toStdString(), encodeCsv(tableOfSweep(*m_sweep, true)));
        m_status->setText(written ? "Saved to " + file : qt(written.error().text()));
    }

    void showSweep() {
        m_save->setEnabled(m_sweep.has_value());
        m_table->setVisible(m_sweep.has_value());
        if (m_sweep) {
            TextTable table = tableOfSweep(*m_sweep);
            const int last = static_cast<int>(table.header.size()) - 1;
            m_table->setFixedHeight(
                (std::min(static_cast<int>(table.rows.size()), 5) + 1) * (fontMetrics().height() + 6) + 8);
            m_table->setContent(std::move(table), {0, last});
        }
        layOutPlots();
    }

    void layOutPlots() {
        m_canvas->setScene(m_sweep ? std::make_shared<PlotGridScene>(sweepPlots(*m_sweep), m_canvas->size()) : nullptr,
                           "Choose a setting and its values, and run the sweep to compare them");
    }

    void adopt(int row) {
        const Workspace& workspace = *state().workspace;
        if (workspace.scenario) {
            Scenario scenario = *workspace.scenario;
            applySetting(m_tried[row], scenario);
            document().edit(scenario, "Change " + m_key->itemText(static_cast<int>(m_tried[row].key)));
        } else {
            TablesRequest request = workspace.tables->request;
            applySetting(m_tried[row], request);
            document().derive([request](Progress& progress) { return openTables(request, progress); }, "Change Tables");
        }
        context().turnTo(TablesTab::Traffic);
    }

    QComboBox* m_key = new QComboBox;
    QLineEdit* m_values = new QLineEdit;
    QPushButton* m_run = new QPushButton("Run Sweep");
    QPushButton* m_save = new QPushButton("Save CSV…");
    ElidedLabel* m_status = new ElidedLabel(document());
    Grid* m_table = new Grid(document(), "Results of the sweep");
    SceneCanvas* m_canvas = new SceneCanvas(document(), "Plots of the sweep");
    std::vector<std::filesystem::path> m_paths;
    std::vector<SweepSetting> m_tried;
    std::optional<Sweep> m_sweep;
    QTimer m_ticker;
    BackgroundTask m_task;
};

} // namespace

TablesPage* makeSweepPage(TablesContext context) {
    return new SweepPage(std::move(context));
}

} // namespace shardscope
