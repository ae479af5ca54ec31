#include "base/text.h"
#include "checkpoint/checks.h"
#include "io/checkpoint/pickling.h"
#include "io/checkpoint/stored_arrays.h"
#include "io/checkpoint/tensor_file.h"
#include "io/pickle.h"

#include <algorithm>
#include <set>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;
using Kind = Datum::Kind;

bool isCallOf(const Datum& datum, std::string_view suffix) {
    return datum.kind == Kind::Object && datum.text.ends_with(suffix);
}

bool isDict(const Datum& datum) {
    return datum.kind == Kind::Dict || isCallOf(datum, ".OrderedDict");
}

/// Walks a pickle's containers for arrays, and keeps the rest as extras.
class ArrayFinder {
public:
    ArrayFinder(Checkpoint& found, std::string_view bytes) : m_found(found), m_bytes(bytes) {}

    Result<void> visit(const Datum& datum) {
        if (const Datum* array = arrayIn(datum))
            return addArray(datum, *array);
        if (!holdsArray(datum) && !(m_keys.empty() && isDict(datum))) {
            if (auto value = repickle(datum))
                m_found.extras.push_back({m_keys, std::move(*value)});
            else
                leaveOut("it is no plain value");
            return {};
        }
        if (isDict(datum))
            return visitDict(datum);
        for (std::size_t i = 0; i < datum.items.size(); ++i)
            SS_TRY(visitUnder(std::to_string(i), *datum.items[i]));
        return {};
    }

private:
    /// A static tensor is wrapped as eval("data", {"data": array}), and a dynamic one as (name, array).
    static const Datum* arrayIn(const Datum& datum) {
        const Datum* inner = &datum;
        if (isCallOf(datum, ".eval") && datum.arguments->at(0).text == "data")
            inner = &datum.arguments->at(1)["data"];
        else if (const Datum& pair = pairIn(datum); pair.items.size() == 2 && pair.at(0).kind == Kind::Text)
            inner = &pair.at(1);
        return isCallOf(*inner, "._reconstruct") && inner->state != nullptr ? inner : nullptr;
    }
    static const Datum& pairIn(const Datum& datum) {
        return isCallOf(datum, ".tuple") ? datum.arguments->at(0) : datum;
    }
    static bool holdsArray(const Datum& datum) {
        return arrayIn(datum) != nullptr ||
               std::ranges::any_of(datum.items, [](const Datum* item) { return holdsArray(*item); });
    }

    Result<void> visitUnder(std::string key, const Datum& datum) {
        m_keys.push_back(std::move(key));
        SS_TRY(visit(datum));
        m_keys.pop_back();
        return {};
    }

    Result<void> visitDict(const Datum& dict) {
        constexpr std::string_view kNames = "StructuredToParameterName@@", kChunks = "UnpackBigParamInfor@@";
        std::set<std::string, std::less<>> skipped{std::string(kNames), std::string(kChunks)};
        const auto& chunked = dict[kChunks].items;
        for (std::size_t i = 0; i + 1 < chunked.size(); i += 2) {
            m_keys.push_back(chunked[i]->asText());
            StoredArray whole{.shape = integersOf((*chunked[i + 1])["OriginShape"]).value_or(Shape{-1})};
            for (const Datum* slice : (*chunked[i + 1])["slices"].elements()) {
                const Datum* array = arrayIn(dict[slice->text]);
                const StoredArray part = array != nullptr ? describe(*array) : StoredArray{};
                if (part.dtype == DType::Unknown || (!whole.extents.empty() && part.dtype != whole.dtype))
                    return fail(Location{m_found.path.string()}, "the chunk '{}' is missing or damaged", slice->text);
                whole.dtype = part.dtype;
                whole.extents.push_back(part.extents.front());
                skipped.insert(slice->text);
            }
            if (!whole.extents.empty())
                SS_TRY(addTensor(m_found, m_keys, std::move(whole)));
            m_keys.pop_back();
        }
        for (std::size_t i = 0; i + 1 < dict.items.size(); i += 2)
            if (!skipped.contains(dict.items[i]->text))
                SS_TRY(visitUnder(dict.items[i]->asText(), *dict.items[i + 1]));
        const std::string prefix = m_keys.empty() ? "" : join(m_keys, ".") + ".";
        const auto& names = dict[kNames].items;
        for (std::size_t i = 0; i + 1 < names.size(); i += 2)
            if (const auto found = m_found.tensors.find(prefix + names[i]->asText()); found != m_found.tensors.end())
                found->second.internalName = names[i + 1]->asText();
        return {};
    }

    Result<void> addArray(const Datum& wrapper, const Datum& datum) {
        StoredArray array = describe(datum);
        if (array.dtype == DType::Unknown) {
            leaveOut("it is an array of a type that Paddle's tensors do not have");
            return {};
        }
        const std::vector<std::string> keys = m_keys.empty() ? std::vector<std::string>{"tensor"} : m_keys;
        SS_TRY(addTensor(m_found, keys, std::move(array)));
        m_found.tensors[join(keys, ".")].internalName = pairIn(wrapper).at(0).asText();
        return {};
    }

    /// The state is (version, shape, dtype, is_fortran, bytes).
    StoredArray describe(const Datum& array) const {
        const Datum& state = *array.state;
        const Datum& type = state.at(2);
        if (!isCallOf(type, "numpy.dtype") || type.state == nullptr || type.state->at(1).text == ">")
            return {};
        return {.dtype = typeOfNumpyCode(type.arguments->at(0).text),
                .shape = integersOf(state.at(1)).value_or(Shape{-1}),
                .fortranOrder = state.at(3).integer != 0,
                .extents = {extentOf(state.at(4))}};
    }

