#include "io/ps_protos.h"

#include "base/text.h"
#include "io/files.h"
#include "io/program_writer.h"
#include "ps.pb.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <fstream>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
namespace pb = google::protobuf;
using Kind = YamlField::Kind;
using Type = pb::FieldDescriptor;

constexpr std::int64_t kMostUnsigned = std::numeric_limits<std::uint32_t>::max();

class TextProtoParser : private pb::io::ErrorCollector {
public:
    TextProtoParser(const std::string& text, std::string name)
        : m_name(std::move(name)), m_stream(text.data(), static_cast<int>(text.size())), m_tokens(&m_stream, this) {}

    Result<YamlField> parse() {
        m_tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
        m_tokens.set_allow_f_after_float(true);
        m_tokens.Next();
        YamlField root{.kind = Kind::Mapping, .keyPlace = here(), .where = here()};
        const Result<void> parsed = parseFields(root, "", 0);
        if (m_error)
            return Failure(*m_error);
        SS_TRY(parsed);
        return root;
    }

private:
    using Tokenizer = pb::io::Tokenizer;
    static constexpr int kDeepest = 32;

    void AddError(int line, pb::io::ColumnNumber column, const std::string& /*message*/) override {
        if (!m_error)
            m_error = Error{"this is no name, number or quoted text", {m_name, line + 1, column + 1}};
    }

    Location here() { return {m_name, m_tokens.current().line + 1, m_tokens.current().column + 1}; }
    bool at(Tokenizer::TokenType type) { return m_tokens.current().type == type; }
    bool take(std::string_view symbol) {
        const bool found = at(Tokenizer::TYPE_SYMBOL) && m_tokens.current().text == symbol;
        if (found)
            m_tokens.Next();
        return found;
    }

    Result<void> parseFields(YamlField& message, std::string_view closer, int depth) {
        if (depth > kDeepest)
            return fail(here(), "messages are nested too deeply");
        while (closer.empty() ? !at(Tokenizer::TYPE_END) : !take(closer)) {
            if (at(Tokenizer::TYPE_END))
                return fail(message.keyPlace, "'{}' is never closed", message.key);
            if (!at(Tokenizer::TYPE_IDENTIFIER))
                return fail(here(), "a field's name must stand here");
            const YamlField named{.key = m_tokens.current().text, .keyPlace = here()};
            m_tokens.Next();
            take(":");
            const bool list = take("[");
            for (bool more = !list || !take("]"); more; more = list && !take("]")) {
                SS_TRY(parseValue(message.children.emplace_back(named), depth));
                if (!take(","))
                    take(";");
            }
        }
        return {};
    }

    Result<void> parseValue(YamlField& field, int depth) {
        field.where = here();
        if (const bool braces = take("{"); braces || take("<")) {
            field.kind = Kind::Mapping;
            return parseFields(field, braces ? "}" : ">", depth + 1);
        }
        field.kind = Kind::Scalar;
        if (at(Tokenizer::TYPE_STRING)) {
            for (; at(Tokenizer::TYPE_STRING); m_tokens.Next())
                Tokenizer::ParseStringAppend(m_tokens.current().text, &field.scalar);
            return {};
        }
        field.scalar = take("-") ? "-" : "";
        if (at(Tokenizer::TYPE_SYMBOL) || at(Tokenizer::TYPE_END))
            return fail(here(), "'{}' has no value", field.key);
        field.scalar += m_tokens.current().text;
        if (at(Tokenizer::TYPE_FLOAT) && lowerCase(field.scalar).ends_with('f'))
            field.scalar.pop_back();
        m_tokens.Next();
        return {};
    }

    std::string m_name;
    std::optional<Error> m_error;
    pb::io::ArrayInputStream m_stream;
    Tokenizer m_tokens;
};

