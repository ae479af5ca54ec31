#include "debug/breakpoint.h"

#include "analysis/provenance.h"
#include "base/text.h"
#include "base/units.h"
#include "ops/communication.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace shardscope {
namespace {

using BreakKind = Breakpoint::Kind;

Result<Condition> parseCondition(std::string_view text, const Workspace& workspace) {
    const std::size_t at = text.find_first_of("<>=!");
    if (at == std::string_view::npos)
        return fail("a condition compares a value with a number, as in 'max(h) > 100', but this is '{}'", text);
    Condition condition{SS_TRY(parseExpression(text.substr(0, at), workspace))};
    const std::size_t length = text.substr(at + 1).starts_with('=') ? 2 : 1;
    condition.relation = text.substr(at, length) == "=" ? "==" : text.substr(at, length);
    const std::string_view right = trimmed(text.substr(at + length));
    const auto bytes = condition.left.kind == Expression::Kind::Memory ? parseBytes(right) : std::nullopt;
    const auto number = bytes ? static_cast<double>(*bytes) : parseReal(right);
    if (!number || condition.relation == "!")
        return fail("'{}' must end in <, <=, >, >=, == or != and a number", text);
    if (condition.left.kind == Expression::Kind::Row)
        return fail("a row is not one number; stop at it with 'key {}'", condition.left.key);
    if (condition.left.kind == Expression::Kind::Whole)
        for (const ProgramPtr& program : workspace.recording->programs)
            if (const VarId id = program->find(condition.left.variable);
                id != kNoVar && program->variable(id).shape && elementCount(*program->variable(id).shape) > 1)
                return fail("'{0}' has many elements; compare one, as in '{0}[0]', or a figure such as 'max({0})'",
                            condition.left.variable);
    condition.right = *number;
    return condition;
}

/// Marks the sites that `wanted` picks, and says whether there are any.
bool chooseSites(Breakpoint& breakpoint, const Recording& recording, const std::function<bool(SiteId)>& wanted) {
    for (SiteId site = 0; site < recording.sites.size(); ++site)
        breakpoint.sites.push_back(recording.sites[site].kind != SpanKind::Wait &&
                                   recording.sites[site].kind != SpanKind::Run && wanted(site));
    return std::ranges::count(breakpoint.sites, true) > 0;
}

std::vector<std::string> siteNames(const Recording& recording) {
    std::set<std::string> names;
    for (const Site& site : recording.sites)
        names.insert(site.name);
    return {names.begin(), names.end()};
}

bool isNamed(const Recording& recording, SiteId site, std::string_view name) {
    const Op* op = opOf(recording, site);
    return recording.sites[site].name == name || kindOf(recording, site) == name ||
           (op != nullptr && (op->type == name || op->shortType() == name));
}

bool isStartup(const Recording& recording, const Site& site) {
    return site.program >= 0 && std::ranges::count(recording.processes, site.program, &Process::program) == 0;
}

Result<void> chooseOps(Breakpoint& breakpoint, std::string_view text, const Recording& recording) {
    const bool inStartup = text.starts_with("startup ");
    const std::vector<std::string_view> parts = split(text.substr(inStartup ? 8 : 0), ':');
    const auto block = parts.size() == 2 ? parseInteger(parts[0]) : std::optional<std::int64_t>(0);
    if (const auto index = parseInteger(parts.back()); index && block && parts.size() <= 2) {
        const auto isThere = [&](SiteId id) {
            const Site& site = recording.sites[id];
            return site.op.block == *block && site.op.index == *index && isStartup(recording, site) == inStartup;
        };
        if (chooseSites(breakpoint, recording, isThere))
            return {};
        return fail("no program has an op {} in block {}", *index, *block);
    }
    if (chooseSites(breakpoint, recording, [&](SiteId site) { return isNamed(recording, site, text); }))
        return {};
    return fail("no op is called '{}'{}", text, suggestion(text, siteNames(recording)));
}

Result<void> chooseRole(Breakpoint& breakpoint, std::string_view text, const Recording& recording) {
    const std::string name = lowerCase(text);
    const bool updates = name == "optimize" || name == "update" || name == "optimizer";
    if (name != "forward" && name != "backward" && !updates)
        return fail("a role is forward, backward or optimize, but this is '{}'", text);
    const OpRole role = updates ? OpRole::Optimize : name == "forward" ? OpRole::Forward : OpRole::Backward;
    breakpoint.kind = BreakKind::Role;
    const auto has = [&](SiteId site) {
        return recording.sites[site].role == role && !isStartup(recording, recording.sites[site]);
    };
    if (chooseSites(breakpoint, recording, has))
        return {};
    return fail("no op has the role {}", name);
}

Result<void> chooseLine(Breakpoint& breakpoint, std::string_view text, const Recording& recording) {
    const std::size_t colon = text.rfind(':');
    const std::string_view file = colon == std::string_view::npos ? "" : text.substr(0, colon);
    const auto line = parseInteger(text.substr(colon + 1));
    if (!line || *line < 1)
        return fail("a line is written 'line 12' or 'line model.py:12', but this is '{}'", text);
    breakpoint.kind = BreakKind::Line;
    const auto isThere = [&](SiteId site) {
        const Op* op = opOf(recording, site);
        const Location where =
            op == nullptr ? Location() : recording.programs[recording.sites[site].program]->locationOf(*op);
        return where.line == *line &&
               (file.empty() || where.file == file || where.file.ends_with(fmt::format("/{}", file)));
    };
    if (chooseSites(breakpoint, recording, isThere))
        return {};
    return fail("no op comes from line {}{}", *line, file.empty() ? "" : fmt::format(" of {}", file));
}

/// `text` is a kind of call, or the tensor that it carries, or empty for any.
Result<void> chooseTraffic(Breakpoint& breakpoint, std::string_view text, bool isCollective,
                           const Recording& recording) {
    std::set<SiteId> flows;
    for (const Flow& flow : isCollective ? std::span<const Flow>() : recording.flows)
        flows.insert(flow.site);
    const auto isMeant = [&](SiteId id) {
        const Site& site = recording.sites[id];
        const auto kind = site.kind == SpanKind::Communication ? parseCommKind(site.name) : std::nullopt;
        const bool fits =
            flows.contains(id) || (kind ? isPointToPoint(*kind) != isCollective
                                        : isCollective && site.kind == SpanKind::Communication && recording.measured);
        return fits && (text.empty() || site.label == text || isNamed(recording, id, text));
    };
    breakpoint.kind = isCollective ? BreakKind::Op : BreakKind::Message;
    if (chooseSites(breakpoint, recording, isMeant))
        return {};
    const char* what = isCollective ? "collective" : "message";
    return text.empty() ? fail("the job has no {}", what)
                        : fail("no {} is called or carries '{}'{}", what, text, suggestion(text, siteNames(recording)));
}

Result<void> readSubject(Breakpoint& breakpoint, std::string_view text, const Workspace& workspace) {
    const Recording& recording = *workspace.recording;
    const std::size_t length = std::min(text.find_first_of(" >"), text.size());
    const std::string word = lowerCase(text.substr(0, length));
    const std::string_view rest = trimmed(text.substr(length));
    if (word == "op")
        return chooseOps(breakpoint, rest, recording);
    if (word == "role")
        return chooseRole(breakpoint, rest, recording);
    if (word == "line")
        return chooseLine(breakpoint, rest, recording);
    if (word == "collective" || word == "message")
        return chooseTraffic(breakpoint, rest, word == "collective", recording);
    if (word == "key" || word == "write") {
        breakpoint.target = SS_TRY(parseExpression(word == "key" ? text : rest, workspace));
        breakpoint.kind = breakpoint.target.kind == Expression::Kind::Row ? BreakKind::Key : BreakKind::Write;
        if (breakpoint.kind == BreakKind::Write && breakpoint.target.kind > Expression::Kind::Element)
            return fail("'write' takes a variable or one element, as in 'write h' or 'write h[1,2]'");
    } else if (const std::string all = lowerCase(text); all == "nan" || all == "inf" || all == "nan or inf") {
        if (!recording.values || (workspace.job && workspace.job->fidelity == Fidelity::Shapes))
            return fail("this run has no values, so it has no NaN or Inf; set 'fidelity: values'");
        breakpoint.kind = BreakKind::NotFinite;
        breakpoint.nans = all != "inf";
        breakpoint.infinities = all != "nan";
    } else if (word == "memory") {
        const auto level = parseBytes(trimmed(rest.substr(std::min(rest.find_first_not_of(">="), rest.size()))));
        if (!level)
            return fail("a memory level is written 'memory > 2 GiB', but this is '{}'", text);
        breakpoint.kind = BreakKind::Memory;
        breakpoint.level = *level - (rest.starts_with(">=") ? 1 : 0);
    } else if (word == "when") {
        breakpoint.kind = BreakKind::When;
        breakpoint.condition = SS_TRY(parseCondition(rest, workspace));
    } else if (word == "wrong" && rest.empty()) {
        breakpoint.kind = BreakKind::Wrong;
    } else if (const auto named = parseProcesses(text, recording);
               !parseInteger(text) && (named || word.starts_with("rank"))) {
        breakpoint.processes = SS_TRY(Result<std::vector<ProcessId>>(named));
        chooseSites(breakpoint, recording, [](SiteId) { return true; });
    } else {
        const std::vector<std::string> words = {"op",    "role", "line", "rank",   "collective", "message", "key",
                                                "write", "nan",  "inf",  "memory", "when",       "wrong"};
        return fail("a breakpoint starts with one of {}, but this is '{}'{}", join(words, ", "), text,
                    suggestion(word, words));
    }
    return {};
}

} // namespace

