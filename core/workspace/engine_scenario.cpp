#include "workspace/engine_scenario.h"

#include "base/text.h"
#include "io/checkpoint/scenario_sections.h"
#include "io/files.h"
#include "io/program_writer.h"
#include "io/yaml_field.h"
#include "ops/communication.h"
#include "workspace/checkpoint_report.h"
#include "workspace/program_cache.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using RingMembers = std::map<int, std::vector<Rank>>;

constexpr const char* kRankMapping = "rank_mapping.csv";

fs::path engineFile(const checkpoint::Checkpoint& saved, const std::string& name) {
    return saved.files.front().parent_path() / name;
}

fs::path engineProgram(const checkpoint::Checkpoint& saved, Rank rank) {
    return engineFile(saved, fmt::format("{}_dist{}.pdmodel", saved.prefix, rank));
}

/// The first half of the file: lines of a ring id and its ranks. Without the file there are none.
Result<RingMembers> readRankMapping(const fs::path& file, Rank ranks) {
    RingMembers rings;
    const std::string text = decodeText(readFile(file).value_or(""));
    Location where{file.string()};
    int number = 0;
    for (const std::string_view line : split(text, '\n')) {
        where.line = ++number;
        if (line.find("rank -> ring") != std::string_view::npos)
            break;
        if (trimmed(line).empty() || line.find("ring_id -> ranks") != std::string_view::npos)
            continue;
        std::vector<Rank> numbers;
        for (const std::string_view cell : split(line, ',')) {
            const auto value = parseInteger(cell);
            if (!value && trimmed(cell).empty())
                continue;
            if (!value || *value < 0 || *value >= (numbers.empty() ? INT32_MAX : ranks))
                return fail(where, "'{}' is not {}", trimmed(cell),
                            numbers.empty() ? "a ring id" : "a rank of this job");
            numbers.push_back(static_cast<Rank>(*value));
        }
        if (numbers.size() > 1)
            rings[numbers.front()].assign(numbers.begin() + 1, numbers.end());
    }
    return rings;
}

/// The checkpoint's meshes, and which of their axes split its tensors. The others can only split the batch.
class EngineMeshes {
public:
    explicit EngineMeshes(const checkpoint::Checkpoint& saved) {
        for (const auto& [name, tensor] : saved.tensors) {
            const Layout& layout = *tensor.layout;
            // Counters and the learning rate lie on a mesh of all ranks.
            if (elementCount(tensor.shape) > 1 && std::ranges::count(all, layout.mesh, &NamedMesh::mesh) == 0)
                all.push_back({"", layout.mesh});
            for (int axis = 0; axis < layout.mesh.axisCount(); ++axis)
                if (layout.placements[axis].isShard())
                    m_modelAxes.emplace(layout.mesh.shape(), axis);
        }
        std::ranges::stable_sort(all, {}, [](const NamedMesh& named) { return named.mesh.ranks().front(); });
        for (std::size_t i = 0; i < all.size(); ++i)
            all[i].name = all.size() == 1 ? "all" : fmt::format("mesh{}", i);
    }

    const NamedMesh* of(Rank rank) const {
        const auto found = std::ranges::find_if(all, [&](const NamedMesh& one) { return one.mesh.contains(rank); });
        return found == all.end() ? nullptr : &*found;
    }

    /// The mesh's one axis of more than a rank that splits the model, or that does not.
    std::optional<int> onlyAxis(const ProcessMesh& mesh, bool ofModel) const {
        std::vector<int> axes;
        for (int axis = 0; axis < mesh.axisCount(); ++axis)
            if (mesh.shape()[axis] > 1 && m_modelAxes.contains({mesh.shape(), axis}) == ofModel)
                axes.push_back(axis);
        return axes.size() == 1 ? std::optional(axes.front()) : std::nullopt;
    }

    /// The axis along which `members` are one group of a mesh of this shape.
    std::optional<int> axisOf(const std::vector<Rank>& members, const Shape& shape) const {
        const NamedMesh* own = of(members.front());
        for (int axis = 0; own != nullptr && own->mesh.shape() == shape && axis < std::ssize(shape); ++axis)
            if (std::ranges::is_permutation(own->mesh.groupAlong(members.front(), axis), members))
                return axis;
        return std::nullopt;
    }

    std::vector<NamedMesh> all;

private:
    std::set<std::pair<Shape, int>> m_modelAxes;
};

bool reducesParameterGradient(const Program& program, const CommOp& comm) {
    const std::string name = comm.input == kNoVar ? "" : program.variable(comm.input).name;
    const VarId parameter = program.find(name.substr(0, name.find("@GRAD")));
    return comm.kind == CommKind::AllReduce && name.ends_with("@GRAD") && parameter != kNoVar &&
           program.variable(parameter).persistable;
}

