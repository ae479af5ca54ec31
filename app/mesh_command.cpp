#include "app/sharding_json.h"
#include "base/text.h"
#include "base/units.h"
#include "sharding/mesh_algebra.h"
#include "sharding/split_rule.h"

#include <fmt/format.h>

#include <algorithm>

namespace shardscope {
namespace {

std::vector<std::string> wordsOf(const std::string& list) {
    std::vector<std::string> words;
    if (!trimmed(list).empty())
        for (const std::string_view word : split(list, ','))
            words.emplace_back(trimmed(word));
    return words;
}

/// By name, or by number, where -1 is the last.
Result<int> axisOf(const ProcessMesh& mesh, std::string_view word) {
    if (const auto named = mesh.axisNamed(trimmed(word)))
        return *named;
    if (const auto number = parseInteger(word); number && *number >= -mesh.axisCount() && *number < mesh.axisCount())
        return static_cast<int>((*number + mesh.axisCount()) % mesh.axisCount());
    return fail("the mesh has no axis '{}'; its axes are {}", word, listInWords(mesh.axisNames()));
}

Json meshesJson(const std::vector<ProcessMesh>& meshes) {
    Json json = Json::array();
    for (const ProcessMesh& mesh : meshes)
        json.push_back(meshJson(mesh));
    return json;
}

class MeshCommand : public Command {
public:
    std::string name() const override { return "mesh"; }
    std::string summary() const override {
        return "Show a mesh's coordinates, groups and shards, or split and merge meshes";
    }

    std::vector<Option> options() override {
        return {{"--mesh", "Nested lists of ranks, a range (0-7) or a shape (2x4); repeat it to merge meshes",
                 &m_meshes, true},
                {"--axes", "The axes' names, such as dp,mp", &m_axes},
                {"--split", "Give a mesh for each index of this axis", &m_split},
                {"--select", "Give the ranks at one index of an axis, such as dp=0", &m_select},
                {"--shape", "Give each rank's piece of a tensor of this shape", &m_shape},
                {"--spec", "The mesh axis that splits each tensor axis, or null, such as dp,null", &m_spec},
                {"--rule",
                 "How a length that does not divide is cut; paddle3 by default",
                 &m_rule,
                 false,
                 {"paddle2", "paddle3"}}};
    }

    Result<Report> run(Progress&) override {
        std::vector<ProcessMesh> meshes;
        for (const std::string& text : m_meshes)
            meshes.push_back(SS_TRY(fromOption("--mesh", parseMesh(text, wordsOf(m_axes)))));
        const bool shards = !m_shape.empty() || !m_spec.empty() || !m_rule.empty();
        const bool asked[] = {meshes.size() > 1, !m_split.empty(), !m_select.empty(), shards};
        if (std::ranges::count(asked, true) > 1)
            return fail("ask for one thing at a time: several meshes, --split, --select, or --shape with --spec");
        if (meshes.size() > 1)
            return merge(meshes);
        if (!m_split.empty())
            return splitAlong(meshes[0]);
        if (!m_select.empty())
            return select(meshes[0]);
        return describe(meshes[0], shards);
    }

private:
    static Report merge(const std::vector<ProcessMesh>& meshes) {
        const std::vector<Rank> merged = mergedRanks(meshes);
        const std::optional<ProcessMesh> compatible = compatibleMesh(meshes);
        const std::vector<ProcessMesh> stages = pipelineStages(meshes);
        Report report;
        report.json = {{"merged", merged},
                       {"compatible", compatible ? meshJson(*compatible) : Json()},
                       {"stages", meshesJson(stages)}};
        report.text = fmt::format("Merged: {}\nCompatible: {}\n", describeRanks(merged),
                                  compatible ? compatible->text() : "none, as no mesh holds the others");
        for (std::size_t stage = 0; stage < stages.size(); ++stage)
            report.text += fmt::format("Stage {}: {}\n", stage, stages[stage].text());
        if (stages.empty())
            report.text += "Stages: none, as the smaller meshes do not hold each rank once\n";
        return report;
    }

    Result<Report> splitAlong(const ProcessMesh& mesh) const {
        const int axis = SS_TRY(fromOption("--split", axisOf(mesh, m_split)));
        const std::vector<ProcessMesh> parts = splitMesh(mesh, axis);
        Report report;
        report.json["meshes"] = meshesJson(parts);
        for (std::size_t index = 0; index < parts.size(); ++index)
            report.text += fmt::format("{}={}  {}\n", mesh.axisNames()[axis], index, parts[index].text());
        return report;
    }

    Result<Report> select(const ProcessMesh& mesh) const {
        const std::vector<std::string_view> parts = split(m_select, '=');
        const std::optional<std::int64_t> index = parts.size() == 2 ? parseInteger(parts[1]) : std::nullopt;
        if (!index)
            return fail("--select needs an axis and an index, such as dp=0, but got '{}'", m_select);
        const int axis = SS_TRY(fromOption("--select", axisOf(mesh, parts[0])));
        if (*index < 0 || *index >= mesh.shape()[axis])
            return fail("--select: axis '{}' has the indices 0 to {}, and not {}", mesh.axisNames()[axis],
                        mesh.shape()[axis] - 1, *index);
        const ProcessMesh selected = selectFromMesh(mesh, axis, *index);
        Report report;
        report.json = {{"mesh", meshJson(selected)}, {"axes", selected.axisNames()}};
        report.text = fmt::format("{} with axes {}\n", selected.text(), join(selected.axisNames(), ", "));
        return report;
    }

