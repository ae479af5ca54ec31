#include "io/model_scenario.h"

#include "base/units.h"
#include "io/yaml_field.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::int64_t kWidestModelAxis = 1 << 24;
constexpr int kMostModelLayers = 4096;
constexpr int kWidestMeshAxis = 1 << 20;

template <typename T>
Result<void> readModelCount(const YamlField& section, std::string_view key, std::int64_t most, T& target) {
    if (const YamlField* field = section.find(key))
        target = static_cast<T>(SS_TRY(field->integer(1, most)));
    return {};
}

Result<void> readModelFlag(const YamlField& section, std::string_view key, bool& target) {
    if (const YamlField* field = section.find(key))
        target = SS_TRY(field->flag());
    return {};
}

Result<ParallelLayout> readParallelLayout(const Scenario& scenario) {
    ParallelLayout layout{.zero = scenario.zero};
    const YamlField* section = scenario.section("parallel");
    if (section == nullptr)
        return layout;
    SS_TRY(section->allowKeys(
        {"dp", "mp", "pp", "virtual_stages", "sequence_parallel", "zero", "overlap", "bucket_size", "route"}));
    SS_TRY(readModelCount(*section, "dp", kWidestMeshAxis, layout.dp));
    SS_TRY(readModelCount(*section, "mp", kWidestMeshAxis, layout.mp));
    SS_TRY(readModelCount(*section, "pp", kMostModelLayers, layout.pp));
    SS_TRY(readModelCount(*section, "virtual_stages", kMostModelLayers, layout.virtualStages));
    SS_TRY(readModelFlag(*section, "sequence_parallel", layout.sequenceParallel));
    SS_TRY(readModelFlag(*section, "overlap", layout.overlap));
    if (const YamlField* zero = section->find("zero"))
        layout.zero = SS_TRY(zero->count(0, 3));
    if (const YamlField* route = section->find("route"))
        layout.route = static_cast<Route>(SS_TRY(route->choice({"auto", "passes", "direct"})));
    if (const YamlField* size = section->find("bucket_size")) {
        layout.bucketBytes = parseBytes(SS_TRY(size->text())).value_or(0);
        if (layout.bucketBytes < 1)
            return size->mustBe("a size such as 25 MiB");
    }
    return layout;
}

Result<void> readTransformerKeys(const YamlField& section, ModelSpec& model) {
    SS_TRY(section.require("heads"));
    SS_TRY(section.require("sequence"));
    SS_TRY(readModelCount(section, "heads", kWidestModelAxis, model.heads));
    SS_TRY(readModelCount(section, "kv_heads", kWidestModelAxis, model.kvHeads));
    SS_TRY(readModelCount(section, "feed_forward", kWidestModelAxis, model.feedForward));
    SS_TRY(readModelCount(section, "sequence", kWidestModelAxis, model.sequence));
    SS_TRY(readModelFlag(section, "flash_attention", model.flashAttention));
    SS_TRY(readModelFlag(section, "tie_embeddings", model.tiedEmbeddings));
    if (const YamlField* dropout = section.find("dropout")) {
        model.dropout = SS_TRY(dropout->real());
        if (model.dropout < 0 || model.dropout >= 1)
            return dropout->mustBe("a fraction from 0 to below 1");
    }
    return {};
}

Result<void> readOptimizerOfModel(const Scenario& scenario, ModelSpec& model) {
    if (!scenario.train)
        return {};
    if (!scenario.train->loss.empty() && scenario.train->loss != "loss")
        return fail(scenario.train->where,
                    "a built-in model takes only 'optimizer', 'learning_rate' and 'clip_norm' from 'train'");
    model.optimizer = scenario.train->optimizer;
    model.learningRate = scenario.train->learningRate;
    model.clipNorm = scenario.train->clipNorm;
    return {};
}

void setModelKey(YamlField& section, const std::string& key, std::string value) {
    auto field = std::ranges::find(section.children, key, &YamlField::key);
    if (field == section.children.end())
        field = section.children.insert(field, {.key = key, .keyPlace = section.keyPlace, .where = section.where});
    field->kind = YamlField::Kind::Scalar;
    field->scalar = std::move(value);
}

} // namespace