    /// Protocol 2 has no bytes, and writes each as a code point in UTF-8. Those cannot be read in place.
    Extent extentOf(const Datum& datum) const {
        if (datum.kind == Kind::Bytes)
            return {.file = m_found.path, .offset = datum.integer, .length = datum.length};
        std::string bytes = datum.kind == Kind::Text ? datum.text : "";
        if (isCallOf(datum, "_codecs.encode")) {
            const std::string& text = datum.arguments->at(0).text;
            for (std::size_t i = 0; i < text.size(); ++i) {
                const auto lead = static_cast<unsigned char>(text[i]);
                bytes += static_cast<char>(lead < 0x80 ? lead : lead << 6 | (text[++i] & 0x3f));
            }
        }
        const std::int64_t length = std::ssize(bytes);
        return {.length = length, .memory = std::make_shared<const std::string>(std::move(bytes))};
    }

    std::optional<std::string> repickle(const Datum& datum) const {
        std::string items;
        for (const Datum* item : datum.items) {
            const auto value = repickle(*item);
            if (!value)
                return std::nullopt;
            items += *value;
        }
        if (isDict(datum))
            return pickled::dict(items);
        switch (datum.kind) {
        case Kind::None:
            return pickled::kNone;
        case Kind::Bool:
            return pickled::flag(datum.integer != 0);
        case Kind::Integer:
            return pickled::integer(datum.integer);
        case Kind::BigInteger:
            return "\x8b" + pickled::littleEndian(datum.text.size(), 4) + datum.text;
        case Kind::Real:
            return pickled::real(datum.real);
        case Kind::Text:
            return pickled::text(datum.text);
        case Kind::Bytes:
            return pickled::bytes(m_bytes.substr(datum.integer, datum.length));
        case Kind::List:
            return pickled::list(items);
        case Kind::Tuple:
            return pickled::tuple(items);
        default:
            return repickleNumber(datum);
        }
    }

    /// A NumPy number becomes Python's.
    std::optional<std::string> repickleNumber(const Datum& datum) const {
        if (!isCallOf(datum, ".scalar") || !isCallOf(datum.arguments->at(0), "numpy.dtype"))
            return std::nullopt;
        const DType dtype = typeOfNumpyCode(datum.arguments->at(0).arguments->at(0).text);
        const Extent extent = extentOf(datum.arguments->at(1));
        if (dtype == DType::Unknown || dtype > DType::Float64 || extent.length != sizeOf(dtype))
            return std::nullopt;
        const std::string bytes =
            extent.memory ? *extent.memory : std::string(m_bytes.substr(extent.offset, extent.length));
        if (dtype == DType::Int64)
            return "\x8a\x08" + bytes;
        const double value = numberAt(dtype, bytes, 0);
        return isInteger(dtype) ? pickled::integer(static_cast<std::int64_t>(value)) : pickled::real(value);
    }

    void leaveOut(std::string_view why) {
        const std::string name = join(m_keys, ".");
        m_found.findings.push_back(
            findingAbout(name, Severity::Warning, "value_left_out",
                         fmt::format("'{}' of {} is left out: {}.", name, m_found.path.filename().string(), why)));
    }

    Checkpoint& m_found;
    std::string_view m_bytes;
    std::vector<std::string> m_keys;
};

} // namespace

std::string metadataModule(Release release) {
    return release == Release::Paddle33 ? "paddle.distributed.flex_checkpoint.dcp.metadata"
                                        : "paddle.distributed.checkpoint.metadata";
}

Result<DataTree> readPaddlePickle(const fs::path& file) {
    PickleRules rules{.allowedGlobals = {"numpy.ndarray", "numpy.dtype", "collections.OrderedDict", "_codecs.encode"}};
    rules.bytesByOffset = true;
    const auto allow = [&](const std::string& module, std::initializer_list<const char*> names) {
        for (const char* name : names)
            rules.allowedGlobals.push_back(module + "." + name);
    };
    for (const char* module : {"numpy.core.multiarray", "numpy._core.multiarray"})
        allow(module, {"_reconstruct", "scalar"});
    for (const char* module : {"builtins", "__builtin__"})
        allow(module, {"eval", "tuple", "bytes"});
    for (const Release release : {Release::Paddle30, Release::Paddle33})
        allow(metadataModule(release), {"Metadata", "LocalTensorMetadata", "LocalTensorIndex"});
    const MappedFile mapped = SS_TRY(mapFile(file));
    DataTree tree = SS_TRY(readPickle(mapped.bytes, file.string(), rules));

    // Paddle wraps each static tensor in one call of eval. Any other is code.
    for (std::vector<const Datum*> open{&tree.root()}; !open.empty();) {
        const Datum& datum = *open.back();
        open.pop_back();
        if (isCallOf(datum, ".eval") && (datum.arguments->at(0).text != "data" || datum.arguments->items.size() != 2))
            return fail(Location{file.string()}, "the pickle asks '{}' to run code; nothing was run", datum.text);
        open.insert(open.end(), datum.items.begin(), datum.items.end());
        for (const Datum* part : {datum.arguments, datum.state})
            if (part != nullptr)
                open.push_back(part);
    }
    return tree;
}

Result<Checkpoint> tensorsOf(const Datum& datum, const fs::path& file) {
    const MappedFile mapped = SS_TRY(mapFile(file));
    Checkpoint found{.path = file, .files = {file}};
    SS_TRY(ArrayFinder(found, mapped.bytes).visit(datum));
    return found;
}

} // namespace shardscope::checkpoint