    Result<Report> describe(const ProcessMesh& mesh, bool shards) const {
        Report report;
        report.json = {{"shape", mesh.shape()}, {"axes", mesh.axisNames()}};
        report.text =
            fmt::format("A mesh of shape {} with axes {}\n", formatShape(mesh.shape()), join(mesh.axisNames(), ", "));
        TextTable table{{"rank", "coordinate"}, {}};
        for (const std::string& axis : mesh.axisNames())
            table.header.push_back(axis + " group");
        const std::vector<Region> regions = shards ? SS_TRY(cut(mesh, report)) : std::vector<Region>();
        if (shards)
            table.header.insert(table.header.end(), {"shape", "region"});

        Json::object_t ranks;
        for (const Rank rank : mergedRanks({&mesh, 1})) {
            Json entry = {{"coordinate", mesh.coordinatesOf(rank)}, {"groups", Json::array()}};
            std::vector<std::string> row = {std::to_string(rank),
                                            fmt::format("({})", fmt::join(mesh.coordinatesOf(rank), ", "))};
            for (int axis = 0; axis < mesh.axisCount(); ++axis) {
                std::vector<Rank> group = mesh.groupAlong(rank, axis);
                std::ranges::sort(group);
                entry["groups"].push_back(group);
                row.push_back(formatRanks(group));
            }
            if (shards) {
                const Region& region = regions[*mesh.positionOf(rank)];
                entry["shape"] = shapeOf(region);
                entry["region"] = regionJson(region);
                row.insert(row.end(), {formatShape(shapeOf(region)), formatRegion(region)});
            }
            // Appending skips the search for the key, which would be quadratic in the ranks.
            ranks.emplace_back(std::to_string(rank), std::move(entry));
            table.rows.push_back(std::move(row));
        }
        report.json["ranks"] = std::move(ranks);
        report.text += "\n" + formatTable(table);
        return report;
    }

    /// Each rank's region, in mesh order.
    Result<std::vector<Region>> cut(const ProcessMesh& mesh, Report& report) const {
        if (m_shape.empty())
            return fail("--spec and --rule need the tensor's --shape");
        const Shape shape = SS_TRY(fromOption("--shape", parseShape(m_shape)));
        std::vector<std::optional<std::string>> spec;
        for (const std::string& word : wordsOf(m_spec))
            spec.push_back(lowerCase(word) == "null" || lowerCase(word) == "none" ? std::nullopt : std::optional(word));
        const DimsMapping mapping = SS_TRY(fromOption("--spec", mappingOfSpec(mesh, shape, spec)));
        const Layout layout = Layout::fromMapping(mesh, mapping);
        const SplitRule rule = m_rule == "paddle2" ? SplitRule::RoundDown : SplitRule::RoundUp;
        report.json["dims_mapping"] = mapping;
        report.json["placements"] = layout.placementsText();
        report.json["even"] = !unevenSplit(layout, shape);
        report.text += fmt::format("A tensor of shape {} placed {}, with dims_mapping [{}]\n", formatShape(shape),
                                   layout.placementsText(), fmt::join(mapping, ", "));

        for (int axis = 0; axis < std::ssize(shape); ++axis) {
            const UnevenSplit uneven{axis, mapping[axis], shape[axis],
                                     mapping[axis] < 0 ? 1 : mesh.shape()[mapping[axis]]};
            if (uneven.length % uneven.parts != 0)
                report.findings.push_back(SS_TRY(findingOf(uneven, mesh, rule)));
        }
        std::vector<Region> regions;
        for (const Rank rank : mesh.ranks())
            regions.push_back(regionUnder(rule, layout, shape, rank));
        return regions;
    }

    static Result<Finding> findingOf(const UnevenSplit& uneven, const ProcessMesh& mesh, SplitRule rule) {
        Finding finding{.severity = Severity::Warning,
                        .code = "uneven_shards",
                        .fix = fmt::format("Pad axis {} to a multiple of {}.", uneven.tensorAxis, uneven.parts)};
        const std::int64_t piece = (uneven.length + uneven.parts - 1) / uneven.parts;
        const std::int64_t last = uneven.length - piece * (uneven.parts - 1);
        if (rule == SplitRule::RoundDown)
            finding.message =
                fmt::format("Tensor {}: Paddle 2 refuses the annotation, and its slicer loses the last {}.",
                            uneven.text(mesh), formatCount(uneven.length % uneven.parts, "position"));
        else if (last < 0)
            return fail("tensor {}: Paddle 3 gives each rank but the last {}, which is more than there is",
                        uneven.text(mesh), formatCount(piece, "position"));
        else
            finding.message =
                fmt::format("Tensor {}: the last piece {}.", uneven.text(mesh),
                            last == 0 ? "is empty" : fmt::format("has length {} and the others {}", last, piece));
        return finding;
    }

    std::vector<std::string> m_meshes;
    std::string m_axes, m_split, m_select, m_shape, m_spec, m_rule;
};

} // namespace

std::unique_ptr<Command> makeMeshCommand() {
    return std::make_unique<MeshCommand>();
}

} // namespace shardscope
