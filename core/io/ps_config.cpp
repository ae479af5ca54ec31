#include "io/ps_config.h"

#include "base/text.h"
#include "io/file_content.h"
#include "io/ps_protos.h"
#include "io/ps_strategy.h"

#include <algorithm>
#include <map>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

const YamlField* fieldAlong(const YamlField& root, std::string_view path) {
    const YamlField* field = &root;
    for (const std::string_view part : split(path, '.'))
        field = field != nullptr ? field->find(part) : nullptr;
    return field;
}

std::string textAlong(const YamlField& root, std::string_view path) {
    const YamlField* field = fieldAlong(root, path);
    return field != nullptr ? field->scalar : "";
}

Result<std::int64_t> sizeAlong(const YamlField& root, std::string_view path) {
    const YamlField* field = fieldAlong(root, path);
    return field != nullptr ? field->integer(0, std::int64_t{1} << 48) : 0;
}

/// Every field as text, for a table whose settings are only shown.
void keepAsText(const YamlField& message, const std::string& prefix, ps::Settings& settings) {
    for (const YamlField& child : message.children) {
        const std::string key = prefix + child.key;
        if (child.kind == YamlField::Kind::Mapping) {
            keepAsText(child, key + ".", settings);
        } else if (key != "table_id") {
            const std::string earlier = settings.find(key) != nullptr ? settings.text(key) + ", " : "";
            settings.set({.key = key, .value = earlier + child.scalar, .where = child.keyPlace});
        }
    }
}

/// Respells a pslib table as its successor, which routes keys and lays rows out alike.
YamlField withoutPslibNames(YamlField table) {
    for (YamlField& field : table.children) {
        if (field.key == "table_class" && field.scalar.starts_with("Downpour"))
            field.scalar = field.scalar.find("SSD") != std::string::npos ? "SSDSparseTable" : "MemorySparseTable";
        if (field.key != "accessor")
            continue;
        std::vector<YamlField> renamed;
        for (YamlField& part : field.children) {
            const auto has = [&](const char* word) { return part.scalar.find(word) != std::string::npos; };
            if (part.key == "accessor_class" && part.scalar.starts_with("Downpour"))
                part.scalar = has("Double")        ? "CtrDoubleAccessor"
                              : has("Dymf")        ? "CtrDymfAccessor"
                              : has("SparseValue") ? "SparseAccessor"
                                                   : "CtrCommonAccessor";
            if (part.key == "downpour_accessor_param")
                part.key = "ctr_accessor_param";
            if (part.key == "sparse_commonsgd_param" || part.key.ends_with("_sgd_param")) {
                const std::map<std::string, std::string> rules = {{"naive", "SparseNaiveSGDRule"},
                                                                  {"adagrad", "SparseAdaGradSGDRule"},
                                                                  {"std_adagrad", "StdAdaGradSGDRule"},
                                                                  {"adam", "SparseAdamSGDRule"}};
                for (YamlField& name : part.children)
                    if (name.key == "name" && rules.contains(name.scalar))
                        name.scalar = rules.at(name.scalar);
            }
            if (part.key != "sparse_sgd_param" && part.key != "sparse_commonsgd_param") {
                renamed.push_back(std::move(part));
                continue;
            }
            for (const std::string rule : {"embed_sgd_param", "embedx_sgd_param"})
                renamed.emplace_back(part).key = part.key == "sparse_sgd_param" ? rule + ".adagrad" : rule;
        }
        field.children = std::move(renamed);
    }
    return table;
}

/// What a server takes for a field that its proto leaves out.
void fillServerDefaults(ps::Settings& settings) {
    const auto fill = [&](const std::string& key, AttributeValue value) {
        settings.fill(key, std::move(value), "the proto's default", ps::Source::Unset);
    };
    fill("table_class", std::string("MemorySparseTable"));
    fill("shard_num", std::int64_t{1000});
    fill("accessor.accessor_class", std::string("CtrCommonAccessor"));
    fill("accessor.fea_dim", std::int64_t{11});
    fill("accessor.embedx_dim", std::int64_t{8});
    fill("accessor.embedx_threshold", std::int64_t{10});
    fill("accessor.ctr_accessor_param.nonclk_coeff", 0.1);
    fill("accessor.ctr_accessor_param.click_coeff", 1.0);
    for (const std::string rule : {"embed", "embedx"})
        fill("accessor." + rule + "_sgd_param.name", std::string("SparseAdaGradSGDRule"));
}

