#include "analysis/trace_link.h"

#include <algorithm>
#include <map>

namespace shardscope {
namespace {

/// The executor runs `add` in place as "pd_op.add_".
std::string_view plainType(std::string_view type) {
    type = type.substr(type.find('.') + 1);
    return type.ends_with('_') ? type.substr(0, type.size() - 1) : type;
}

struct OpSpan {
    Moment start = 0;
    SiteId* site = nullptr;
};

std::vector<OpSpan> opSpansOf(Recording& recording, const Process& process) {
    std::vector<OpSpan> spans;
    for (const LaneId lane : process.lanes)
        for (Track& track : recording.lanes[lane].tracks)
            for (std::size_t row = 0; row < track.size(); ++row)
                if (recording.sites[track.sites[row]].label == "Operator")
                    spans.push_back({track.starts[row], &track.sites[row]});
    std::ranges::stable_sort(spans, {}, &OpSpan::start);
    return spans;
}

} // namespace

OpLinks linkOps(Recording& recording, std::span<const ProcessId> processes, const ProgramPtr& program) {
    std::map<std::string_view, std::vector<OpRef>> opsByType;
    for (std::int32_t block = 0; block < std::ssize(program->blocks); ++block)
        for (std::int32_t index = 0; index < std::ssize(program->blocks[block].ops); ++index)
            opsByType[plainType(program->blocks[block].ops[index].type)].push_back({block, index});

    OpLinks links;
    std::vector<std::pair<SiteId*, OpRef>> found;
    for (const ProcessId id : processes) {
        const Process& process = recording.processes[id];
        std::map<std::string_view, std::size_t> seen;
        auto nextStep = process.steps.begin();
        for (const OpSpan& span : opSpansOf(recording, process)) {
            for (; nextStep != process.steps.end() && nextStep->start <= span.start; ++nextStep)
                seen.clear();
            const auto ops = opsByType.find(plainType(recording.sites[*span.site].name));
            ++(ops == opsByType.end() ? links.unlinked : ops->second.size() == 1 ? links.certain : links.guessed);
            if (ops != opsByType.end())
                found.emplace_back(span.site, ops->second[seen[ops->first]++ % ops->second.size()]);
        }
    }
    if (std::ssize(found) <= links.unlinked)
        return {.unlinked = links.unlinked + std::ssize(found)};

    const auto number = static_cast<std::int32_t>(recording.programs.size());
    recording.programs.push_back(program);
    for (const ProcessId id : processes)
        recording.processes[id].program = number;
    std::map<std::pair<SiteId, OpRef>, SiteId> sites;
    for (const auto& [site, ref] : found) {
        const auto [entry, isNew] = sites.try_emplace({*site, ref}, recording.sites.size());
        if (isNew) {
            const Op& op = program->op(ref);
            const std::vector<VarId> outputs = op.allOutputs();
            std::string label =
                outputs.empty() ? fmt::format("op {}", ref.index) : program->variable(outputs.front()).name;
            label += opsByType.at(plainType(op.type)).size() > 1 ? kGuessMark : "";
            recording.sites.push_back({recording.sites[*site].name, label, SpanKind::Compute, op.role, number, ref});
        }
        *site = entry->second;
    }
    return links;
}

} // namespace shardscope
