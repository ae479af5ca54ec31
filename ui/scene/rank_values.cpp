#include "ui/scene/rank_values.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

constexpr std::size_t kMostRanks = 32;
/// Without numbers a rank's box says little, and many would push the facts below them off the screen.
constexpr std::size_t kMostRanksOfShapes = 4;

const Variable* variableOn(const Recording& recording, ProcessId process, const std::string& name) {
    const std::int32_t index = process < 0 ? -1 : recording.processes[process].program;
    const VarId id = index < 0 ? kNoVar : recording.programs[index]->find(name);
    return id == kNoVar ? nullptr : &recording.programs[index]->variable(id);
}

/// The whole shape is the sum of the pieces along each split axis, which also holds for uneven ones. Where a piece is
/// yet to be written, the pieces are taken to be equal.
std::optional<Shape> wholeShapeOf(const RankValues& values, const Recording& recording, const RankValue& mine) {
    const Layout& layout = *values.layout;
    const Shape& local = mine.version->value.tensor().shape();
    for (const Placement& placement : layout.placements)
        if (placement.isShard() && placement.axis >= std::ssize(local))
            return std::nullopt;
    Shape whole = layout.wholeShape(local);
    for (int axis = 0; axis < std::ssize(layout.placements); ++axis) {
        const Placement& placement = layout.placements[axis];
        if (!placement.isShard() || std::ranges::count(layout.placements, placement) > 1)
            continue;
        std::int64_t length = 0;
        std::int64_t found = 0;
        const std::vector<Rank> group = layout.mesh.groupAlong(recording.processes[mine.process].rank, axis);
        for (const RankValue& other : values.ranks)
            if (other.version && other.version->value.tensor().shape().size() == local.size() &&
                std::ranges::count(group, recording.processes[other.process].rank) > 0) {
                length += other.version->value.tensor().shape()[placement.axis];
                ++found;
            }
        if (found == std::ssize(group))
            whole[placement.axis] = length;
    }
    return whole;
}

void findRegions(RankValues& values, const Recording& recording) {
    for (RankValue& one : values.ranks) {
        const Rank rank = recording.processes[one.process].rank;
        if (!one.version || one.version->value.kind() != Value::Kind::Dense || !one.version->value.tensor().sized() ||
            !values.layout->mesh.contains(rank))
            continue;
        if (const std::optional<Shape> whole = wholeShapeOf(values, recording, one))
            if (Region region = values.layout->regionOf(*whole, rank);
                shapeOf(region) == one.version->value.tensor().shape())
                one.region = std::move(region);
    }
}

ValueStatistics statisticsOf(const Tensor& tensor, const RankValues* earlier) {
    if (earlier != nullptr)
        for (const RankValue& old : earlier->ranks)
            if (old.elements() != nullptr && old.elements()->identity() == tensor.identity())
                return old.statistics;
    return ValueStatistics::of(tensor);
}

} // namespace

ValueStatistics ValueStatistics::of(const Tensor& tensor) {
    ValueStatistics found{.least = HUGE_VAL, .greatest = -HUGE_VAL};
    double sum = 0;
    tensor.visit([&](const auto& elements) {
        for (const auto element : elements) {
            const auto value = static_cast<double>(element);
            if (!std::isfinite(value)) {
                ++(std::isnan(value) ? found.nans : found.infinities);
                continue;
            }
            ++found.finite;
            sum += value;
            found.least = std::min(found.least, value);
            found.greatest = std::max(found.greatest, value);
        }
    });
    found.mean = found.finite > 0 ? sum / static_cast<double>(found.finite) : 0;
    return found;
}

void ValueStatistics::add(const ValueStatistics& other) {
    nans += other.nans;
    infinities += other.infinities;
    if (other.finite == 0)
        return;
    least = finite > 0 ? std::min(least, other.least) : other.least;
    greatest = finite > 0 ? std::max(greatest, other.greatest) : other.greatest;
    finite += other.finite;
    mean += (other.mean - mean) * (static_cast<double>(other.finite) / static_cast<double>(finite));
}

std::string ValueStatistics::text() const {
    std::vector<std::string> parts;
    if (finite > 0)
        parts = {"min " + formatNumber(least), "max " + formatNumber(greatest), "mean " + formatNumber(mean)};
    if (nans > 0)
        parts.push_back(formatCount(nans) + " NaN");
    if (infinities > 0)
        parts.push_back(formatCount(infinities) + " Inf");
    return join(parts, ", ");
}

const Tensor* RankValue::elements() const {
    const Tensor* tensor = version ? &version->value.tensor() : nullptr;
    return tensor != nullptr && tensor->known() && tensor->count() > 0 ? tensor : nullptr;
}

