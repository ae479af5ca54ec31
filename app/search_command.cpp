#include "app/model_summary.h"
#include "app/prediction_json.h"
#include "app/qt_start.h"
#include "base/text.h"
#include "base/units.h"
#include "io/cluster_file.h"
#include "io/files.h"
#include "io/model_scenario.h"
#include "io/yaml_field.h"
#include "ui/scene/export.h"
#include "ui/scene/layouts_scene.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

class SearchCommand final : public Command {
public:
    std::string name() const override { return "search"; }
    std::string summary() const override { return "Rank the layouts of a built-in model that fit a cluster"; }

    std::vector<Option> options() override {
        std::vector<Option> all = {
            {"input", "A scenario with a 'model', or its folder", &m_input, true},
            {"--cluster", "A preset or a cluster file", &m_cluster},
            {"--devices", "How many devices to use; by default the scenario's", &m_limits["devices"]},
            {"--top", "How many layouts to list: 10 by default, and all that fit with --json", &m_top},
            {"--plot", "Draw time against memory into this PNG, SVG or PDF", &m_plot},
            {"--theme", "The plot's colours; light by default", &m_theme, false, {"light", "dark"}},
            {"--out", "Write the fastest layout's scenario to this file", &m_out}};
        for (const std::string& key : searchChoiceKeys())
            all.push_back(
                {flagOf(key), fmt::format("Try only these values of {}, with commas between", key), &m_limits[key]});
        return all;
    }

    Result<Report> run(Progress& progress) override {
        if (m_top && *m_top < 1)
            return fail("--top is {}, but must be at least 1", *m_top);
        if (!m_plot.empty())
            SS_TRY(pictureFormatOf(m_plot));
        std::error_code ignored;
        const fs::path file =
            fs::is_directory(m_input, ignored) ? fs::path(m_input) / "scenario.yaml" : fs::path(m_input);
        Scenario scenario = SS_TRY(readScenario(file));
        if (scenario.section("model") == nullptr)
            return fail(Location{file.string()},
                        "layouts are searched for a built-in model, and this scenario has no 'model'");
        const SearchSpace space = SS_TRY(spaceOf(scenario));
        if (!m_cluster.empty())
            scenario.cluster =
                fs::is_regular_file(m_cluster, ignored) ? fs::absolute(m_cluster, ignored).string() : m_cluster;
        const Cluster cluster = SS_TRY(loadCluster(scenario.cluster.empty() ? "a100" : scenario.cluster));
        Result<SearchResult> found = searchLayouts(SS_TRY(readModelJob(scenario)), space, cluster, progress);
        if (!found)
            return failAt({file.string()}, found.error());
        const auto result = std::make_shared<const SearchResult>(std::move(*found));

        Report report = reportOf(*result, cluster);
        if (!m_plot.empty())
            SS_TRY(draw(result, cluster));
        if (!m_out.empty() && result->fitting > 0)
            SS_TRY(writeFile(m_out, writeScenario(withLayout(scenario, result->candidates.front().job),
                                                  fs::absolute(m_out, ignored).parent_path())));
        return report;
    }

private:
    static std::string flagOf(std::string key) {
        std::ranges::replace(key, '_', '-');
        return "--" + key;
    }

    /// A flag replaces the scenario's key of the same name, and is checked as that is.
    Result<SearchSpace> spaceOf(const Scenario& scenario) const {
        SearchSpace space = SS_TRY(readSearchSpace(scenario));
        for (const auto& [key, text] : m_limits) {
            if (text.empty())
                continue;
            YamlField list{.kind = YamlField::Kind::List, .key = flagOf(key)};
            for (const std::string_view item : split(text, ','))
                list.children.push_back({YamlField::Kind::Scalar, list.key, std::string(trimmed(item))});
            SS_TRY(narrowSearch(space, key, list.children.size() == 1 ? list.children.front() : list));
        }
        if (m_limits.at("devices").empty() && scenario.section("parallel") == nullptr &&
            scenario.section("search") == nullptr)
            return fail(Location{scenario.file.string()}, "nothing says how many devices there are; give --devices");
        return space;
    }

    Report reportOf(const SearchResult& result, const Cluster& cluster) const {
        const Candidate& first = result.candidates.front();
        Report report;
        report.json = {{"model", nameOf(first.job.model.type)},
                       {"parameters", first.prediction.parameters},
                       {"devices", result.devices},
                       {"memory_limit_bytes", result.memoryLimit > 0 ? Json(result.memoryLimit) : Json()},
                       {"tried", result.candidates.size()},
                       {"fitting", result.fitting},
                       {"prediction", predictionJson(predictionOf(cluster))},
                       {"layouts", Json::array()}};
        TextTable table{.header = {"#", "step", "memory", "MFU", "dp", "mp", "pp", "micro-batch", "with"}};
        const std::size_t listed = std::min<std::size_t>(result.fitting, m_top.value_or(wantsJson ? INT64_MAX : 10));
        for (const Candidate& one : std::span(result.candidates).first(listed)) {
            report.json["layouts"].push_back(layoutJson(one.job, one.prediction));
            report.json["layouts"].back()["best_for_its_memory"] = one.onFrontier;
            const ParallelLayout& layout = one.job.layout;
            table.rows.push_back({formatCount(std::ssize(table.rows) + 1), formatTime(one.prediction.stepTime),
                                  formatBytes(one.prediction.memory.total()), formatPercent(one.prediction.utilization),
                                  formatCount(layout.dp), formatCount(layout.mp), formatCount(layout.pp),
                                  formatCount(one.job.model.microBatch), describeExtras(one.job)});
        }
        report.text = fmt::format("{}, on {}: {}.\n", describeModel(first.job.model, first.prediction.parameters),
                                  formatCount(result.devices, "device"), summarizeSearch(result).toStdString());
        if (listed > 0)
            report.text += fmt::format("{}Times are {}.\n", formatTable(table, "  "), predictionOf(cluster).summary());
        else
            report.findings.push_back(
                {.severity = Severity::Error,
                 .code = "nothing_fits",
                 .message = fmt::format("No layout fits: the smallest needs {} on a device.",
                                        formatBytes(first.prediction.memory.total())),
                 .evidence = {asSentence("it is " + describeLayout(first.job)),
                              asSentence(describeMemory(first.prediction.memory))},
                 .fix = "Use more devices, a 16-bit dtype, flash_attention or a shorter sequence."});
        return report;
    }

    Result<void> draw(const std::shared_ptr<const SearchResult>& result, const Cluster& cluster) const {
        const auto application = startQtForPictures();
        const auto scene = makeSearchPicture(result, cluster);
        SS_TRY(exportPicture(*scene, {{}, scene->size()}, m_theme == "dark" ? Theme::dark() : Theme::light(), m_plot));
        return {};
    }

    std::string m_input, m_cluster, m_plot, m_theme, m_out;
    std::optional<std::int64_t> m_top;
    /// By the key of the scenario's `search`.
    std::map<std::string, std::string> m_limits;
};

} // namespace

std::unique_ptr<Command> makeSearchCommand() {
    return std::make_unique<SearchCommand>();
}

} // namespace shardscope
