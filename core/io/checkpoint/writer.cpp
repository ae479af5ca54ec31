#include "io/checkpoint/writer.h"

#include "base/text.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/draft.h"
#include "io/checkpoint/pickling.h"
#include "io/checkpoint/reader.h"
#include "io/checkpoint/tensor_file.h"
#include "sharding/split_rule.h"

#include <algorithm>
#include <set>

namespace shardscope::checkpoint {
namespace {

/// A region of a tensor, as one array of a file.
struct Cut {
    const SavedTensor* tensor;
    Region region;
};
using Cuts = std::vector<Cut>;

std::string varint(std::uint64_t value) {
    std::string out;
    for (; value >= 0x80; value >>= 7)
        out += static_cast<char>(value | 0x80);
    return out + static_cast<char>(value);
}

std::string jsonString(std::string_view text) {
    std::string out = "\"";
    for (const char c : text)
        out += c == '"' || c == '\\' || (c >= 0 && c < ' ') ? fmt::format("\\u{:04x}", int{c}) : std::string(1, c);
    return out + '"';
}

std::string pickledShape(const Shape& shape) {
    return pickled::tuple(pickled::integers(shape));
}

const std::string& internalNameOf(const SavedTensor& tensor) {
    return tensor.internalName.empty() ? tensor.name : tensor.internalName;
}

/// Only Engine's files tell the two apart, so for the other formats the name decides.
bool isOptimizerState(const SavedTensor& tensor, Format source) {
    const auto mentions = [&](const char* mark) { return tensor.name.find(mark) != std::string::npos; };
    return source == Format::Engine
               ? tensor.optimizerState
               : std::ranges::any_of(std::vector{"_moment1_", "_moment2_", "_pow_acc_", "_velocity_", "learning_rate_",
                                                 "master_weights."},
                                     mentions);
}

class Writer {
public:
    Writer(const Checkpoint& checkpoint, const NamedLayouts& layouts, const WriteOptions& options, Progress& progress)
        : m_checkpoint(checkpoint), m_layouts(layouts), m_options(options), m_progress(progress),
          m_draft(options.out, isSharded(options.format), options.replace) {}

    Result<void> write() {
        const std::map<Rank, Cuts> byRank = cuts();
        for (const auto& [rank, held] : byRank)
            for (const Cut& cut : held)
                m_total += elementCount(shapeOf(cut.region)) * sizeOf(cut.tensor->dtype);
        SS_TRY(m_draft.begin(m_checkpoint.files));
        if (m_options.format == Format::Distcp) {
            SS_TRY(writeDistcp(byRank));
        } else if (isSharded(m_options.format)) {
            for (const auto& [rank, held] : byRank)
                SS_TRY(m_options.format == Format::Engine ? writeEngineRank(rank, held)
                                                          : writeStateRank(rank, std::ssize(byRank), held));
        } else {
            m_draft.startFile("whole");
            const Cuts& all = byRank.begin()->second;
            SS_TRY(m_options.format == Format::Pickle        ? writeNested(all)
                   : m_options.format == Format::Safetensors ? writeSafetensors(all)
                                                             : writeStream(all));
        }
        if (isSharded(m_options.format))
            for (const auto& [name, bytes] : m_options.companions) {
                m_draft.startFile(name);
                m_draft.write(bytes);
            }
        return m_draft.commit();
    }

private:
    /// Every rank up to the highest gets files, as a job of that size would write.
    std::map<Rank, Cuts> cuts() const {
        std::map<Rank, Cuts> byRank{{0, {}}};
        for (const auto& [name, tensor] : m_checkpoint.tensors) {
            if (!isSharded(m_options.format)) {
                byRank[0].push_back({&tensor, wholeRegion(tensor.shape)});
                continue;
            }
            const Layout& layout = m_layouts.at(name);
            std::set<Region> stored;
            for (const Rank rank : std::set(layout.mesh.ranks().begin(), layout.mesh.ranks().end())) {
                // Boxes are named by their corners, which the pieces of an empty tensor could share.
                const bool oneBox = m_options.format == Format::Distcp && elementCount(tensor.shape) == 0;
                const Region region = oneBox ? wholeRegion(tensor.shape) : layout.regionOf(tensor.shape, rank);
                Cuts& held = byRank[rank];
                // distcp stores a replicated box once, and has no use for the empty end of an uneven split.
                const bool emptyEnd = elementCount(shapeOf(region)) == 0 && elementCount(tensor.shape) > 0;
                if (m_options.format != Format::Distcp || (!emptyEnd && stored.insert(region).second))
                    held.push_back({&tensor, region});
            }
        }
        for (Rank rank = byRank.rbegin()->first; rank > 0; --rank)
            byRank.try_emplace(rank);
        return byRank;
    }

