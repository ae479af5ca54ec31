#include "io/recognise.h"

#include "base/text.h"
#include "io/checkpoint/tensor_file.h"
#include "io/file_content.h"
#include "io/program_formats.h"
#include "io/scenario_keys.h"
#include "io/trace/formats.h"

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

/// The start of a file, in the forms that the tests look at.
struct Head {
    std::string_view bytes;
    std::string text;
    /// The keys that start a line at the first key's indentation, as those of a YAML mapping do.
    std::vector<std::string> yamlKeys;

    bool isJsonObject() const { return trimmed(text).starts_with('{'); }
    bool has(std::string_view part) const { return text.find(part) != std::string::npos; }
    /// Only the start is decoded, and a long `shard` may stand before the job.
    bool laterNamesJob() const {
        return std::ranges::any_of(std::array{"\nprogram:", "\nsketch:", "\nranks:", "\nmodel:"},
                                   [&](const char* key) { return bytes.find(key) != std::string_view::npos; });
    }
    bool hasKey(std::string_view key) const { return std::ranges::find(yamlKeys, key) != yamlKeys.end(); }
};

/// Empty unless the first line that is no comment has a key.
std::vector<std::string> yamlKeysOf(std::string_view text) {
    std::vector<std::string> keys;
    std::size_t indent = 0;
    for (const std::string_view line : split(text, '\n')) {
        const std::size_t start = line.find_first_not_of(" \t");
        if (start == std::string_view::npos || line[start] == '#' || line[start] == '%' || line.starts_with("---"))
            continue;
        if (!keys.empty() && start != indent)
            continue;
        indent = start;
        const std::size_t colon = std::min(line.find(':'), line.find("："));
        std::string key = lowerCase(trimmed(line.substr(0, colon)));
        std::erase_if(key, [](char c) { return c == '"' || c == '\''; });
        if (colon != std::string_view::npos && !key.empty() && key.find_first_of("{[(=") == std::string::npos)
            keys.push_back(std::move(key));
        else if (keys.empty())
            break;
    }
    return keys;
}

bool isProgram(const Head& head) {
    // A scenario's text may quote a listing.
    return !head.hasKey("about") && !head.hasKey("title") && formats::detectFormat(head.bytes).has_value();
}

bool isValues(const Head& head) {
    // A zip archive's first entry has its name at byte 30.
    constexpr std::size_t kNameEnd = 30 + 1024;
    return head.bytes.starts_with("PK\x05\x06") ||
           (head.bytes.starts_with("PK\x03\x04") && head.bytes.substr(0, kNameEnd).find(".npy") != std::string::npos);
}

bool isCluster(const Head& head) {
    return (head.isJsonObject() && head.has("\"machines\"")) || head.hasKey("device") || head.hasKey("preset") ||
           head.hasKey("devices_per_host") || head.hasKey("within_host") || head.hasKey("between_hosts");
}

bool isCheckpoint(const Head& head) {
    // A pickle's second byte is its protocol. A stream's first record has a short description after its 16 zeros.
    const auto format = checkpoint::tensorFileFormat(head.bytes);
    if (format == checkpoint::Format::Pickle)
        return head.bytes.size() > 2 && head.bytes[1] >= 2 && head.bytes[1] <= 5;
    if (format == checkpoint::Format::TensorStream)
        return head.bytes.size() > 20 && head.bytes.find_first_not_of('\0') == 16 && head.bytes[20] == 0x08;
    return format.has_value();
}

/// The layout to convert a checkpoint to: meshes or fused weights, and nothing of a job.
bool isLayout(const Head& head) {
    const auto fits = [](const std::string& key) {
        return key == "meshes" || key == "shard" || key == "fused" || key == "title" || key == "about";
    };
    return (head.hasKey("meshes") || head.hasKey("fused")) && std::ranges::all_of(head.yamlKeys, fits) &&
           !head.laterNamesJob();
}

/// Most of its keys are a scenario's or nearly so. A file with a slip in it then gets the scenario reader's error.
bool isScenario(const Head& head) {
    if (head.isJsonObject())
        return head.has("\"program\":") || head.has("\"sketch\":") || head.has("{program:") || head.has("{ranks:") ||
               head.has("{model:") || (head.has("\"model\":") && head.has("\"layers\":"));
    const std::vector<std::string> known = scenarioKeyNames();
    const auto fits = [&](const std::string& key) {
        return std::ranges::find(known, key) != known.end() || nearestName(key, known).has_value();
    };
    return head.hasKey("program") || head.hasKey("sketch") || head.hasKey("ranks") ||
           2 * std::ranges::count_if(head.yamlKeys, fits) > std::ssize(head.yamlKeys);
}

struct Recogniser {
    FileKind kind;
    bool (*matches)(const Head&);
};

/// The first that matches wins. A new format adds one line.
constexpr std::array kRecognisers = {
    Recogniser{FileKind::Values, isValues},   Recogniser{FileKind::Checkpoint, isCheckpoint},
    Recogniser{FileKind::Program, isProgram}, Recogniser{FileKind::Cluster, isCluster},
    Recogniser{FileKind::Layout, isLayout},   Recogniser{FileKind::Scenario, isScenario},
};

} // namespace

bool isWorkspaceFile(const std::filesystem::path& file) {
    constexpr std::size_t kBytesRead = 4096;
    const std::vector<std::string> keys = yamlKeysOf(decodeText(readContent(file, kBytesRead).value_or("")));
    return std::ranges::find(keys, "shardscope_workspace") != keys.end();
}

Result<FileKind> recognise(const std::filesystem::path& file) {
    constexpr std::size_t kBytesRead = 1 << 20, kBytesDecoded = 1 << 16;
    const std::string bytes = SS_TRY(readContent(file, kBytesRead));
    Head head{bytes, decodeText(std::string_view(bytes).substr(0, kBytesDecoded))};
    head.yamlKeys = yamlKeysOf(head.text);
    if (head.hasKey("shardscope_workspace"))
        return FileKind::Workspace;
    // A scenario may quote anything. A log that prints a program is a log.
    if (!head.hasKey("about") && !head.hasKey("title") && traceFormatOf({file}).value_or(nullptr) != nullptr)
        return FileKind::Trace;
    for (const Recogniser& recogniser : kRecognisers)
        if (recogniser.matches(head))
            return recogniser.kind;
    if (bytes.starts_with("PK\x03\x04"))
        for (const TraceFile& member : SS_TRY(listTraceFiles({&file, 1})))
            if (traceFormatOf(member).value_or(nullptr) != nullptr)
                return FileKind::Trace;
    return FileKind::Unknown;
}

} // namespace shardscope
