#include "io/checkpoint/reader.h"

#include "base/text.h"
#include "base/units.h"
#include "checkpoint/checks.h"
#include "checkpoint/rearrange.h"
#include "io/checkpoint/tensor_file.h"
#include "io/file_content.h"
#include "io/program_formats.h"
#include "io/scenario_keys.h"

#include <algorithm>
#include <set>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;
using RankFiles = std::map<Rank, fs::path>;

Result<std::vector<fs::path>> filesIn(const fs::path& folder) {
    std::error_code error;
    std::vector<fs::path> files;
    for (fs::directory_iterator at(folder.empty() ? "." : folder, error), end; !error && at != end; at.increment(error))
        files.push_back(folder / at->path().filename());
    if (error)
        return fail(Location{folder.string()}, "the folder cannot be read: {}", lowerCase(error.message()));
    std::ranges::sort(files);
    return files;
}

/// The files called `before`, a number and `after`, by that number.
RankFiles numbered(std::span<const fs::path> files, std::string_view before, std::string_view after) {
    RankFiles found;
    for (const fs::path& file : files) {
        const std::string name = file.filename().string();
        if (name.size() <= before.size() + after.size() || !name.starts_with(before) || !name.ends_with(after))
            continue;
        const std::string digits = name.substr(before.size(), name.size() - before.size() - after.size());
        const auto number = parseInteger(digits);
        if (number && *number >= 0 && *number <= std::numeric_limits<Rank>::max() && std::to_string(*number) == digits)
            found[static_cast<Rank>(*number)] = file;
    }
    return found;
}

void reportMissing(Checkpoint& checkpoint, const std::set<Rank>& ranks, std::span<const std::string> files) {
    if (files.empty())
        return;
    checkpoint.findings.push_back(
        {.severity = Severity::Error,
         .code = "missing_rank",
         .message = fmt::format("Files of {} are missing: {}.", describeRanks(std::vector(ranks.begin(), ranks.end())),
                                listInWords(files)),
         .fix = "Each rank writes on its own host: copy all their files into one folder.",
         .place = {.rank = *ranks.begin()},
         .details = {{"ranks", std::vector<std::int64_t>(ranks.begin(), ranks.end())}}});
}

void reportStale(Checkpoint& checkpoint, const std::string& tensor, Severity severity, std::string message) {
    checkpoint.findings.push_back(
        findingAbout(tensor, severity, "stale_metadata", std::move(message),
                     "Save each checkpoint to a new folder: a second save can leave files of the first."));
}

void noteRead(Checkpoint& checkpoint, const Checkpoint& part) {
    checkpoint.files.push_back(part.path);
    checkpoint.findings.insert(checkpoint.findings.end(), part.findings.begin(), part.findings.end());
}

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

std::vector<std::string> enginePrefixes(std::span<const fs::path> files) {
    std::set<std::string> prefixes;
    for (const fs::path& file : files) {
        const std::string name = file.filename().string();
        const std::string prefix = name.substr(0, name.rfind("_dist"));
        for (const char* extension : {".pdattr", ".pdparams"})
            if (!name.starts_with("._") && !numbered({&file, 1}, prefix + "_dist", extension).empty())
                prefixes.insert(prefix);
    }
    return {prefixes.begin(), prefixes.end()};
}

const Datum& fieldsOf(const Datum& object) {
    return object.state != nullptr ? *object.state : object;
}

/// A box that a distcp folder's metadata lists.
struct ListedBox {
    Region region;
    std::optional<Interval> flatRange;
};
/// By offset and flat range, which is how the storage table names a box.
using ListedBoxes = std::map<std::pair<Shape, std::optional<Shape>>, ListedBox>;

ListedBoxes::key_type boxKey(const Datum& fields) {
    return {integersOf(fields["global_offset"]).value_or(Shape{-1}), integersOf(fields["flattened_range"])};
}

/// Sets the tensor's type and shape. Paddle 3.0 stores no whole shape: it is the boxes' furthest corner.
Result<ListedBoxes> readBoxes(const Datum& list, SavedTensor& tensor, const Location& where) {
    ListedBoxes boxes;
    for (const Datum* item : list.elements()) {
        const Datum& fields = fieldsOf(*item);
        const auto key = boxKey(fields);
        const auto& [offset, flat] = key;
        const Shape local = integersOf(fields["local_shape"]).value_or(Shape{-1});
        const Shape whole = integersOf(fields["global_shape"]).value_or(Shape(local.size()));
        if (boxes.empty())
            tensor.shape = whole;
        const auto isCount = [](std::int64_t n) { return isSoundShape({n}); };
        if (!std::ranges::all_of(offset, isCount) || !isSoundShape(local) || offset.size() != local.size() ||
            local.size() != tensor.shape.size() ||
            (flat &&
             (flat->size() != 2 || (*flat)[0] < 0 || (*flat)[0] > (*flat)[1] || (*flat)[1] > elementCount(local))))
            return fail(where, "a box of '{}' is damaged", tensor.name);
        ListedBox& box = boxes[key] = {};
        for (std::size_t i = 0; i < local.size(); ++i) {
            box.region.push_back({offset[i], offset[i] + local[i]});
            if (local[i] > 0)
                tensor.shape[i] = std::max(tensor.shape[i], box.region[i].end);
        }
        if (flat)
            box.flatRange = Interval{(*flat)[0], (*flat)[1]};
        const std::string& type = fields["dtype"].text;
        tensor.dtype = type == "uint16" ? DType::BFloat16 : parseDType(type).value_or(DType::Unknown);
        if (tensor.dtype == DType::Unknown)
            return fail(where, "'{}' has the type '{}', which is not read", tensor.name, type);
    }
    if (boxes.empty() || !isSoundShape(tensor.shape))
        return fail(where, "the boxes of '{}' are missing or damaged", tensor.name);
    return boxes;
}