    Result<void> writeValues(const Cut& cut) {
        return streamRegion(*cut.tensor, cut.region, m_progress, [&](std::string_view bytes) {
            m_draft.write(bytes);
            m_done += std::ssize(bytes);
            m_progress.setFraction(static_cast<double>(m_done) / static_cast<double>(m_total));
            return m_draft.status();
        });
    }

    Result<void> writeArray(const Cut& cut) {
        m_draft.write(pickled::arrayStart(cut.tensor->dtype, shapeOf(cut.region)));
        SS_TRY(writeValues(cut));
        m_draft.write(pickled::kArrayEnd);
        return {};
    }

    /// A pickle of `before`, a dict of the arrays by name and of `more`, and `after`.
    Result<void> writeFlat(const std::string& file, const Cuts& held, const std::string& before = {},
                           const std::string& more = {}, const std::string& after = {}) {
        m_draft.startFile(file);
        m_draft.write(std::string(pickled::kStart) + before + "}(");
        for (const Cut& cut : held) {
            m_draft.write(pickled::text(cut.tensor->name));
            SS_TRY(writeArray(cut));
        }
        m_draft.write(more + "u" + after + std::string(pickled::kStop));
        return {};
    }

    void writeValueFile(const std::string& file, const std::string& value) {
        m_draft.startFile(file);
        m_draft.write(std::string(pickled::kStart) + value + std::string(pickled::kStop));
    }

    static std::string nameTable(const Cuts& held) {
        pickled::Fields names;
        for (const Cut& cut : held)
            names.emplace_back(cut.tensor->name, pickled::text(internalNameOf(*cut.tensor)));
        return pickled::text("StructuredToParameterName@@") + pickled::record(names);
    }

    /// As paddle.save does: a flat dict has a table of names, and a nested one has (name, array) pairs.
    Result<void> writeNested(const Cuts& held) {
        std::map<std::vector<std::string>, std::pair<const Cut*, const Extra*>> leaves;
        for (const Extra& extra : m_checkpoint.extras)
            leaves[extra.keys] = {nullptr, &extra};
        for (const Cut& cut : held)
            leaves[cut.tensor->keys] = {&cut, nullptr};
        const bool flat = std::ranges::all_of(held, [](const Cut& cut) { return cut.tensor->keys.size() == 1; });
        m_draft.write(std::string(pickled::kStart) + "}(");
        std::vector<std::string> open;
        const std::vector<std::string>* previous = nullptr;
        for (const auto& [keys, leaf] : leaves) {
            if (keys.empty())
                continue;
            if (previous != nullptr && std::ranges::mismatch(*previous, keys).in1 == previous->end())
                return fail("'{}' would be both a value and a dict", join(*previous, "."));
            previous = &keys;
            for (; std::ranges::mismatch(open, keys).in1 != open.end(); open.pop_back())
                m_draft.write("u");
            while (open.size() + 1 < keys.size())
                m_draft.write(pickled::text(open.emplace_back(keys[open.size()])) + "}(");
            m_draft.write(pickled::text(keys.back()));
            if (leaf.first == nullptr) {
                m_draft.write(leaf.second->pickled);
                continue;
            }
            m_draft.write(flat ? "" : "(" + pickled::text(internalNameOf(*leaf.first->tensor)));
            SS_TRY(writeArray(*leaf.first));
            m_draft.write(flat ? "" : "t");
        }
        m_draft.write(std::string(open.size(), 'u') + (flat ? nameTable(held) : "") + "u" +
                      std::string(pickled::kStop));
        return {};
    }

    Result<void> writeSafetensors(Cuts held) {
        // Widest types first, so that every array is aligned.
        std::ranges::stable_sort(held, std::greater(), [](const Cut& cut) { return sizeOf(cut.tensor->dtype); });
        std::vector<std::string> entries;
        std::int64_t offset = 0;
        for (const auto& [tensor, region] : held) {
            if (safetensorsCode(tensor->dtype).empty())
                return fail("'{}' is {}, which safetensors cannot hold", tensor->name,
                            shardscope::nameOf(tensor->dtype));
            std::vector<std::string> lengths;
            for (const Interval& interval : region)
                lengths.push_back(std::to_string(interval.length()));
            const std::int64_t end = offset + elementCount(shapeOf(region)) * sizeOf(tensor->dtype);
            entries.push_back(fmt::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                                          jsonString(tensor->name), safetensorsCode(tensor->dtype), join(lengths, ","),
                                          offset, end));
            offset = end;
        }
        std::string header = "{" + join(entries, ",") + "}";
        header.resize((header.size() + 7) / 8 * 8, ' ');
        m_draft.write(pickled::littleEndian(header.size(), 8) + header);
        for (const Cut& cut : held)
            SS_TRY(writeValues(cut));
        return {};
    }