bool Condition::holdsFor(const Reading& reading) const {
    if (!reading.number)
        return false;
    const double value = *reading.number;
    if (relation == "==" || relation == "!=")
        return (value == right || static_cast<float>(value) == static_cast<float>(right)) == (relation == "==");
    return (relation.front() == '<' ? value < right : value > right) || (relation.size() == 2 && value == right);
}

Result<Breakpoint> parseBreakpoint(std::string_view text, const Workspace& workspace) {
    if (!workspace.recording)
        return fail("nothing ran, so there is nowhere to stop");
    Breakpoint breakpoint;
    text = trimmed(text);
    std::optional<Condition> also;
    std::vector<ProcessId> only;
    // The clauses come in any order, so the last is taken off each time.
    while (true) {
        const std::array<std::string_view, 3> words = {"if", "on", "in step"};
        const auto placeOf = [&](std::string_view word) { return text.rfind(fmt::format(" {} ", word)) + 1; };
        const std::string_view word = *std::ranges::max_element(words, {}, placeOf);
        const auto clause = takeClause(text, word);
        if (!clause)
            break;
        if (word == "if") {
            also = SS_TRY(parseCondition(*clause, workspace));
        } else if (word == "on") {
            only = SS_TRY(parseProcesses(*clause, *workspace.recording));
        } else {
            SS_TRY(parseTime(fmt::format("step {}", *clause), *workspace.recording));
            breakpoint.step = static_cast<int>(parseInteger(*clause).value_or(1)) - 1;
        }
    }
    SS_TRY(readSubject(breakpoint, text, workspace));
    if (also && breakpoint.condition)
        return fail("a breakpoint takes one condition, after 'when' or after 'if'");
    breakpoint.condition = also ? also : breakpoint.condition;
    breakpoint.processes = only.empty() ? breakpoint.processes : only;
    return breakpoint;
}

std::string breakpointAt(const Recording& recording, const Span& span) {
    const Site& site = recording.sites[span.site];
    const std::string op = !site.op.valid()     ? site.name
                           : site.op.block == 0 ? std::to_string(site.op.index)
                                                : fmt::format("{}:{}", site.op.block, site.op.index);
    return fmt::format("op {}{} on {}", site.op.valid() && isStartup(recording, site) ? "startup " : "", op,
                       recording.processes[recording.lanes[span.lane].process].name);
}

std::vector<std::pair<std::string, std::string>> breakpointForms() {
    return {{"op matmul", "An op, by type or index"},
            {"role backward", "The start of a role"},
            {"line model.py:12", "A source line"},
            {"rank 1", "Each op of a rank"},
            {"collective all_reduce", "A collective"},
            {"message", "A send, a recv or table traffic"},
            {"key 17", "A table's key"},
            {"write h[0,1]", "A write to a tensor or an element"},
            {"nan or inf", "Where a NaN or Inf is born"},
            {"memory > 1 GiB", "A memory level"},
            {"when max(h) > 100", "A condition on a value"},
            {"wrong", "The first wrong value"}};
}

} // namespace shardscope
