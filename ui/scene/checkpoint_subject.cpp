#include "ui/scene/checkpoint_subject.h"

#include "base/units.h"

#include <algorithm>

namespace shardscope {
namespace {

std::vector<HeldBox> boxesHeld(std::map<Region, std::vector<Rank>> holders) {
    std::vector<HeldBox> boxes;
    for (auto& [region, ranks] : holders)
        if (elementCount(shapeOf(region)) > 0)
            boxes.push_back({region, std::move(ranks)});
    return boxes;
}

} // namespace

std::string shownTensorOf(const Workspace& workspace, const std::string& selected) {
    const CheckpointReport& report = *workspace.checkpoint;
    const auto& tensors = report.saved().tensors;
    if (tensors.contains(selected) || tensors.empty())
        return tensors.empty() ? "" : selected;
    for (const Finding& finding : workspace.findings)
        if (finding.severity != Severity::Info && tensors.contains(finding.place.variable))
            return finding.place.variable;
    const auto interest = [&](const auto& entry) {
        const checkpoint::SavedTensor& tensor = entry.second;
        return std::tuple(report.conversion.fused.contains(entry.first), !splitAxesOf(tensor).empty(),
                          !tensor.optimizerState, tensor.bytes());
    };
    return std::ranges::max_element(tensors, {}, interest)->first;
}

Result<CheckpointSubject> checkpointSubject(std::shared_ptr<const CheckpointReport> report, const std::string& name,
                                            bool withValues, Progress& progress) {
    const checkpoint::Conversion& conversion = report->conversion;
    CheckpointSubject subject{.tensor = SS_TRY(report->saved().tensor(name))};
    subject.report = std::move(report);
    const checkpoint::SavedTensor& tensor = *subject.tensor;
    if (const auto fused = conversion.fused.find(name); fused != conversion.fused.end())
        subject.fused = &fused->second;
    if (const auto layout = conversion.layouts.find(name); layout != conversion.layouts.end())
        subject.target = &layout->second;
    subject.plane = planeOf(tensor, subject.target);
    subject.moves = movesOf(tensor, conversion);

    std::map<Region, std::vector<Rank>> before, after;
    for (const checkpoint::Piece& piece : tensor.pieces)
        for (const checkpoint::Block& block : piece.blocks)
            before[block.region].push_back(piece.rank);
    if (subject.target != nullptr)
        for (const Rank rank : subject.target->mesh.ranks())
            after[subject.target->regionOf(tensor.shape, rank)].push_back(rank);
    subject.before = boxesHeld(std::move(before));
    subject.after = boxesHeld(std::move(after));

    if (withValues) {
        subject.valuesAfter = subject.valuesBefore = SS_TRY(sampleValues(tensor, subject.plane, progress));
        if (subject.target != nullptr && subject.fused != nullptr)
            subject.valuesAfter = SS_TRY(sampleValues(conversion.result.tensors.at(name), subject.plane, progress));
    }
    return subject;
}

std::string nameOfRun(const checkpoint::FusedWeight& weight, const checkpoint::ColumnRun& run) {
    if (weight.heads)
        return fmt::format("{}{}", "QKV"[run.part], run.index);
    const std::string part = weight.parts > 2 ? fmt::format("part {},", run.part) : run.part == 0 ? "gate" : "up";
    return fmt::format("{} {}", part, run.index);
}

std::string describeMoves(const CheckpointSubject& subject, std::optional<std::size_t> index) {
    const auto bytesOf = [&](const checkpoint::Move& move) {
        return elementCount(shapeOf(move.source)) * sizeOf(subject.tensor->dtype);
    };
    if (index) {
        const checkpoint::Move& move = subject.moves[*index];
        const std::string way = move.to == std::vector{move.from}
                                    ? fmt::format("stays on rank {}", move.from)
                                    : fmt::format("goes from rank {} to {}", move.from, describeRanks(move.to));
        return fmt::format("Piece {} of {}: {} {}{} ({}).", *index + 1, subject.moves.size(),
                           move.source.empty() ? "the value" : formatRegion(move.source), way,
                           move.source == move.target ? "" : ", where it is " + formatRegion(move.target),
                           formatBytes(bytesOf(move)));
    }
    Bytes all = 0, moved = 0;
    for (const checkpoint::Move& move : subject.moves) {
        all += bytesOf(move);
        moved += std::ranges::count(move.to, move.from) == 0 ? bytesOf(move) : 0;
    }
    return fmt::format("{} in all; {} of {} go to another rank.", formatCount(std::ssize(subject.moves), "piece"),
                       formatBytes(moved), formatBytes(all));
}

} // namespace shardscope
