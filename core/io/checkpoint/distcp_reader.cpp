#include "base/text.h"
#include "io/checkpoint/folders.h"
#include "io/checkpoint/tensor_file.h"

#include <algorithm>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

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

} // namespace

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

} // namespace shardscope::checkpoint
