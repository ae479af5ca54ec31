#include "checkpoint/checks.h"
#include "io/checkpoint/folders.h"
#include "io/checkpoint/tensor_file.h"
#include "io/program_formats.h"

#include <algorithm>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

/// Joins the per-rank files of the two static formats, which both give a mesh and a dims_mapping for each tensor.
class StaticReader {
public:
    explicit StaticReader(Checkpoint& checkpoint) : m_checkpoint(checkpoint) {}

    Result<void> addAttributes(const Datum& attributes, const fs::path& file) {
        const Location where{file.string()};
        m_checkpoint.files.push_back(file);
        if (attributes.kind != Datum::Kind::Dict && attributes.kind != Datum::Kind::Object)
            return fail(where, "this holds no distributed attributes");
        for (std::size_t i = 0; i + 1 < attributes.items.size(); i += 2) {
            const std::string name = attributes.items[i]->asText();
            const Datum& entry = *attributes.items[i + 1];
            const auto shape = integersOf(entry["process_shape"]), ranks = integersOf(entry["process_group"]);
            const auto mapping = integersOf(entry["dims_mapping"]);
            if (!shape || !ranks || !mapping)
                return fail(where, "'{}' lacks its process_shape, process_group or dims_mapping", name);
            std::vector<std::string> axes;
            for (const Datum* axis : entry["dim_names"].elements())
                axes.push_back(axis->asText());
            m_checkpoint.release = entry["dim_names"].isNone() ? Release::Paddle26 : Release::Paddle30;
            const auto mesh = formats::meshFrom(*shape, *ranks, std::move(axes));
            if (!mesh)
                return fail(where, "in the attributes of '{}', {}", name, mesh.error().message);
            for (const std::int64_t axis : *mapping)
                if (axis < -1 || axis >= mesh->axisCount() || (axis >= 0 && std::ranges::count(*mapping, axis) > 1))
                    return fail(where, "the dims_mapping of '{}' does not fit its mesh {}", name, mesh->text());
            const Attributes read{*mesh, DimsMapping(mapping->begin(), mapping->end()), file};
            const auto [first, isNew] = m_attributes.emplace(name, read);
            if (isNew)
                m_ranks.insert(mesh->ranks().begin(), mesh->ranks().end());
            else if (first->second.mapping != read.mapping ||
                     (!(first->second.mesh == read.mesh) && !Layout::fromMapping(*mesh, read.mapping).isReplicated()))
                reportStale(m_checkpoint, name, Severity::Error,
                            fmt::format("{} and {} give different layouts for '{}'.",
                                        first->second.file.filename().string(), file.filename().string(), name));
        }
        return {};
    }

    void addPieces(Rank rank, const Checkpoint& part, bool optimizerState) {
        noteRead(m_checkpoint, part);
        m_ranks.insert(rank);
        for (const auto& [name, tensor] : part.tensors) {
            m_stored[name].arrays[rank] = tensor.pieces.front().array;
            m_stored[name].optimizerState = optimizerState;
        }
    }

    void expectRanks(std::int64_t count) {
        for (Rank rank = 0; rank < count; ++rank)
            m_ranks.insert(rank);
    }

    struct FileSet {
        const RankFiles& files;
        std::string before, after;
    };

    Result<void> finish(const std::vector<FileSet>& needed) {
        std::set<Rank> ranks;
        std::vector<std::string> names;
        for (const Rank rank : m_ranks)
            for (const FileSet& set : needed)
                if (!set.files.contains(rank)) {
                    ranks.insert(rank);
                    names.push_back(fmt::format("{}{}{}", set.before, rank, set.after));
                }
        reportMissing(m_checkpoint, ranks, names);
        for (const auto& [name, stored] : m_stored) {
            if (const auto found = m_attributes.find(name); found != m_attributes.end())
                SS_TRY(place(name, stored, found->second));
            else
                m_checkpoint.findings.push_back(findingAbout(
                    name, Severity::Warning, "name_on_one_side",
                    fmt::format("'{}' has values but no distributed attributes, so it is left out.", name)));
        }
        for (const auto& [name, attributes] : m_attributes)
            if (!m_checkpoint.tensors.contains(name))
                m_checkpoint.findings.push_back(
                    findingAbout(name, Severity::Warning, "name_on_one_side",
                                 fmt::format("'{}' has distributed attributes but no values.", name)));
        return {};
    }

private:
    struct Attributes {
        ProcessMesh mesh;
        DimsMapping mapping;
        fs::path file;
    };
    struct Stored {
        std::map<Rank, std::shared_ptr<const StoredArray>> arrays;
        bool optimizerState = false;
    };

