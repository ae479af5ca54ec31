#include "workspace/tables_sweep.h"

#include "base/text.h"
#include "base/units.h"
#include "io/ps_scenario.h"
#include "io/yaml_field.h"

#include <algorithm>
#include <functional>

namespace shardscope {
namespace {

const std::vector<std::string>& sweptModeNames() {
    static const std::vector<std::string> names = {"sync", "half_async", "async", "geo"};
    return names;
}

/// The child with this key, added if need be.
YamlField& ensuredField(YamlField& mapping, const std::string& key) {
    mapping.kind = YamlField::Kind::Mapping;
    const auto found = std::ranges::find(mapping.children, key, &YamlField::key);
    if (found != mapping.children.end())
        return *found;
    return mapping.children.emplace_back(YamlField{.key = key, .keyPlace = mapping.where, .where = mapping.where});
}

void setScalar(YamlField& mapping, const std::string& key, std::string value) {
    YamlField& field = ensuredField(mapping, key);
    field.kind = YamlField::Kind::Scalar;
    field.scalar = std::move(value);
}

void measureRun(const Workspace& workspace, SweepPoint& point) {
    point.time = workspace.recording->end;
    std::vector<int> counts;
    for (const ps::Series& series : workspace.ps->loss)
        for (const ps::Point& one : series.points) {
            const auto step = static_cast<std::size_t>(std::max(one.step, 0));
            point.losses.resize(std::max(point.losses.size(), step + 1));
            counts.resize(point.losses.size());
            point.losses[step] += (one.value - point.losses[step]) / ++counts[step];
        }
    // One batch's loss is noisy, so this is the mean over the last tenth of the steps.
    const std::size_t last = (point.losses.size() + 9) / 10;
    for (std::size_t seen = 0; seen < last; ++seen)
        point.loss =
            (seen == 0 ? 0 : point.loss) + point.losses.rbegin()[std::ptrdiff_t(seen)] / static_cast<double>(last);
    double sum = 0, pushes = 0;
    for (const ps::Series& series : workspace.ps->staleness)
        for (const ps::Point& one : series.points) {
            sum += one.value;
            ++pushes;
        }
    point.staleness = pushes > 0 ? sum / pushes : NAN;
}

SweepPoint pointOf(const Workspace& workspace) {
    SweepPoint point;
    for (const Finding& finding : workspace.findings)
        if (finding.severity != Severity::Info && std::ranges::count(point.codes, finding.code) == 0)
            point.codes.push_back(finding.code);
    const bool ran = workspace.ps && workspace.recording;
    const std::optional<ps::Load> load = ran                ? ps::loadAt(*workspace.ps, workspace.recording->end)
                                         : workspace.tables ? workspace.tables->load
                                                            : std::nullopt;
    if (!load) {
        const Finding* error = firstError(workspace.findings);
        point.problem = error != nullptr ? error->message : "There are no ids to count; name some data.";
        return point;
    }
    point.total = load->total();
    point.imbalance = load->imbalance();
    for (const ps::ServerLoad& server : load->byServer) {
        point.most.rows = std::max(point.most.rows, server.rows);
        point.most.stored = std::max(point.most.stored, server.stored);
        if (server.pulled + server.pushed > point.most.pulled + point.most.pushed)
            std::tie(point.most.pulled, point.most.pushed) = std::pair(server.pulled, server.pushed);
    }
    if (ran)
        measureRun(workspace, point);
    return point;
}

Result<Sweep> sweepWith(std::span<const SweepSetting> values, Progress& progress,
                        const std::function<Result<WorkspacePtr>(const SweepSetting&)>& open) {
    Sweep sweep{.key = values.front().key};
    for (const SweepSetting& value : values) {
        const Result<WorkspacePtr> opened = open(value);
        if (progress.stopRequested())
            return cancelled();
        SweepPoint& point =
            sweep.points.emplace_back(opened ? pointOf(**opened) : SweepPoint{.problem = opened.error().text()});
        point.label = value.key == SweepKey::Mode ? sweptModeNames()[value.value] : std::to_string(value.value);
        sweep.ran |= point.time != kNever;
    }
    if (std::ranges::none_of(sweep.points, &std::string::empty, &SweepPoint::problem)) {
        std::string_view problem = sweep.points.front().problem;
        problem.remove_suffix(problem.ends_with('.') ? 1 : 0);
        return fail("{}", problem);
    }
    return sweep;
}

} // namespace

const std::vector<std::string>& sweepKeyNames() {
    static const std::vector<std::string> names = {"servers", "trainers", "mode", "geo_steps", "seed"};
    return names;
}

Result<std::vector<SweepSetting>> parseSweep(std::string_view text) {
    const std::size_t equals = text.find('=');
    std::string name = lowerCase(trimmed(text.substr(0, equals)));
    std::ranges::replace(name, '-', '_');
    name = name == "k_steps" || name == "geo_step" ? "geo_steps"
           : name == "modes"                       ? "mode"
           : name == "seeds"                       ? "seed"
                                                   : name;
    const auto found = std::ranges::find(sweepKeyNames(), name);
    if (equals == std::string_view::npos || found == sweepKeyNames().end())
        return fail("a sweep is written as servers=4,8,16, and can vary {}", listInWords(sweepKeyNames()));
    const auto key = static_cast<SweepKey>(found - sweepKeyNames().begin());
    const std::int64_t least = key == SweepKey::Seed ? 0 : 1;
    const std::int64_t most = key == SweepKey::Servers || key == SweepKey::Trainers ? 4096 : 1'000'000'000;
    std::vector<SweepSetting> values;
    for (const std::string_view part : split(text.substr(equals + 1), ',')) {
        std::string word = lowerCase(trimmed(part));
        std::ranges::replace(word, '-', '_');
        const auto mode = std::ranges::find(sweptModeNames(), word);
        const std::int64_t number = parseInteger(part).value_or(-1);
        if (key == SweepKey::Mode && mode == sweptModeNames().end())
            return fail("'{}' is no mode; there are {}", trimmed(part), listInWords(sweptModeNames()));
        if (key != SweepKey::Mode && (number < least || number > most))
            return fail("{} must be from {} to {}, but is '{}'", name, least, formatCount(most), trimmed(part));
        values.push_back({key, key == SweepKey::Mode ? mode - sweptModeNames().begin() : number});
    }
    return values;
}

void applySetting(const SweepSetting& setting, TablesRequest& request) {
    if (setting.key == SweepKey::Servers)
        request.servers = static_cast<int>(setting.value);
    if (setting.key == SweepKey::Trainers)
        request.trainers = static_cast<int>(setting.value);
    if (setting.key == SweepKey::Mode)
        request.mode = static_cast<ps::Mode>(setting.value);
    if (setting.key == SweepKey::GeoSteps) {
        request.geoSteps = setting.value;
        request.mode = ps::Mode::Geo;
    }
}

void applySetting(const SweepSetting& setting, Scenario& scenario) {
    if (setting.key == SweepKey::Seed) {
        scenario.seed = static_cast<std::uint64_t>(setting.value);
        return;
    }
    YamlField section = scenario.section("ps") != nullptr ? *scenario.section("ps") : YamlField{.key = "ps"};
    if (setting.key == SweepKey::Servers || setting.key == SweepKey::Trainers) {
        setScalar(section, sweepKeyNames()[static_cast<std::size_t>(setting.key)], std::to_string(setting.value));
    } else {
        const bool steps = setting.key == SweepKey::GeoSteps;
        const bool geo = steps || static_cast<ps::Mode>(setting.value) == ps::Mode::Geo;
        constexpr std::int64_t kUsualSteps = 10;
        const Result<PsSection> before = readPsSection(section, scenario.file, true);
        const std::int64_t given = before && before->config.kSteps > 0 ? before->config.kSteps : kUsualSteps;
        setScalar(section, "mode", geo ? "geo" : sweptModeNames()[setting.value]);
        setScalar(section, "geo_steps", std::to_string(steps ? setting.value : geo ? given : 0));
    }
    scenario.sections["ps"] = std::make_shared<const YamlField>(std::move(section));
}

Result<Sweep> sweepScenario(const Scenario& scenario, const OpenOptions& options, std::span<const SweepSetting> values,
                            Progress& progress) {
    return sweepWith(values, progress, [&](const SweepSetting& value) {
        Scenario changed = scenario;
        applySetting(value, changed);
        return openScenario(changed, options, progress);
    });
}

Result<Sweep> sweepRequest(const TablesRequest& request, std::span<const SweepSetting> values, Progress& progress) {
    if (values.front().key == SweepKey::Seed)
        return fail("a seed changes only a run; sweep it on a scenario with a program");
    return sweepWith(values, progress, [&](const SweepSetting& value) {
        TablesRequest changed = request;
        applySetting(value, changed);
        return openTables(changed, progress);
    });
}

TextTable tableOfSweep(const Sweep& sweep, bool exact) {
    const std::string unknown(exact ? "" : kUnknownText);
    const auto real = [&](double value, int digits) {
        return std::isnan(value) ? unknown : exact ? fmt::format("{}", value) : fmt::format("{:.{}f}", value, digits);
    };
    const auto bytes = [&](Bytes value) {
        return value < 0 ? unknown : exact ? std::to_string(value) : formatBytes(value);
    };
    const auto count = [&](std::int64_t value) { return exact ? std::to_string(value) : formatCount(value); };
    TextTable table{.header = {sweepKeyNames()[static_cast<std::size_t>(sweep.key)], "pulled", "pushed", "requests",
                               "busiest server", "over mean", "most rows"}};
    if (sweep.ran)
        table.header.insert(table.header.end(), {exact ? "time_ns" : "time", "loss", "staleness"});
    else
        table.header.emplace_back("most stored");
    table.header.emplace_back("findings");
    for (const SweepPoint& point : sweep.points) {
        std::vector<std::string>& row = table.rows.emplace_back(std::vector{point.label});
        if (!point.problem.empty()) {
            row.resize(table.header.size(), unknown);
            row.back() = point.problem;
            continue;
        }
        row.insert(row.end(),
                   {bytes(point.total.pulled), bytes(point.total.pushed), count(point.total.requests),
                    bytes(point.most.pulled + point.most.pushed), real(point.imbalance, 2), count(point.most.rows)});
        if (sweep.ran)
            row.insert(row.end(), {exact ? std::to_string(point.time) : formatTime(point.time), real(point.loss, 4),
                                   real(point.staleness, 1)});
        else
            row.push_back(bytes(point.most.stored));
        row.push_back(join(point.codes, ", "));
    }
    return table;
}

} // namespace shardscope