/// The field of a table at a dotted path, or null. `siblings` gets the names among which the last part was sought.
const Type* fieldAt(std::string_view key, std::vector<std::string>* siblings = nullptr) {
    const pb::Descriptor* message = psdesc::Table::descriptor();
    const Type* field = nullptr;
    for (const std::string_view part : split(key, '.')) {
        if (message != nullptr && field != nullptr && field->is_repeated() && parseInteger(part))
            continue;
        field = message != nullptr ? message->FindFieldByName(std::string(part)) : nullptr;
        if (field == nullptr) {
            for (int index = 0; siblings != nullptr && message != nullptr && index < message->field_count(); ++index)
                siblings->push_back(message->field(index)->name());
            return nullptr;
        }
        message = field->message_type();
    }
    return field;
}

class TableFieldReader {
public:
    explicit TableFieldReader(std::vector<ps::Setting>& ignored) : m_ignored(ignored) {}

    Result<void> read(const YamlField& mapping, const std::string& prefix) {
        for (const YamlField& child : SS_TRY(mapping.entries())) {
            const std::string key = prefix + child.key;
            std::vector<std::string> siblings;
            const Type* field = fieldAt(key, &siblings);
            if (key == "table_name" || key == "table_id" || key == "type")
                continue;
            if (field == nullptr || key == "compress_in_save" || key.starts_with("common")) {
                const auto near = nearestName(split(key, '.').back(), siblings);
                m_ignored.push_back({.key = key,
                                     .why = near ? fmt::format("Write '{}'.", *near) : "Remove it.",
                                     .where = child.keyPlace});
            } else if (field->message_type() == nullptr) {
                SS_TRY(readLeaf(child, key));
            } else if (!field->is_repeated() || parseInteger(split(key, '.').back())) {
                SS_TRY(read(child, key + "."));
            } else {
                for (const YamlField& item : child.kind == Kind::List ? child.children : std::vector{child})
                    SS_TRY(read(item, fmt::format("{}.{}.", key, m_items++)));
            }
        }
        return {};
    }

    ps::Settings settings;

private:
    Result<void> readLeaf(const YamlField& child, const std::string& key) {
        AttributeValue value = SS_TRY(readTableValue(child, key));
        auto* list = std::get_if<std::vector<double>>(&value);
        if (list != nullptr && list->empty())
            return {};
        // A text proto gives a list one item at a time.
        if (const ps::Setting* earlier = settings.find(key); earlier != nullptr && list != nullptr) {
            const auto& before = std::get<std::vector<double>>(earlier->value);
            list->insert(list->begin(), before.begin(), before.end());
        }
        settings.set({.key = key, .value = std::move(value), .where = child.keyPlace});
        return {};
    }

    std::vector<ps::Setting>& m_ignored;
    int m_items = 0;
};

Result<void> setField(psdesc::Table& table, const ps::Settings& settings, const ps::Setting& setting) {
    pb::Message* message = &table;
    const auto parts = split(setting.key, '.');
    for (std::size_t index = 0; index < parts.size(); ++index) {
        const Type* field = message->GetDescriptor()->FindFieldByName(std::string(parts[index]));
        const pb::Reflection& access = *message->GetReflection();
        if (field == nullptr)
            break;
        if (field->message_type() != nullptr && field->is_repeated()) {
            const auto item = index + 1 < parts.size() ? parseInteger(parts[index + 1]) : std::nullopt;
            index += item ? 1 : 0;
            const int size = access.FieldSize(*message, field);
            message = item.value_or(0) >= 0 && item.value_or(0) < size
                          ? access.MutableRepeatedMessage(message, field, static_cast<int>(item.value_or(0)))
                          : access.AddMessage(message, field);
        } else if (field->message_type() != nullptr) {
            message = access.MutableMessage(message, field);
        } else if (const auto* list = std::get_if<std::vector<double>>(&setting.value)) {
            for (const double item : *list)
                access.AddFloat(message, field, static_cast<float>(item));
            return {};
        } else if (const auto* text = std::get_if<std::string>(&setting.value)) {
            access.SetString(message, field, *text);
            return {};
        } else if (const bool real = std::holds_alternative<double>(setting.value);
                   pb::TextFormat::ParseFieldValueFromString(real ? ps::pythonNumber(settings.number(setting.key))
                                                                  : std::to_string(settings.integer(setting.key)),
                                                             field, message)) {
            return {};
        }
    }
    return fail(setting.where, "'{}' cannot be {} in Paddle's proto", setting.key, formatAttribute(setting.value));
}

