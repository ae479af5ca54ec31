#include "workspace/budgets.h"

#include "analysis/resource_use.h"
#include "base/text.h"
#include "base/units.h"
#include "io/faults.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

/// A figure before and now. Negative or `kNever` is unknown.
using BeforeAndNow = std::array<std::int64_t, 2>;

void checkLimit(const std::optional<Budgets::Limit>& limit, BeforeAndNow figure, std::string key, std::string_view what,
                std::string (*format)(std::int64_t), std::vector<Finding>& findings) {
    if (!limit)
        return;
    const auto known = [](std::int64_t amount) { return amount >= 0 && amount != kNever; };
    Finding finding{.severity = Severity::Error, .code = "over_budget", .details = {{"budget", std::move(key)}}};
    if (!known(figure[1]) || (limit->relative && !known(figure[0]))) {
        finding.message = fmt::format("{} is not known, so its budget cannot be met.", what);
        return findings.push_back(std::move(finding));
    }
    const auto most = std::llround(
        limit->relative ? std::min(static_cast<double>(figure[0]) * (1 + limit->amount), 1e18) : limit->amount);
    if (figure[1] <= most)
        return;
    finding.message = fmt::format("{} is {}, which is {} over the budget of {}.", what, format(figure[1]),
                                  format(figure[1] - most), format(most));
    finding.details.insert(finding.details.end(), {{"limit", std::int64_t{most}}, {"actual", figure[1]}});
    findings.push_back(std::move(finding));
}

std::vector<Finding> checkLimits(const Budgets& budgets, BeforeAndNow sent, BeforeAndNow memory,
                                 BeforeAndNow stepTime) {
    std::vector<Finding> findings;
    checkLimit(budgets.bytes, sent, "bytes", "The traffic of a step", formatBytes, findings);
    checkLimit(budgets.memory, memory, "memory", "The peak memory", formatBytes, findings);
    checkLimit(budgets.stepTime, stepTime, "step_time", "The step time", formatTime, findings);
    return findings;
}

} // namespace

std::optional<Budgets::Limit> parseLimit(std::string_view text, bool isTime) {
    text = trimmed(text);
    if (text.ends_with('%')) {
        text.remove_prefix(text.starts_with('+') ? 1 : 0);
        const auto percent = parseReal(text.substr(0, text.size() - 1));
        return percent && *percent > -100 && std::isfinite(*percent)
                   ? std::optional(Budgets::Limit{*percent / 100, true})
                   : std::nullopt;
    }
    const auto amount = isTime ? parseDuration(text) : parseBytes(text);
    return amount && *amount >= 0 ? std::optional(Budgets::Limit{static_cast<double>(*amount)}) : std::nullopt;
}

std::vector<Finding> checkBudgets(const Budgets& budgets, const Workspace& workspace) {
    if (!budgets.bytes && !budgets.memory && !budgets.stepTime)
        return {};
    const ResourceUse use = resourceUseOf(*workspace.recording);
    const Run* run = workspace.run.get();
    return checkLimits(budgets, {-1, use.sent}, {-1, std::max(use.peakMemory, run ? run->peakMemory : -1)},
                       {-1, run ? run->stepTime : kNever});
}

std::vector<Finding> checkBudgets(const Budgets& budgets, const RunComparison& comparison) {
    std::vector<Finding> findings = checkLimits(budgets, comparison.recordings.sent.bytes,
                                                comparison.recordings.peakMemory.bytes, comparison.stepTime);
    if (!budgets.difference)
        return findings;
    const auto over = std::ranges::find_if(comparison.values, [&](const ValueChange& change) {
        return change.kind > ValueChange::Kind::Differs || change.largest > *budgets.difference;
    });
    if (over == comparison.values.end() && !comparison.values.empty())
        return findings;
    Finding finding{.severity = Severity::Error,
                    .code = "over_budget",
                    .message = "There is no fetched value or parameter to compare, so their budget cannot be met.",
                    .details = {{"budget", std::string("difference")}}};
    if (over != comparison.values.end()) {
        const std::string name =
            fmt::format("'{}'{}", over->name, over->step ? fmt::format(" in step {}", *over->step + 1) : "");
        finding.message =
            over->kind == ValueChange::Kind::Differs
                ? fmt::format("{} differs by {:.3g}, and the budget is {:g}.", name, over->largest, *budgets.difference)
                : fmt::format("{} cannot be compared ({}), so its budget cannot be met.", name, nameOf(over->kind));
        finding.place = {.step = over->step, .variable = over->name};
    }
    findings.push_back(std::move(finding));
    return findings;
}

} // namespace shardscope