Result<TableDraft> readProtoTable(const YamlField& field, int position, TableSetup& setup) {
    TableDraft draft{.final = true, .where = field.keyPlace};
    ps::Table& table = draft.table;
    table.id = field.find("table_id") != nullptr ? SS_TRY(field.find("table_id")->count(0)) : position;
    const std::string name = textAlong(field, "table_class"), type = textAlong(field, "type");
    const auto says = [&](const char* word) { return name.find(word) != std::string::npos; };
    table.kind = says("Geo")                                                        ? ps::TableKind::Geo
                 : says("Dense") || type == "PS_DENSE_TABLE"                        ? ps::TableKind::Dense
                 : says("Sparse") || (type != "PS_OTHER_TABLE" && !says("Barrier")) ? ps::TableKind::Sparse
                                                                                    : ps::TableKind::Barrier;
    table.name = textAlong(field, "common.table_name");
    if (table.name.empty())
        table.name = fmt::format("{} {}", table.kind == ps::TableKind::Dense ? "dense" : "table", table.id);
    table.height = SS_TRY(sizeAlong(field, "common.table_num"));
    table.width = SS_TRY(sizeAlong(field, "common.table_dim"));
    table.optimizer.name = textAlong(field, "common.name");
    if (const YamlField* trainers = fieldAlong(field, "common.trainer_num"); trainers != nullptr && setup.trainers == 0)
        setup.trainers = SS_TRY(trainers->count(0, 4096));
    if (lowerCase(textAlong(field, "common.sync")) == "true")
        setup.config.mode = ps::Mode::Sync;
    if (table.kind == ps::TableKind::Geo || table.optimizer.name == "sum")
        setup.config.mode = ps::Mode::Geo;

    if (table.kind == ps::TableKind::Dense) {
        table.width = 1;
        table.height = table.height > 0 ? table.height : SS_TRY(sizeAlong(field, "accessor.fea_dim"));
        if (table.optimizer.name.empty())
            table.optimizer.name = textAlong(field, "accessor.dense_sgd_param.name");
    }
    if (table.kind == ps::TableKind::Dense || table.kind == ps::TableKind::Barrier) {
        keepAsText(field, "", table.settings);
        return draft;
    }
    std::vector<ps::Setting> passedOver;
    table.settings = SS_TRY(readTableFields(withoutPslibNames(field), passedOver));
    std::erase_if(passedOver, [](const ps::Setting& one) { return !one.why.starts_with("Write"); });
    setup.config.ignored.insert(setup.config.ignored.end(), passedOver.begin(), passedOver.end());
    if (table.kind == ps::TableKind::Sparse)
        fillServerDefaults(table.settings);
    const std::string accessor = table.settings.text("accessor.accessor_class");
    if (table.width == 0)
        table.width = table.settings.integer("accessor.embedx_dim") + (table.kind == ps::TableKind::Geo ? 0
                                                                       : accessor == "SparseAccessor"   ? 1
                                                                                                        : 3);
    if (const std::string written = textAlong(field, "accessor.accessor_class"); written.starts_with("Downpour"))
        setup.assumed.push_back(
            {"", accessor, fmt::format("pslib's {} is modelled as its successor, {}.", written, accessor)});
    return draft;
}

Result<TableSetup> readProtoSetup(const fs::path& file) {
    const YamlField root = SS_TRY(parseTextProto(SS_TRY(readContent(file)), file.string()));
    const YamlField* list = fieldAlong(root, "server_param.downpour_server_param");
    list = list != nullptr ? list : fieldAlong(root, "worker_param.downpour_worker_param");
    TableSetup setup;
    std::map<std::int64_t, std::size_t> indexOfId;
    for (const YamlField& field : list != nullptr ? std::span(list->children) : std::span<const YamlField>()) {
        if (field.key != "downpour_table_param")
            continue;
        TableDraft draft = SS_TRY(readProtoTable(field, static_cast<int>(setup.tables.size()), setup));
        if (!indexOfId.emplace(draft.table.id, setup.tables.size()).second)
            return fail(field.keyPlace, "a second table has the id {}", draft.table.id);
        setup.tables.push_back(std::move(draft));
    }
    if (setup.tables.empty())
        return fail(Location{file.string()}, "this describes no table");
    for (const YamlField& trainer : root.children)
        for (const YamlField& use : trainer.children) {
            if (trainer.key != "trainer_param" || use.key != "sparse_table")
                continue;
            const auto used = indexOfId.find(SS_TRY(sizeAlong(use, "table_id")));
            for (const YamlField& slot : use.children)
                if (used != indexOfId.end() && slot.key == "slot_key")
                    setup.tables[used->second].slotNames.push_back(slot.scalar);
        }
    return setup;
}

Result<TableSetup> readStrategySetup(const fs::path& file) {
    TableSetup setup;
    SS_TRY(readStrategy(SS_TRY(parseTextProto(SS_TRY(readContent(file)), file.string())), true, setup.config));
    setup.config.where = {file.string()};
    if (setup.config.kSteps > 0 && setup.config.mode == ps::Mode::Async)
        setup.config.mode = ps::Mode::Geo;
    for (const ps::TableConfig& given : setup.config.tables)
        setup.tables.push_back(
            {.table = {.id = static_cast<int>(setup.tables.size()), .name = given.name, .settings = given.settings},
             .where = given.where});
    return setup;
}

} // namespace

std::string_view nameOf(TableSetupFormat format) {
    constexpr std::string_view kNames[] = {"PSParameter", "pslib description", "distributed strategy",
                                           "PaddleRec configuration"};
    return kNames[static_cast<int>(format)];
}

std::optional<TableSetupFormat> tableSetupFormatOf(const fs::path& file) {
    const std::string head = decodeText(readContent(file, std::size_t{1} << 16).value_or(""));
    std::vector<std::string_view> outermost;
    for (const std::string_view line : split(head, '\n'))
        outermost.push_back(trimmed(line.substr(0, line.find_first_of(":{ \t#"))));
    const auto starts = [&](std::string_view key) { return std::ranges::count(outermost, key) > 0; };
    const auto has = [&](std::string_view part) { return head.find(part) != std::string::npos; };
    if (starts("program") || starts("ps") || starts("sketch"))
        return std::nullopt;
    if (starts("hyper_parameters") || starts("table_parameters") || (starts("runner") && has("sync_mode")))
        return TableSetupFormat::PaddleRec;
    if ((starts("server_param") || starts("worker_param")) && has("downpour_table_param"))
        return has("\"Downpour") ? TableSetupFormat::Pslib : TableSetupFormat::PsParameter;
    if (starts("a_sync") || starts("a_sync_configs") || starts("downpour_table_param"))
        return TableSetupFormat::Strategy;
    return std::nullopt;
}

Result<TableSetup> readTableSetup(const fs::path& file, TableSetupFormat format) {
    return format == TableSetupFormat::PaddleRec  ? readPaddleRecSetup(file)
           : format == TableSetupFormat::Strategy ? readStrategySetup(file)
                                                  : readProtoSetup(file);
}

} // namespace shardscope