Rank rankOfDataFile(std::string_view name) {
    return static_cast<Rank>(parseInteger(name.substr(0, name.find('_'))).value_or(0));
}

/// Adds the pieces that the metadata says are in this file.
void placeStored(Checkpoint& checkpoint, const Checkpoint& part,
                 const std::multimap<std::string, const ListedBox*>& listed) {
    const std::string file = part.path.filename().string();
    noteRead(checkpoint, part);
    checkpoint.safetensors = part.format == Format::Safetensors;
    for (const auto& [name, box] : listed) {
        SavedTensor& tensor = checkpoint.tensors[name];
        const auto found = part.tensors.find(name);
        const Shape shape = box->flatRange ? Shape{box->flatRange->length()} : shapeOf(box->region);
        if (found != part.tensors.end() && found->second.dtype == tensor.dtype && found->second.shape == shape) {
            tensor.addPiece(rankOfDataFile(file), box->region, *found->second.pieces.front().array, box->flatRange);
            continue;
        }
        const std::string held =
            found == part.tensors.end()
                ? "no such tensor"
                : fmt::format("{} {}", shardscope::nameOf(found->second.dtype), formatShape(found->second.shape));
        reportStale(checkpoint, name, Severity::Error,
                    fmt::format("By the metadata, {} holds '{}' as {} {}, but it holds {}.", file, name,
                                shardscope::nameOf(tensor.dtype), formatShape(shape), held));
    }
    for (const auto& [name, tensor] : part.tensors)
        if (!checkpoint.tensors.contains(name))
            reportStale(checkpoint, name, Severity::Error,
                        fmt::format("{} holds '{}', which the metadata does not list.", file, name));
}

Result<Checkpoint> readDistcp(const fs::path& path, std::span<const fs::path> files, const fs::path& metadataFile) {
    const Location where{metadataFile.string()};
    const DataTree tree = SS_TRY(readPaddlePickle(metadataFile));
    if (!tree.root().text.ends_with(".Metadata"))
        return fail(where, "this is not the metadata of dist.save_state_dict");
    const Datum& metadata = fieldsOf(tree.root());
    Checkpoint checkpoint{.path = path, .format = Format::Distcp, .files = {metadataFile}};
    checkpoint.release =
        tree.root().text.starts_with(metadataModule(Release::Paddle33)) ? Release::Paddle33 : Release::Paddle30;

    std::map<std::string, ListedBoxes> boxes;
    const auto& described = metadata["state_dict_metadata"].items;
    for (std::size_t i = 0; i + 1 < described.size(); i += 2) {
        const std::string name = described[i]->asText();
        SavedTensor& tensor = checkpoint.tensors[name] = {.name = name};
        for (const Datum* key : metadata["flat_mapping"][name].elements())
            tensor.keys.push_back(key->asText());
        if (join(tensor.keys, ".") != name || tensor.keys.empty())
            tensor.keys = {name};
        boxes[name] = SS_TRY(readBoxes(*described[i + 1], tensor, where));
    }

    std::map<std::pair<Rank, std::string>, std::multimap<std::string, const ListedBox*>> byFile;
    const auto& storage = metadata["storage_metadata"].items;
    for (std::size_t i = 0; i + 1 < storage.size(); i += 2) {
        const Datum& index = fieldsOf(*storage[i]);
        const std::string name = index["tensor_key"].asText(), file = storage[i + 1]->asText();
        const auto box = boxes[name].find(boxKey(index));
        if (box == boxes[name].end())
            return fail(where, "it says that {} holds a box of '{}', but does not describe that box", file, name);
        if (file.empty() || fs::path(file).filename() != file)
            return fail(where, "it names the data file '{}', which is not in its own folder", file);
        byFile[{rankOfDataFile(file), file}].emplace(name, &box->second);
    }

    std::set<Rank> missingRanks;
    std::vector<std::string> missingFiles;
    for (const auto& [key, listed] : byFile) {
        const fs::path file = metadataFile.parent_path() / key.second;
        if (std::ranges::binary_search(files, file)) {
            placeStored(checkpoint, SS_TRY(readTensorFile(file)), listed);
        } else {
            missingRanks.insert(key.first);
            missingFiles.push_back(key.second);
        }
    }
    reportMissing(checkpoint, missingRanks, missingFiles);
    // A rank that held only replicas leaves an empty file. One with tensors is from another save.
    for (const auto& [rank, file] : numbered(files, "", "_" + metadataFile.stem().string() + ".distcp"))
        if (!byFile.contains({rank, file.filename().string()}))
            if (const auto part = readTensorFile(file); part && !part->tensors.empty())
                reportStale(
                    checkpoint, part->tensors.begin()->first, Severity::Warning,
                    fmt::format("{} holds tensors, but the metadata does not use it.", file.filename().string()));
    return checkpoint;
}