    /// The records go in the bytewise order of their names, in which `held` already is.
    Result<void> writeStream(const Cuts& held) {
        for (const Cut& cut : held) {
            std::string desc = "\x08" + varint(descCodeOf(cut.tensor->dtype));
            for (const std::int64_t length : cut.tensor->shape)
                desc += "\x10" + varint(length);
            m_draft.write(std::string(16, '\0') + pickled::littleEndian(desc.size(), 4) + desc);
            SS_TRY(writeValues(cut));
        }
        return {};
    }

    /// Paddle insists on its release's keys, in this order.
    std::string attributesOf(const Cuts& held) const {
        pickled::Fields attributes;
        for (const Cut& cut : held) {
            const Layout& layout = m_layouts.at(cut.tensor->name);
            const auto listOf = [](const auto& values) {
                return pickled::list(pickled::integers(Shape(values.begin(), values.end())));
            };
            pickled::Fields fields{{"process_shape", listOf(layout.mesh.shape())},
                                   {"process_group", listOf(layout.mesh.ranks())},
                                   {"dims_mapping", listOf(layout.mapping(cut.region.size()))}};
            if (m_options.release != Release::Paddle26)
                fields.emplace_back("dim_names", pickled::list(pickled::texts(layout.mesh.axisNames())));
            attributes.emplace_back(cut.tensor->name, pickled::record(fields));
        }
        return pickled::record(attributes);
    }

    Result<void> writeStateRank(Rank rank, std::int64_t worldSize, const Cuts& held) {
        pickled::Fields info;
        for (const auto& [key, value] : m_checkpoint.additionInfo)
            info.emplace_back(key, pickled::integer(value));
        if (info.empty())
            for (const char* key : {"epoch", "batch", "batch_size"})
                info.emplace_back(key, pickled::integer(0));
        writeValueFile(fmt::format("dist_attr_rank{}.pdattr", rank),
                       pickled::record({{"model", attributesOf(held)}, {"world_size", pickled::integer(worldSize)}}));
        return writeFlat(fmt::format("model_state_rank{}.pdmodel", rank), held, "}(" + pickled::text("model"), "",
                         pickled::text("world_size") + pickled::integer(worldSize) + pickled::text("addition_info") +
                             pickled::record(info) + "u");
    }

    Result<void> writeEngineRank(Rank rank, const Cuts& held) {
        const std::string stem = fmt::format("{}_dist{}", m_checkpoint.prefix, rank);
        Cuts parameters, state;
        for (const Cut& cut : held)
            (isOptimizerState(*cut.tensor, m_checkpoint.format) ? state : parameters).push_back(cut);
        writeValueFile(stem + ".pdattr", attributesOf(held));
        SS_TRY(writeFlat(stem + ".pdparams", parameters));
        return writeFlat(stem + ".pdopt", state);
    }

    Result<void> writeDistcp(const std::map<Rank, Cuts>& byRank) {
        const std::string module = metadataModule(m_options.release);
        std::map<std::string, std::string> boxes;
        std::string storage;
        for (const auto& [rank, held] : byRank) {
            const std::string file = fmt::format("{}_0.{}", rank, m_options.safetensors ? "safetensors" : "distcp");
            if (m_options.safetensors)
                m_draft.startFile(file);
            SS_TRY(m_options.safetensors ? writeSafetensors(held) : writeFlat(file, held, "", nameTable(held)));
            for (const auto& [tensor, region] : held) {
                Shape corner;
                for (const Interval& interval : region)
                    corner.push_back(interval.start);
                const std::string offset = pickledShape(corner), local = pickledShape(shapeOf(region));
                pickled::Fields box{{"global_offset", offset},
                                    {"local_shape", local},
                                    {"dtype", pickled::text(shardscope::nameOf(tensor->dtype))}};
                pickled::Fields index{{"tensor_key", pickled::text(tensor->name)}, {"global_offset", offset}};
                if (m_options.release == Release::Paddle33) {
                    box.emplace_back("global_shape", pickledShape(tensor->shape));
                    for (pickled::Fields* fields : {&box, &index}) {
                        fields->emplace_back("is_flattened", pickled::flag(false));
                        fields->emplace_back("flattened_range", pickled::kNone);
                    }
                    index.emplace_back("replica_id", pickled::kNone);
                    index.emplace_back("local_shape", local);
                }
                boxes[tensor->name] += pickled::object(module, "LocalTensorMetadata", box);
                storage += pickled::object(module, "LocalTensorIndex", index) + pickled::text(file);
            }
        }
        pickled::Fields described, keys;
        for (const auto& [name, tensor] : m_checkpoint.tensors) {
            described.emplace_back(name, pickled::list(boxes[name]));
            keys.emplace_back(name, pickled::tuple(pickled::texts(tensor.keys)));
        }
        writeValueFile("0.metadata", pickled::object(module, "Metadata",
                                                     {{"state_dict_metadata", pickled::record(described)},
                                                      {"storage_metadata", pickled::dict(storage)},
                                                      {"flat_mapping", pickled::record(keys)}}));
        return {};
    }