Result<ModelJob> readModelJob(const Scenario& scenario) {
    for (const char* key : {"program", "sketch", "startup", "sources", "ranks", "one_device", "ps", "pipeline",
                            "data_parallel", "accumulate"})
        if (const auto stray = scenario.keys.find(key); stray != scenario.keys.end())
            return fail(stray->second,
                        "'{}' cannot stand beside 'model', which brings its own programs and is laid out by 'parallel'",
                        key);
    const YamlField& section = *scenario.section("model");
    ModelJob job{.layout = SS_TRY(readParallelLayout(scenario))};
    ModelSpec& model = job.model;
    SS_TRY(section.entries());
    if (const YamlField* type = section.find("type"))
        model.type = static_cast<ModelType>(SS_TRY(type->choice({"gpt", "llama", "dlrm"})));
    const bool recommends = model.type == ModelType::Dlrm;
    std::vector<std::string> keys = {"type",  "layers",       "hidden",      "vocabulary",
                                     "dtype", "global_batch", "micro_batch", "recompute"};
    if (recommends)
        keys.insert(keys.end(), {"tables", "embedding"});
    else
        keys.insert(keys.end(),
                    {"heads", "kv_heads", "feed_forward", "sequence", "flash_attention", "dropout", "tie_embeddings"});
    SS_TRY(section.allowKeys(keys));

    SS_TRY(section.require("layers"));
    SS_TRY(section.require("hidden"));
    SS_TRY(readModelCount(section, "layers", kMostModelLayers, model.layers));
    SS_TRY(readModelCount(section, "hidden", kWidestModelAxis, model.hidden));
    SS_TRY(readModelCount(section, "vocabulary", std::int64_t{1} << 36, model.vocabulary));
    SS_TRY(readModelCount(section, "tables", kMostModelLayers, model.tables));
    SS_TRY(readModelCount(section, "embedding", kWidestModelAxis, model.embedding));
    SS_TRY(readModelFlag(section, "recompute", model.recompute));
    if (!recommends)
        SS_TRY(readTransformerKeys(section, model));
    if (const YamlField* dtype = section.find("dtype")) {
        constexpr std::array kTypes = {DType::Float32, DType::Float16, DType::BFloat16, DType::Float64};
        model.dtype = kTypes[SS_TRY(dtype->choice({"float32", "float16", "bfloat16", "float64"}))];
    }
    SS_TRY(readModelCount(section, "micro_batch", kWidestModelAxis, model.microBatch));
    model.globalBatch = model.microBatch * job.layout.dp;
    SS_TRY(readModelCount(section, "global_batch", std::int64_t{1} << 30, model.globalBatch));
    if (recommends && section.find("micro_batch") == nullptr)
        model.microBatch = std::max<std::int64_t>(model.globalBatch / job.layout.dp, 1);
    SS_TRY(readOptimizerOfModel(scenario, model));
    return job;
}

const std::vector<std::string>& searchChoiceKeys() {
    static const std::vector<std::string> keys = {"dp",          "mp",   "pp",        "virtual_stages",
                                                  "micro_batch", "zero", "recompute", "sequence_parallel"};
    return keys;
}

Result<void> narrowSearch(SearchSpace& space, const std::string& key, const YamlField& field) {
    if (key == "devices") {
        space.devices = SS_TRY(field.count(1, kWidestMeshAxis));
        return {};
    }
    const std::array lists = {&space.dp,         &space.mp,   &space.pp,        &space.virtualStages,
                              &space.microBatch, &space.zero, &space.recompute, &space.sequenceParallel};
    std::vector<int>& values = *lists[std::ranges::find(searchChoiceKeys(), key) - searchChoiceKeys().begin()];
    const bool isFlag = &values == &space.recompute || &values == &space.sequenceParallel;
    values.clear();
    for (const YamlField& item : SS_TRY(field.items())) {
        const int value = isFlag ? static_cast<int>(SS_TRY(item.flag()))
                                 : SS_TRY(key == "zero" ? item.count(0, 3) : item.count(1, kWidestMeshAxis));
        if (std::ranges::count(values, value) == 0)
            values.push_back(value);
    }
    return {};
}

Result<SearchSpace> readSearchSpace(const Scenario& scenario) {
    const ParallelLayout layout = SS_TRY(readParallelLayout(scenario));
    SearchSpace space{.devices =
                          static_cast<int>(std::min<double>(1.0 * layout.dp * layout.mp * layout.pp, kWidestMeshAxis))};
    const YamlField* section = scenario.section("search");
    if (section == nullptr)
        return space;
    std::vector<std::string> keys = searchChoiceKeys();
    keys.emplace_back("devices");
    SS_TRY(section->allowKeys(keys));
    if (scenario.section("parallel") == nullptr)
        SS_TRY(section->require("devices"));
    for (const std::string& key : keys)
        if (const YamlField* field = section->find(key))
            SS_TRY(narrowSearch(space, key, *field));
    return space;
}

Scenario withLayout(Scenario scenario, const ModelJob& job) {
    YamlField model = *scenario.section("model");
    setModelKey(model, "global_batch", std::to_string(job.model.globalBatch));
    setModelKey(model, "micro_batch", std::to_string(job.model.microBatch));
    setModelKey(model, "recompute", fmt::format("{}", job.model.recompute));

    const ParallelLayout &layout = job.layout, plain;
    YamlField parallel{
        .kind = YamlField::Kind::Mapping, .key = "parallel", .keyPlace = model.keyPlace, .where = model.where};
    const auto set = [&](const std::string& key, auto value, bool needed) {
        if (needed)
            setModelKey(parallel, key, fmt::format("{}", value));
    };
    set("dp", layout.dp, true);
    set("mp", layout.mp, true);
    set("pp", layout.pp, true);
    set("virtual_stages", layout.virtualStages, layout.virtualStages > 1);
    set("sequence_parallel", true, layout.sequenceParallel);
    set("zero", layout.zero, layout.zero > 0);
    set("overlap", false, !layout.overlap);
    set("bucket_size", layout.bucketBytes, layout.bucketBytes != plain.bucketBytes);
    set("route", layout.route == Route::Passes ? "passes" : "direct", layout.route != plain.route);

    if (const YamlField* written = scenario.section("search")) {
        YamlField search = *written;
        setModelKey(search, "devices", std::to_string(layout.ranks()));
        scenario.sections["search"] = std::make_shared<const YamlField>(std::move(search));
    }
    scenario.zero = 0;
    // They speak of the meshes of the layout before.
    scenario.annotations.meshes.clear();
    scenario.annotations.shards.clear();
    scenario.annotations.places.clear();
    scenario.keys.try_emplace("parallel", parallel.keyPlace);
    scenario.sections["model"] = std::make_shared<const YamlField>(std::move(model));
    scenario.sections["parallel"] = std::make_shared<const YamlField>(std::move(parallel));
    return scenario;
}

} // namespace shardscope
