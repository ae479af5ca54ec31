#include "io/settings_file.h"

#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/limits.h"
#include "io/scenario_keys.h"

#include <algorithm>
#include <array>
#include <map>

namespace shardscope {
namespace {

/// The sections whose keys the user names.
constexpr std::array<std::string_view, 12> kNamingSections = {"meshes",
                                                              "shard",
                                                              "partial",
                                                              "specs",
                                                              "shapes",
                                                              "conditions",
                                                              "turns",
                                                              "dumps",
                                                              "environment",
                                                              "fused",
                                                              "sparse_table_configs",
                                                              "fleet_desc_configs"};

Result<void> foldKeys(YamlField& field, bool keysAreNames) {
    std::map<std::string_view, int> lines;
    const bool ownKeys = field.kind == YamlField::Kind::Mapping && !keysAreNames;
    for (YamlField& child : field.children) {
        // Paddle's dotted spelling of a table's field may have the table's name in it.
        if (ownKeys && child.key.find('.') == std::string::npos) {
            child.key = lowerCase(child.key);
            if (const auto [earlier, added] = lines.emplace(child.key, child.keyPlace.line); !added)
                return fail(child.keyPlace, "'{}' is given twice, here and on line {}", child.key, earlier->second);
        }
        SS_TRY(foldKeys(child, ownKeys && std::ranges::count(kNamingSections, child.key) > 0));
    }
    return {};
}

/// A range of more than this gets a better error from its own reader.
constexpr std::int64_t kLongestCountedRange = 1 << 22;
constexpr double kMostListedNumbers = 1 << 26;

/// Under a key such as "0,2,5" all is copied once for each part.
Result<void> countListed(const YamlField& field, double copies, double& total) {
    const auto range = sections::parseRange(field.scalar);
    const std::int64_t span = range ? range->second - range->first : 0;
    // Four letters take the room of one number.
    total += copies * static_cast<double>(span < kLongestCountedRange ? span + std::ssize(field.scalar) / 4 : 0);
    if (total > kMostListedNumbers)
        return fail(field.where, "with this, the file's ranges list more than {} ranks or ops",
                    formatCount(static_cast<std::int64_t>(kMostListedNumbers)));
    const bool byRanks = field.key == "ranks" && field.kind == YamlField::Kind::Mapping;
    for (const YamlField& child : field.children)
        SS_TRY(countListed(child, copies * static_cast<double>(byRanks ? std::ranges::count(child.key, ',') + 1 : 1),
                           total));
    return {};
}

} // namespace

Result<std::string> readSettingsFile(const std::filesystem::path& file) {
    std::error_code error;
    if (const std::uintmax_t size = file_size(file, error); !error && size > limits::kLargestYaml)
        return fail(Location{file.string()}, "the file has {}, past the limit of {} for settings",
                    formatBytes(static_cast<Bytes>(size)), formatBytes(limits::kLargestYaml));
    return readContent(file);
}

Result<YamlField> parseSettings(std::string_view bytes, const std::string& name) {
    YamlField root = SS_TRY(parseYaml(bytes, name));
    SS_TRY(foldKeys(root, false));
    double listed = 0;
    SS_TRY(countListed(root, 1, listed));
    return root;
}

} // namespace shardscope