    const Checkpoint& m_checkpoint;
    const NamedLayouts& m_layouts;
    const WriteOptions& m_options;
    Progress& m_progress;
    Draft m_draft;
    Bytes m_total = 0, m_done = 0;
};

std::vector<std::string> valuesWithoutPlace(const Checkpoint& checkpoint, Format format) {
    std::vector<std::string> names;
    if (format != Format::Pickle)
        for (const Extra& extra : checkpoint.extras)
            names.push_back(join(extra.keys, "."));
    if (format != Format::ModelState && !checkpoint.additionInfo.empty())
        names.emplace_back("addition_info");
    return names;
}

Result<std::vector<Finding>> verifyWritten(const Checkpoint& checkpoint, const WriteOptions& options,
                                           Progress& progress) {
    Checkpoint written = SS_TRY(readCheckpoint(options.out));
    // A stream has no names, and its records are in the order of ours.
    if (options.format == Format::TensorStream && written.tensors.size() == checkpoint.tensors.size()) {
        auto records = std::exchange(written.tensors, {});
        for (const auto& [name, tensor] : checkpoint.tensors)
            written.tensors[name] = std::move(records.extract(records.begin()).mapped());
    }
    std::vector<Finding> findings = SS_TRY(compare(checkpoint, written, {}, progress)).findings;
    for (Finding& finding : SS_TRY(check(written, Depth::Replicas, progress)))
        if (finding.severity == Severity::Error)
            findings.push_back(std::move(finding));
    return findings;
}

} // namespace

Result<void> checkOptions(const WriteOptions& options) {
    if (options.format == Format::Distcp && options.release == Release::Paddle26)
        return fail("distcp is written for Paddle 3.0 or 3.3, not 2.6");
    if (options.safetensors && (options.format != Format::Distcp || options.release != Release::Paddle33))
        return fail("only the distcp of Paddle 3.3 can keep its pieces in safetensors");
    return {};
}

WriteOptions optionsLike(const Checkpoint& checkpoint) {
    return {.format = isSharded(checkpoint.format) ? checkpoint.format : Format::Distcp,
            .release = checkpoint.release.value_or(Release::Paddle33),
            .safetensors = checkpoint.safetensors};
}

Result<std::vector<Finding>> writeCheckpoint(const Checkpoint& checkpoint, const NamedLayouts& layouts,
                                             const WriteOptions& options, Progress& progress) {
    SS_TRY(checkOptions(options));
    std::vector<Finding> findings;
    for (const auto& [name, tensor] : checkpoint.tensors) {
        if (const auto gap = firstGap(tensor))
            return fail(Location{checkpoint.path.string()}, "no file holds {} of '{}'", formatRegion(*gap), name);
        if (!isSharded(options.format))
            continue;
        const Layout& layout = layouts.at(name);
        if (const auto uneven = unevenSplit(layout, tensor.shape); uneven && options.format != Format::Distcp)
            return fail("in '{}', {}; {} holds only equal pieces, so write distcp instead", name,
                        uneven->text(layout.mesh), nameOf(options.format));
        checkLoader(options.format, tensor, layout, findings);
    }
    for (Finding& finding : findings)
        finding.message = "In the output: " + finding.message;
    if (const auto lost = valuesWithoutPlace(checkpoint, options.format); !lost.empty())
        findings.push_back(
            {.severity = Severity::Warning,
             .code = "not_written",
             .message = fmt::format("The {} format has no place for {}.", nameOf(options.format), listInWords(lost))});
    progress.begin("Writing " + options.out.string());
    SS_TRY(Writer(checkpoint, layouts, options, progress).write());
    if (options.verify)
        for (Finding& finding : SS_TRY(verifyWritten(checkpoint, options, progress)))
            findings.push_back(std::move(finding));
    return findings;
}

} // namespace shardscope::checkpoint