    /// As in Paddle, the whole shape is a piece's shape times the mesh's lengths, and replicas go in mesh order.
    Result<void> place(const std::string& name, const Stored& stored, const Attributes& attributes) {
        SavedTensor tensor{.name = name, .keys = {name}, .optimizerState = stored.optimizerState};
        const Layout& layout = tensor.layout.emplace(Layout::fromMapping(attributes.mesh, attributes.mapping));
        for (const Rank rank : attributes.mesh.ranks()) {
            const auto found = stored.arrays.find(rank);
            if (found == stored.arrays.end())
                continue;
            const StoredArray& array = *found->second;
            if (tensor.pieces.empty()) {
                for (std::size_t axis = 0; axis < attributes.mapping.size(); ++axis)
                    if (axis >= array.shape.size() && attributes.mapping[axis] >= 0)
                        return fail(Location{attributes.file.string()}, "it splits axis {} of '{}', which is {}", axis,
                                    name, formatShape(array.shape));
                tensor.dtype = array.dtype;
                tensor.shape = layout.wholeShape(array.shape);
                if (!isSoundShape(tensor.shape))
                    return fail(Location{attributes.file.string()}, "'{}' is too large", name);
            }
            const Region region = layout.regionOf(tensor.shape, rank);
            if (array.dtype == tensor.dtype && array.shape == shapeOf(region))
                tensor.addPiece(rank, region, array);
            else
                reportStale(m_checkpoint, name, Severity::Error,
                            fmt::format("Rank {}'s piece of '{}' is {} {}, but rank {}'s is {} {}.", rank, name,
                                        shardscope::nameOf(array.dtype), formatShape(array.shape),
                                        tensor.pieces[0].rank, shardscope::nameOf(tensor.dtype),
                                        formatShape(shapeOf(region))));
        }
        if (!tensor.pieces.empty())
            m_checkpoint.tensors[name] = std::move(tensor);
        return {};
    }

    Checkpoint& m_checkpoint;
    std::map<std::string, Attributes> m_attributes;
    std::map<std::string, Stored> m_stored;
    std::set<Rank> m_ranks;
};

} // namespace

Result<Checkpoint> readModelState(const fs::path& folder, const RankFiles& states, const fs::path& attributeFolder) {
    Checkpoint checkpoint{.path = folder, .format = Format::ModelState};
    const RankFiles attributes = numbered(SS_TRY(filesIn(attributeFolder)), "dist_attr_rank", ".pdattr");
    if (attributes.empty())
        return fail(Location{attributeFolder.string()},
                    "there is no dist_attr_rankN.pdattr to say where the pieces belong; give their folder as --attrs");
    StaticReader reader(checkpoint);
    for (const auto& [rank, file] : attributes) {
        const DataTree tree = SS_TRY(readPaddlePickle(file));
        SS_TRY(reader.addAttributes(tree.root()["model"], file));
    }
    for (const auto& [rank, file] : states) {
        const DataTree tree = SS_TRY(readPaddlePickle(file));
        const std::int64_t worldSize = tree.root()["world_size"].asInteger().value_or(0);
        if (worldSize < 1 || worldSize > formats::kMostRanks || tree.root()["model"].isNone())
            return fail(Location{file.string()}, "this lacks the 'model' or the 'world_size' of a model state");
        reader.expectRanks(worldSize);
        reader.addPieces(rank, SS_TRY(tensorsOf(tree.root()["model"], file)), false);
        decltype(checkpoint.additionInfo) info;
        const auto& items = tree.root()["addition_info"].items;
        for (std::size_t i = 0; i + 1 < items.size(); i += 2)
            if (const auto value = items[i + 1]->asInteger())
                info.emplace_back(items[i]->asText(), *value);
        if (rank == states.begin()->first)
            checkpoint.additionInfo = info;
        else if (info != checkpoint.additionInfo)
            reportStale(checkpoint, "addition_info", Severity::Warning,
                        fmt::format("Rank {} saved another epoch, batch or batch size than rank {}.", rank,
                                    states.begin()->first));
    }
    SS_TRY(reader.finish({{states, "model_state_rank", ".pdmodel"}, {attributes, "dist_attr_rank", ".pdattr"}}));
    return checkpoint;
}

Result<Checkpoint> readEngine(const fs::path& path, std::span<const fs::path> files, const std::string& prefix) {
    Checkpoint checkpoint{.path = path, .format = Format::Engine, .prefix = prefix};
    const std::string before = prefix + "_dist";
    const RankFiles attributes = numbered(files, before, ".pdattr"), parameters = numbered(files, before, ".pdparams");
    const RankFiles states = numbered(files, before, ".pdopt");
    if (attributes.empty())
        return fail(Location{path.string()}, "there is no {}N.pdattr to say where the pieces belong", before);
    StaticReader reader(checkpoint);
    for (const auto& [rank, file] : attributes) {
        const DataTree tree = SS_TRY(readPaddlePickle(file));
        SS_TRY(reader.addAttributes(tree.root(), file));
    }
    for (const RankFiles* set : {&parameters, &states})
        for (const auto& [rank, file] : *set)
            reader.addPieces(rank, SS_TRY(readTensorFile(file)), set == &states);
    std::vector<StaticReader::FileSet> needed{{parameters, before, ".pdparams"}, {attributes, before, ".pdattr"}};
    if (!states.empty())
        needed.push_back({states, before, ".pdopt"});
    SS_TRY(reader.finish(needed));
    return checkpoint;
}

} // namespace shardscope::checkpoint