Result<void> describe(const ps::Table& table, int server, int servers, psdesc::Table& out) {
    if (table.height > kMostUnsigned)
        return fail("'{}' has {} rows, more than Paddle's proto holds; use sparse_embedding, which declares no height",
                    table.name, table.height);
    out.set_table_id(table.id);
    for (const ps::Setting& setting : table.settings.all())
        if (setting.source != ps::Source::Unset)
            SS_TRY(setField(out, table.settings, setting));
    psdesc::Common& common = *out.mutable_common();
    common.set_name(table.optimizer.name);
    common.set_table_name(table.name);
    common.set_entry(table.entry);
    common.set_trainer_num(table.trainers);
    common.set_sync(table.sync);
    if (table.kind == ps::TableKind::Barrier || table.kind == ps::TableKind::Tensor) {
        out.set_type(psdesc::PS_OTHER_TABLE);
        return {};
    }
    out.set_type(table.kind == ps::TableKind::Dense ? psdesc::PS_DENSE_TABLE : psdesc::PS_SPARSE_TABLE);
    for (const ps::OptimizerArray& array : table.optimizer.arrays) {
        common.add_params(array.name);
        common.add_initializers(array.initializer);
    }
    for (const std::int64_t length : table.dims(server, servers))
        common.add_dims(static_cast<std::uint32_t>(length));
    common.set_table_num(static_cast<std::uint32_t>(table.height));
    common.set_table_dim(static_cast<std::uint32_t>(table.width));
    std::vector<std::string> attributes;
    for (const auto& [name, value] : table.optimizer.attributes)
        attributes.push_back(name + "&" + ps::pythonNumber(static_cast<float>(value)));
    common.set_attr(join(attributes, "#"));
    return {};
}

void flatten(const YamlField& message, const std::string& prefix, DescribedTable& table) {
    for (const YamlField& child : message.children) {
        const std::string key = prefix + child.key;
        if (child.kind == Kind::Mapping) {
            flatten(child, key + ".", table);
            continue;
        }
        const auto found = std::ranges::find_if(table.fields, [&](const auto& field) { return field.first == key; });
        (found != table.fields.end() ? *found : table.fields.emplace_back(key, std::vector<std::string>()))
            .second.push_back(child.scalar);
    }
}

} // namespace

Result<YamlField> parseTextProto(std::string_view bytes, const std::string& name) {
    const std::string text = decodeText(bytes);
    return TextProtoParser(text, name).parse();
}

Result<AttributeValue> readTableValue(const YamlField& value, std::string_view key) {
    const Type& field = *fieldAt(key);
    if (field.is_repeated()) {
        std::vector<double> list;
        for (const YamlField& item : SS_TRY(value.items()))
            list.push_back(SS_TRY(item.real()));
        return list;
    }
    switch (field.cpp_type()) {
    case Type::CPPTYPE_BOOL:
        return value.scalar == "0" || value.scalar == "1" ? value.scalar == "1" : SS_TRY(value.flag());
    case Type::CPPTYPE_STRING:
        return SS_TRY(value.text());
    case Type::CPPTYPE_FLOAT:
    case Type::CPPTYPE_DOUBLE:
        return SS_TRY(value.real());
    default:
        return std::int64_t{SS_TRY(value.count(key == "shard_num" ? 1 : 0))};
    }
}

Result<ps::Settings> readTableFields(const YamlField& table, std::vector<ps::Setting>& ignored) {
    TableFieldReader reader(ignored);
    SS_TRY(reader.read(table, ""));
    return std::move(reader.settings);
}

