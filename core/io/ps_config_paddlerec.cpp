#include "base/text.h"
#include "base/units.h"
#include "io/file_content.h"
#include "io/ps_config.h"
#include "io/ps_protos.h"
#include "io/ps_strategy.h"

#include <algorithm>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// PaddleRec's models each choose their own names, so a figure is the first of several that is there.
Result<std::int64_t> firstFigure(const YamlField& section, std::initializer_list<const char*> keys,
                                 std::int64_t most = 1 << 24) {
    for (const char* key : keys)
        if (const YamlField* field = section.find(key))
            return field->integer(0, most);
    return 0;
}

Result<bool> isSwitchedOn(const YamlField& section, std::string_view key) {
    const YamlField* field = section.find(key);
    return field != nullptr ? readSwitch(*field) : false;
}

Result<void> readRunner(const YamlField& runner, const fs::path& file, TableSetup& setup) {
    ps::Config& config = setup.config;
    std::string mode = "async";
    if (const YamlField* field = runner.find("sync_mode")) {
        const std::vector<std::string> modes = {"sync", "half_async", "async", "geo", "heter", "gpubox"};
        const std::size_t chosen = SS_TRY(field->choice(modes));
        mode = modes[chosen];
        config.mode = chosen <= static_cast<std::size_t>(ps::Mode::Geo) ? static_cast<ps::Mode>(chosen) : config.mode;
    }
    config.kSteps = SS_TRY(firstFigure(runner, {"geo_step"}));
    config.gpu = mode == "gpubox";
    if (config.gpu)
        setup.assumed.push_back({"", mode,
                                 "GPU-PS keeps a pass's rows on the GPUs; traffic is counted as if they went to "
                                 "servers."});
    if (mode == "heter" || SS_TRY(isSwitchedOn(runner, "is_fl_ps_mode")))
        setup.assumed.push_back({"", "async",
                                 "Only the tables' traffic is counted: what goes between stages or parties needs the "
                                 "program."});
    if (const std::int64_t threads = SS_TRY(firstFigure(runner, {"thread_num", "train_thread_num"})); threads > 0)
        config.environment["CPU_NUM"] = threads;
    setup.batchSize = static_cast<int>(SS_TRY(firstFigure(runner, {"train_batch_size", "batch_size"})));
    for (const char* key : {"train_files_path", "train_data_dir"})
        if (const YamlField* field = runner.find(key))
            setup.data = (file.parent_path() / SS_TRY(field->text())).lexically_normal();
    if (const YamlField* names = runner.find("local_sparse"))
        config.localSparse = SS_TRY(names->texts());
    if (const YamlField* names = runner.find("remote_sparse"))
        config.remoteSparse = SS_TRY(names->texts());
    return {};
}

/// The weights of the stack of layers that PaddleRec's DNN models put on their embeddings; 0 if the sizes are missing.
Result<std::int64_t> denseFloats(const YamlField& model, std::int64_t width) {
    const YamlField* layers = nullptr;
    for (const char* key : {"fc_sizes", "layer_sizes", "layer_sizes_dnn"})
        layers = layers != nullptr ? layers : model.find(key);
    const std::int64_t withLabel = SS_TRY(firstFigure(model, {"sparse_inputs_slots"}, 1 << 16));
    const std::int64_t inputs = withLabel > 0 ? withLabel - 1 : SS_TRY(firstFigure(model, {"slot_num"}, 1 << 16));
    if (layers == nullptr || inputs == 0 || width == 0)
        return 0;
    std::int64_t from = inputs * width + SS_TRY(firstFigure(model, {"dense_input_dim"})), floats = 0;
    for (const YamlField& layer : SS_TRY(layers->items())) {
        const std::int64_t to = SS_TRY(layer.integer(1, 1 << 20));
        floats += (std::exchange(from, to) + 1) * to;
    }
    return floats + (from + 1) * (withLabel > 0 ? 2 : 1);
}

} // namespace

Result<TableSetup> readPaddleRecSetup(const fs::path& file) {
    const YamlField root = SS_TRY(parseYaml(SS_TRY(readContent(file)), file.string()));
    const YamlField absent;
    const auto section = [&](const YamlField& parent, const char* key) -> const YamlField& {
        return parent.find(key) != nullptr ? *parent.find(key) : absent;
    };
    const YamlField& model = section(root, "hyper_parameters");
    TableSetup setup;
    setup.config.where = {file.string()};
    SS_TRY(readRunner(section(root, "runner"), file, setup));
    const YamlField& optimizer = section(model, "optimizer");
    if (const YamlField* rate = optimizer.find("learning_rate"); rate != nullptr && rate->children.empty())
        setup.learningRate = SS_TRY(rate->real());

    const std::int64_t width =
        SS_TRY(firstFigure(model,
                           {"sparse_feature_dim", "emb_dim", "embedding_size", "mf_dim", "embedding_dim", "emb_size",
                            "embed_dim", "embed_size", "feat_embed_size", "item_emb_size", "node_emb_size"},
                           1 << 16));
    const std::int64_t height = SS_TRY(firstFigure(
        model, {"sparse_feature_number", "sparse_feature_num", "dict_dim", "vocab_size"}, std::int64_t{1} << 48));
    setup.hashSize = height;
    const auto add = [&](const std::string& name, ps::Settings settings, const Location& where) {
        if (std::ranges::any_of(setup.tables, [&](const TableDraft& draft) { return draft.table.name == name; }))
            return;
        setup.tables.push_back({.table = {.id = static_cast<int>(setup.tables.size()),
                                          .name = name,
                                          .height = height,
                                          .width = width,
                                          .settings = std::move(settings)},
                                .where = where});
    };
    for (const YamlField& table : SS_TRY(section(root, "table_parameters").entries()))
        add(table.key, SS_TRY(readTableFields(table, setup.config.ignored)), table.keyPlace);
    // A model that reads shows and clicks from its rows adds their two columns to the configured size.
    for (TableDraft& draft : setup.tables)
        if (const ps::Settings& given = draft.table.settings;
            given.text("accessor.accessor_class").starts_with("Ctr") && width > 0 &&
            given.integer("accessor.fea_dim") == width + 2) {
            draft.table.width = width + 2;
            setup.assumed.push_back({"--width", std::to_string(width + 2),
                                     fmt::format("The model is taken to add show and click to the {} columns of '{}'.",
                                                 width, draft.table.name)});
        }
    for (const auto* names : {&setup.config.localSparse, &setup.config.remoteSparse})
        for (const std::string& name : *names)
            add(name, {}, setup.config.where);
    if (setup.tables.empty())
        add("embedding", {}, setup.config.where);

    if (const std::int64_t floats = SS_TRY(denseFloats(model, width)); floats > 0) {
        ps::Table dense{.id = static_cast<int>(setup.tables.size()),
                        .kind = ps::TableKind::Dense,
                        .name = "MergedDense",
                        .height = floats,
                        .width = 1};
        dense.optimizer.name = lowerCase(section(optimizer, "class").scalar) == "sgd" ? "sgd" : "adam";
        dense.settings.fill("table_class", std::string("MemoryDenseTable"));
        dense.settings.fill("accessor.fea_dim", floats, "from the layers' sizes");
        setup.tables.push_back({.table = std::move(dense), .final = true, .where = model.keyPlace});
        setup.assumed.push_back({"", std::to_string(floats),
                                 fmt::format("The model's code is not read. A plain stack of the listed layers on all "
                                             "embeddings gives {}.",
                                             formatCount(floats, "dense weight"))});
    }
    return setup;
}

} // namespace shardscope
