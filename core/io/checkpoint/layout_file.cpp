#include "io/checkpoint/layout_file.h"

#include "base/text.h"
#include "io/scenario_keys.h"
#include "io/settings_file.h"

#include <algorithm>
#include <cctype>

namespace shardscope::checkpoint {
namespace {

Result<FusedWeight> readFusedWeight(const YamlField& entry) {
    constexpr std::int64_t kMost = 1 << 20;
    SS_TRY(entry.allowKeys({"heads", "kv_heads", "parts", "ranks"}));
    FusedWeight weight{.pattern = entry.key, .where = entry.keyPlace};
    for (const auto& [key, target] :
         {std::pair("heads", &weight.heads), std::pair("kv_heads", &weight.kvHeads), std::pair("ranks", &weight.ranks)})
        if (const YamlField* field = entry.find(key))
            *target = SS_TRY(field->integer(1, kMost));
    const YamlField* parts = entry.find("parts");
    if ((parts != nullptr) == weight.heads.has_value())
        return fail(entry.keyPlace, "'{}' needs either 'heads', for a QKV weight, or 'parts', for an FFN's", entry.key);
    if (parts != nullptr)
        weight.parts = SS_TRY(parts->integer(2, 64));
    return weight;
}

/// Quoted, unless it is plainly a name.
std::string yamlName(std::string_view name) {
    const auto isPlain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '.'; };
    if (!name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) != 0 && std::ranges::all_of(name, isPlain) &&
        lowerCase(name) != "null")
        return std::string(name);
    std::string out = "\"";
    for (const unsigned char c : name)
        out += c == '"' || c == '\\' || c < ' ' ? fmt::format("\\x{:02x}", c) : std::string(1, static_cast<char>(c));
    return out + '"';
}

} // namespace

Result<Target> readTarget(const std::filesystem::path& file) {
    return parseTarget(SS_TRY(readSettingsFile(file)), file.string());
}

Result<Target> parseTarget(std::string_view text, const std::string& name) {
    const YamlField root = SS_TRY(parseSettings(text, name));
    std::vector<std::string> keys = scenarioKeyNames();
    keys.emplace_back("fused");
    SS_TRY(root.allowKeys(keys));
    Target target;
    if (const YamlField* fused = root.find("fused")) {
        for (const YamlField& entry : SS_TRY(fused->entries()))
            target.fused.push_back(SS_TRY(readFusedWeight(entry)));
        if (root.find("meshes") == nullptr && root.find("shard") == nullptr)
            return target;
    }

    Scenario scenario;
    const YamlField* meshes = SS_TRY(root.require("meshes"));
    SS_TRY(sections::readMeshes(*meshes, scenario));
    if (const YamlField* shard = root.find("shard"))
        SS_TRY(sections::readShard(*shard, scenario));
    target.meshes = scenario.annotations.meshes;
    if (target.meshes.empty())
        return fail(meshes->where, "a layout needs at least one mesh");
    for (const ShardAnnotation& shard : scenario.annotations.shards) {
        const auto layout = scenario.annotations.layoutOf(shard);
        if (!layout)
            return failAt(shard.where, layout.error());
        target.wanted.push_back({shard.variable, *layout, shard.spec.size(), shard.where});
    }
    return target;
}

std::string writeTarget(const Target& target) {
    std::string text = target.meshes.empty() ? "" : "meshes:\n";
    for (const NamedMesh& named : target.meshes) {
        std::vector<std::string> axes;
        for (const std::string& axis : named.mesh.axisNames())
            axes.push_back(yamlName(axis));
        text +=
            fmt::format("  {}: {{ranks: {}, axes: [{}]}}\n", yamlName(named.name), named.mesh.text(), join(axes, ", "));
    }
    text += target.wanted.empty() ? "" : "shard:\n";
    for (const WantedLayout& wanted : target.wanted) {
        const auto named = std::ranges::find(target.meshes, wanted.layout.mesh, &NamedMesh::mesh);
        std::vector<std::string> spec;
        for (const int axis : wanted.layout.mapping(wanted.tensorAxes))
            spec.push_back(axis < 0 ? "null" : yamlName(named->mesh.axisNames()[axis]));
        text += fmt::format("  {}: {{mesh: {}, spec: [{}]}}\n", yamlName(wanted.tensor), yamlName(named->name),
                            join(spec, ", "));
    }
    text += target.fused.empty() ? "" : "fused:\n";
    for (const FusedWeight& weight : target.fused) {
        std::string fields =
            weight.heads ? fmt::format("heads: {}", *weight.heads) : fmt::format("parts: {}", weight.parts);
        fields += weight.kvHeads ? fmt::format(", kv_heads: {}", *weight.kvHeads) : "";
        fields += weight.ranks ? fmt::format(", ranks: {}", *weight.ranks) : "";
        text += fmt::format("  {}: {{{}}}\n", yamlName(weight.pattern), fields);
    }
    return text;
}

} // namespace shardscope::checkpoint