std::string RankValue::absence() const {
    if (!version || version->value.missing())
        return "not written yet";
    const Value& value = version->value;
    if (value.kind() == Value::Kind::Array || value.kind() == Value::Kind::Opaque)
        return describe(value);
    return value.tensor().count() == 0 ? "empty" : value.tensor().sized() ? "shape only" : "size unknown";
}

bool RankValue::changedAt(std::int64_t index) const {
    if (!before.known())
        return false;
    if (isInteger(before.dtype()))
        return before.integerAt(index) != elements()->integerAt(index);
    const double was = before.at(index);
    const double is = elements()->at(index);
    return was != is && !(std::isnan(was) && std::isnan(is));
}

Moment latestOpEnd(const Recording& recording, ProcessId process, Moment moment) {
    Moment latest = 0;
    for (const LaneId lane : recording.processes[process].lanes) {
        std::optional<Span> span = latestSpan(recording, lane, 0, moment);
        if (span && (span->open || span->end > moment))
            span = latestSpan(recording, lane, 0, span->start);
        if (span)
            latest = std::max(latest, span->end);
    }
    return latest;
}

const Layout* findLayout(const Workspace& workspace, const std::string& variable, ProcessId process) {
    const Variable* own = workspace.recording ? variableOn(*workspace.recording, process, variable) : nullptr;
    if (own != nullptr && own->layout && !own->layout->mesh.empty())
        return &*own->layout;
    const auto found = workspace.layouts.find(variable);
    return found == workspace.layouts.end() ? nullptr : &found->second;
}

RankValues gatherValues(const ViewState& state, const std::string& variable, ProcessId focus,
                        const RankValues* earlier) {
    RankValues values{.variable = variable};
    const Recording* recording = state.workspace ? state.workspace->recording.get() : nullptr;
    if (recording == nullptr || !recording->values || variable.empty())
        return values;
    if (const Layout* layout = findLayout(*state.workspace, variable, focus))
        values.layout = *layout;

    std::vector<ProcessId> holders;
    for (ProcessId process = 0; process < std::ssize(recording->processes); ++process) {
        // A pipeline stage may declare a variable that only another stage ever writes.
        const bool mayHold = process == focus || variableOn(*recording, process, variable) != nullptr ||
                             std::ssize(recording->processes) <= std::ptrdiff_t(kMostRanks);
        if (mayHold && (holders.size() >= kMostRanks || recording->values->peek(process, variable, recording->end)))
            holders.push_back(process);
    }
    if (holders.empty() && variableOn(*recording, focus, variable) != nullptr)
        holders.push_back(focus);
    values.holders = std::ssize(holders);
    const auto place = static_cast<std::size_t>(std::ranges::find(holders, focus) - holders.begin());
    const bool onlyShapes = state.workspace->job && state.workspace->job->fidelity == Fidelity::Shapes;
    const std::size_t shown = onlyShapes ? kMostRanksOfShapes : kMostRanks;
    const std::size_t first = place < holders.size() ? place / shown * shown : 0;

    for (std::size_t i = first; i < std::min(holders.size(), first + shown); ++i) {
        const ProcessId process = holders[i];
        RankValue one{.process = process,
                      .name = recording->processes[process].name,
                      .version = recording->values->peek(process, variable, state.cursor)};
        const Moment lastEnd = latestOpEnd(*recording, process, state.cursor);
        one.justChanged = one.version && one.version->writer && one.version->written >= lastEnd;
        if (const Tensor* now = one.elements()) {
            one.statistics = statisticsOf(*now, earlier);
            values.statistics.add(one.statistics);
            const auto old =
                one.justChanged ? recording->values->peek(process, variable, one.version->written - 1) : std::nullopt;
            if (old && old->value.tensor().shape() == now->shape() && old->value.tensor().dtype() == now->dtype())
                one.before = old->value.tensor();
        }
        values.ranks.push_back(std::move(one));
    }
    if (values.layout)
        findRegions(values, *recording);
    return values;
}

std::string formatNumber(double value) {
    if (!std::isfinite(value))
        return std::isnan(value) ? "NaN" : value > 0 ? "Inf" : "-Inf";
    return value == std::trunc(value) && std::abs(value) < 1e7 ? fmt::format("{:.0f}", value)
                                                               : fmt::format("{:.4g}", value);
}

std::string formatElement(const Tensor& tensor, std::int64_t index, bool exact) {
    if (tensor.dtype() == DType::Bool)
        return tensor.integerAt(index) != 0 ? "true" : "false";
    if (isInteger(tensor.dtype()))
        return std::to_string(tensor.integerAt(index));
    const double value = tensor.at(index);
    if (!exact || !std::isfinite(value))
        return formatNumber(value);
    return tensor.dtype() == DType::Float64 ? fmt::format("{}", value) : fmt::format("{}", static_cast<float>(value));
}

} // namespace shardscope