Result<Checkpoint> readFolder(const fs::path& folder, const fs::path& attributes) {
    const Location where{folder.string()};
    const std::vector<fs::path> files = SS_TRY(filesIn(folder));
    if (const RankFiles saves = numbered(files, "", ".metadata"); !saves.empty()) {
        const fs::path& newest = saves.rbegin()->second;
        Checkpoint checkpoint = SS_TRY(readDistcp(folder, files, newest));
        if (saves.size() > 1)
            checkpoint.findings.push_back(
                {.severity = Severity::Warning,
                 .code = "several_saves",
                 .message = fmt::format("The folder holds {} saves; the newest, {}, is read.", saves.size(),
                                        newest.filename().string()),
                 .fix =
                     "Open a .metadata file to pick another. Paddle 3.3 loads this folder only if given a unique_id."});
        return checkpoint;
    }
    if (const RankFiles states = numbered(files, "model_state_rank", ".pdmodel"); !states.empty())
        return readModelState(folder, states, attributes.empty() ? folder : attributes);
    const std::vector<std::string> prefixes = enginePrefixes(files);
    if (prefixes.size() == 1)
        return readEngine(folder, files, prefixes.front());
    if (prefixes.size() > 1)
        return fail(where, "the folder holds the checkpoints {}; name one, as in {}", listInWords(prefixes),
                    (folder / prefixes.back()).string());
    std::vector<std::string> plain;
    for (const fs::path& file : files) {
        if (file.extension() == ".distcp")
            return fail(where, "there is no ID.metadata to say where the pieces of the .distcp files belong");
        for (const char* extension : {".pdparams", ".pdopt", ".pdiparams", ".safetensors"})
            if (file.extension() == extension)
                plain.push_back(file.filename().string());
    }
    if (plain.size() == 1)
        return readTensorFile(folder / plain.front());
    return fail(where, "the folder holds no distributed checkpoint{}",
                plain.empty() ? "" : "; name one of its files " + listInWords(plain));
}

Result<Checkpoint> readAny(const fs::path& path, const fs::path& attributes) {
    std::error_code error;
    if (fs::is_directory(path, error))
        return readFolder(path, attributes);
    const std::vector<fs::path> beside = filesIn(path.parent_path()).value_or(std::vector<fs::path>());
    const std::string name = path.filename().string();
    if (!fs::exists(path, error) && std::ranges::count(enginePrefixes(beside), name) > 0)
        return readEngine(path, beside, name);
    return path.extension() == ".metadata" ? readDistcp(path, beside, path) : readTensorFile(path);
}

} // namespace

Result<Checkpoint> readCheckpoint(const fs::path& path, const fs::path& attributes) {
    Checkpoint checkpoint = SS_TRY(readAny(path, attributes));
    if (checkpoint.tensors.empty() && checkpoint.findings.empty())
        return fail(Location{path.string()}, "this holds no tensors");
    return checkpoint;
}

Result<NamedLayouts> readLayouts(const fs::path& file, const Checkpoint& checkpoint, std::vector<Finding>& findings) {
    const YamlField root = SS_TRY(parseYaml(SS_TRY(readContent(file)), file.string()));
    SS_TRY(root.allowKeys(scenarioKeyNames()));
    Scenario scenario;
    const YamlField* meshes = SS_TRY(root.require("meshes"));
    SS_TRY(sections::readMeshes(*meshes, scenario));
    if (const YamlField* shard = root.find("shard"))
        SS_TRY(sections::readShard(*shard, scenario));
    const Annotations& annotations = scenario.annotations;
    if (annotations.meshes.empty())
        return fail(meshes->where, "a layout needs at least one mesh");

    std::vector<WantedLayout> wanted;
    for (const ShardAnnotation& shard : annotations.shards) {
        const auto layout = annotations.layoutOf(shard);
        if (!layout)
            return failAt(shard.where, layout.error());
        wanted.push_back({shard.variable, *layout, shard.spec.size(), shard.where});
    }
    std::set<Rank> ranks;
    for (const NamedMesh& named : annotations.meshes)
        ranks.insert(named.mesh.ranks().begin(), named.mesh.ranks().end());
    const ProcessMesh everyone =
        annotations.meshes.size() == 1 ? annotations.meshes[0].mesh : ProcessMesh::line({ranks.begin(), ranks.end()});
    return completeLayouts(checkpoint, wanted, everyone, findings);
}

} // namespace shardscope::checkpoint
