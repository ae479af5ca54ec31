#include "io/checkpoint/scenario_sections.h"

#include "io/yaml_field.h"

#include <algorithm>

namespace shardscope::checkpoint {
namespace {

namespace fs = std::filesystem;

constexpr int kLastStep = 1 << 30;

YamlField withPathsChanged(YamlField section, const std::function<fs::path(const fs::path&)>& change) {
    if (section.kind == YamlField::Kind::Scalar)
        section.scalar = change(section.scalar).string();
    for (YamlField& child : section.children)
        if (child.kind == YamlField::Kind::Scalar && (child.key == "from" || child.key == "attrs"))
            child.scalar = change(child.scalar).string();
    return section;
}

Result<SaveRequest> readSaveRequest(const YamlField& field) {
    SaveRequest request{.options = {.format = Format::Distcp}, .where = field.where};
    if (field.kind == YamlField::Kind::Scalar) {
        request.step = SS_TRY(field.count(1, kLastStep));
        return request;
    }
    SS_TRY(field.allowKeys({"step", "to", "format", "release", "safetensors", "replace"}));
    WriteOptions& options = request.options;
    if (const YamlField* step = field.find("step"))
        request.step = SS_TRY(step->count(1, kLastStep));
    if (const YamlField* to = field.find("to")) {
        options.out = fs::path(SS_TRY(to->text())).lexically_normal();
        if (options.out.empty() || options.out.is_absolute() || *options.out.begin() == ".." || options.out == ".")
            return to->mustBe("a name within the folder that the run is written to");
    }
    if (const YamlField* format = field.find("format"))
        options.format = static_cast<Format>(
            SS_TRY(format->choice({"model_state", "engine", "distcp", "pickle", "tensor_stream", "safetensors"})));
    if (const YamlField* release = field.find("release"))
        options.release = static_cast<Release>(SS_TRY(release->choice({"2.6", "3.0", "3.3"})));
    if (const YamlField* safetensors = field.find("safetensors"))
        options.safetensors = SS_TRY(safetensors->flag());
    if (const YamlField* replace = field.find("replace"))
        options.replace = SS_TRY(replace->flag());
    if (const auto possible = checkOptions(options); !possible)
        return failAt(field.where, possible.error());
    return request;
}

Result<void> keepForRanks(const char* key, YamlField field, Scenario& scenario) {
    if (scenario.keys.contains("ps"))
        return fail(field.keyPlace, "'{}' is for jobs of ranks; a parameter server saves and loads its own tables",
                    key);
    scenario.sections[key] = std::make_shared<const YamlField>(std::move(field));
    return {};
}

} // namespace

Result<void> keepLoadSection(const YamlField& field, Scenario& scenario) {
    const auto resolved = [&](const fs::path& path) { return scenario.file.parent_path() / path; };
    SS_TRY(keepForRanks(kLoadKey, withPathsChanged(field, resolved), scenario));
    SS_TRY(loadRequestOf(scenario));
    return {};
}

Result<void> keepSaveSection(const YamlField& field, Scenario& scenario) {
    SS_TRY(keepForRanks(kSaveKey, field, scenario));
    SS_TRY(saveRequestsOf(scenario));
    return {};
}

YamlField loadSectionFrom(YamlField section, const fs::path& folder) {
    return withPathsChanged(std::move(section), [&](const fs::path& path) {
        std::error_code error;
        const fs::path relative = fs::proximate(path, folder.empty() ? "." : folder, error);
        return error ? path : relative;
    });
}

Result<std::optional<LoadRequest>> loadRequestOf(const Scenario& scenario) {
    const YamlField* field = scenario.section(kLoadKey);
    if (field == nullptr)
        return std::nullopt;
    if (field->kind == YamlField::Kind::Scalar)
        return LoadRequest{.from = field->scalar, .where = field->where};
    SS_TRY(field->allowKeys({"from", "attrs", "step"}));
    const YamlField* from = SS_TRY(field->require("from"));
    LoadRequest request{.from = SS_TRY(from->text()), .where = from->where};
    if (const YamlField* attributes = field->find("attrs"))
        request.attributes = SS_TRY(attributes->text());
    if (const YamlField* step = field->find("step"))
        request.step = SS_TRY(step->count(0, kLastStep));
    return request;
}

Result<std::vector<SaveRequest>> saveRequestsOf(const Scenario& scenario) {
    std::vector<SaveRequest> requests;
    if (const YamlField* field = scenario.section(kSaveKey))
        for (const YamlField& item :
             field->kind == YamlField::Kind::List ? std::span(field->children) : std::span(field, 1))
            requests.push_back(SS_TRY(readSaveRequest(item)));
    return requests;
}

} // namespace shardscope::checkpoint