/// Rank 0 writes the file, and each process numbers the groups that it meets: on a 2x2 mesh, ring 13 is [0, 1] there
/// and [2, 3] on rank 2. So what a rank's ring is used for says which axis of its mesh it lies along.
RingMembers ringsOfRank(Rank rank, const Program& program, const RingMembers& listed, const EngineMeshes& meshes,
                        bool& inferred) {
    RingMembers rings;
    const NamedMesh* own = meshes.of(rank);
    for (const Block& block : program.blocks)
        for (const Op& op : block.ops) {
            const auto comm = communicationOf(op);
            if (!comm || rings.contains(comm->ring))
                continue;
            const auto entry = listed.find(comm->ring);
            const bool isMember = entry != listed.end() && std::ranges::count(entry->second, rank) > 0;
            std::optional<int> axis;
            if (own != nullptr && !isPointToPoint(comm->kind) && comm->ring != 0 && !(isMember && rank == 0)) {
                const bool ofModel = op.attributes.flag("use_model_parallel").value_or(false);
                if (ofModel || reducesParameterGradient(program, *comm))
                    axis = meshes.onlyAxis(own->mesh, ofModel);
                if (!axis && !isMember && entry != listed.end())
                    axis = meshes.axisOf(entry->second, own->mesh.shape());
            }
            if (axis) {
                std::ranges::sort(rings[comm->ring] = own->mesh.groupAlong(rank, *axis));
                inferred = inferred || !isMember || entry->second != rings[comm->ring];
            } else if (isMember) {
                rings[comm->ring] = entry->second;
            }
        }
    return rings;
}

/// Splits the feeds over the data axis, where the one-device program has more rows or does not say, and fetches the
/// loss.
void addFeedsAndLoss(Scenario& scenario, const Program& program, const Program* serial, const NamedMesh& own,
                     std::optional<int> dataAxis) {
    std::vector<ShardAnnotation>& shards = scenario.annotations.shards;
    const auto add = [&](const Variable& variable) -> ShardAnnotation* {
        if (!dataAxis || !variable.shape || std::ranges::count(shards, variable.name, &ShardAnnotation::variable) > 0)
            return nullptr;
        return &shards.emplace_back(ShardAnnotation{variable.name, own.name, ShardSpec(variable.shape->size())});
    };
    for (const Variable& whole : serial != nullptr ? std::span(serial->variables()) : std::span<const Variable>()) {
        const VarId id = whole.feed && whole.shape && !whole.shape->empty() ? program.find(whole.name) : kNoVar;
        const Variable* local = id == kNoVar ? nullptr : &program.variable(id);
        if (local != nullptr && local->shape && local->shape->size() == whole.shape->size() &&
            (whole.shape->front() < 0 || whole.shape->front() != local->shape->front()))
            if (ShardAnnotation* shard = add(*local))
                shard->spec.front() = own.mesh.axisNames()[*dataAxis];
    }
    constexpr std::int64_t kLossRole = 256;
    for (const Op& op : program.blocks.front().ops)
        if (op.attributes.integer("op_role") == kLossRole && scenario.fetch.empty() && !op.allOutputs().empty()) {
            const Variable& loss = program.variable(op.allOutputs().front());
            scenario.fetch.push_back(loss.name);
            if (ShardAnnotation* shard = add(loss))
                shard->partial[own.mesh.axisNames()[*dataAxis]] = ReduceOp::Avg;
        }
}

} // namespace

bool hasEnginePrograms(const checkpoint::Checkpoint& saved) {
    std::error_code error;
    return fs::exists(engineProgram(saved, 0), error);
}

Result<Scenario> engineScenario(const checkpoint::Checkpoint& saved, std::vector<Assumed>& assumed,
                                Progress& progress) {
    const Rank ranks = rankCountOf(saved);
    const RingMembers listed = SS_TRY(readRankMapping(engineFile(saved, kRankMapping), ranks));
    const EngineMeshes meshes(saved);
    ProgramCache programs(progress);
    const ProgramPtr serial =
        programs.read({.file = engineFile(saved, saved.prefix + "_serial.pdmodel")}).value_or(nullptr);

    Scenario scenario;
    scenario.annotations.meshes = meshes.all;
    bool inferred = false;
    for (Rank rank = 0; rank < ranks; ++rank) {
        const fs::path file = engineProgram(saved, rank);
        const ProgramSource source{.file = file, .where = {file.string()}};
        const ProgramPtr program = SS_TRY(programs.read(source));
        scenario.ranks.push_back({rank, rank, source, ringsOfRank(rank, *program, listed, meshes, inferred)});
        if (const NamedMesh* own = meshes.of(rank))
            addFeedsAndLoss(scenario, *program, serial.get(), *own, meshes.onlyAxis(own->mesh, false));
    }
    if (inferred)
        assumed.push_back({"ranks.N.groups", "along the mesh",
                           "rank_mapping.csv has the rings that rank 0 knew; the others are taken from the mesh."});
    scenario.sections[checkpoint::kLoadKey] = std::make_shared<const YamlField>(
        YamlField{.kind = YamlField::Kind::Scalar, .key = checkpoint::kLoadKey, .scalar = saved.path.string()});
    return scenario;
}

std::map<std::string, std::string> engineCompanions(const Job& job, const std::string& prefix) {
    std::map<std::string, std::string> files;
    std::map<int, Members> rings;
    for (std::size_t rank = 0; rank < job.ranks.size(); ++rank) {
        auto bytes = encodeProgramDesc(*job.ranks[rank].main);
        if (!bytes)
            return {};
        files[fmt::format("{}_dist{}.pdmodel", prefix, rank)] = std::move(*bytes);
        rings.insert(job.ranks[rank].groups.begin(), job.ranks[rank].groups.end());
    }
    std::string& text = files[kRankMapping] = "[ring_id -> ranks]\n";
    std::map<Rank, std::string> byRank;
    for (const auto& [ring, members] : rings) {
        text += std::to_string(ring);
        for (const Rank member : *members) {
            text += fmt::format(",{}", member);
            byRank[member] += fmt::format(",{}", ring);
        }
        text += '\n';
    }
    text += "[rank -> ring_ids]\n";
    for (const auto& [rank, ids] : byRank)
        text += fmt::format("{}{}\n", rank, ids);
    return files;
}

} // namespace shardscope