Result<std::string> encodePsParameter(const ps::Plan& plan, std::optional<int> server) {
    psdesc::PSParameter parameter;
    psdesc::Tables& tables = *parameter.mutable_server_param()->mutable_downpour_server_param();
    for (const ps::Table& table : plan.tables)
        SS_TRY(describe(table, server.value_or(0), plan.config.servers, *tables.add_downpour_table_param()));
    if (!server)
        *parameter.mutable_worker_param()->mutable_downpour_worker_param() = tables;
    psdesc::Service& service = *tables.mutable_service_param();
    service.set_server_class(plan.config.gpu ? "PsLocalServer" : "BrpcPsServer");
    service.set_client_class(plan.config.gpu ? "PsLocalClient" : "BrpcPsClient");
    if (!plan.config.gpu) {
        service.set_service_class("BrpcPsService");
        service.set_start_server_port(0);
        service.set_server_thread_num(12);
    }
    if (const ps::Settings& given = plan.config.fileSystem; !given.all().empty()) {
        psdesc::FileSystem& files = *parameter.mutable_fs_client_param();
        files.set_uri(given.text("uri"));
        files.set_user(given.text("user"));
        files.set_passwd(given.text("passwd"));
        files.set_hadoop_bin(given.text("hadoop_bin"));
    }
    std::string text;
    pb::TextFormat::PrintToString(parameter, &text);
    return text;
}

Result<std::vector<fs::path>> writePsPlan(const ps::Plan& plan, const fs::path& folder,
                                          std::span<const fs::path> inputs) {
    std::vector<std::pair<fs::path, std::string>> files;
    files.emplace_back(folder / "worker.prototxt", SS_TRY(encodePsParameter(plan, std::nullopt)));
    for (int server = 0; server < plan.config.servers; ++server)
        files.emplace_back(folder / fmt::format("server{}.prototxt", server), SS_TRY(encodePsParameter(plan, server)));
    for (std::size_t index = 0; index < plan.trainers.size(); ++index) {
        const std::string stem = index == 0 ? "trainer" : fmt::format("trainer.program{}", index);
        const ps::ProgramPair& programs = plan.trainers[index].programs();
        files.emplace_back(folder / (stem + ".pdmodel"), SS_TRY(encodeProgramDesc(*programs.main)));
        files.emplace_back(folder / (stem + ".startup.pdmodel"), SS_TRY(encodeProgramDesc(*programs.startup)));
    }
    if (plan.inference)
        files.emplace_back(folder / "inference.pdmodel", SS_TRY(encodeProgramDesc(*plan.inference)));
    std::error_code ignored;
    for (const auto& [file, bytes] : files)
        for (const fs::path& input : inputs)
            if (fs::equivalent(input, file, ignored))
                return fail(Location{file.string()},
                            "this is one of the job's inputs; write the plan to another folder");
    std::vector<fs::path> written;
    for (const auto& [file, bytes] : files) {
        SS_TRY(writeFile(file, bytes));
        written.push_back(file);
    }
    return written;
}

Result<std::vector<DescribedTable>> readDescribedTables(const fs::path& file) {
    std::vector<DescribedTable> tables;
    std::error_code ignored;
    if (!fs::is_regular_file(file, ignored))
        return tables;
    std::string head(std::size_t{1} << 16, '\0');
    head.resize(std::ifstream(file, std::ios::binary).read(head.data(), std::ssize(head)).gcount());
    head = decodeText(head);
    if (head.find("downpour_server_param") == std::string::npos &&
        head.find("downpour_worker_param") == std::string::npos)
        return tables;
    const YamlField root = SS_TRY(parseTextProto(SS_TRY(readFile(file)), file.string()));
    for (const std::string side : {"server", "worker"}) {
        const YamlField* outer = root.find(side + "_param");
        const YamlField* inner = outer != nullptr ? outer->find("downpour_" + side + "_param") : nullptr;
        if (inner == nullptr || !tables.empty())
            continue;
        for (const YamlField& child : inner->children) {
            if (child.key != "downpour_table_param")
                continue;
            DescribedTable& table = tables.emplace_back();
            if (const YamlField* id = child.find("table_id"))
                table.id = SS_TRY(id->count(0));
            flatten(child, "", table);
        }
    }
    if (tables.empty())
        return fail(Location{file.string()}, "this describes no table");
    return tables;
}

} // namespace shardscope
