#include "io/ps_run_files.h"

#include "base/text.h"
#include "base/units.h"
#include "io/files.h"
#include "io/npz.h"
#include "io/yaml_field.h"

#include <zlib.h>

#include <algorithm>
#include <charconv>

namespace shardscope {
namespace {

namespace fs = std::filesystem;
using Kind = ps::TableAction::Kind;

/// zlib's largest window, with a gzip header.
constexpr int kGzipWindow = 15 + 16;
constexpr std::size_t kMostTextBytes = std::size_t{1} << 30;

/// A text file, plain or gzip.
Result<std::string> readText(const fs::path& file) {
    std::string bytes = SS_TRY(readFile(file));
    if (!bytes.starts_with("\x1f\x8b"))
        return decodeText(bytes);
    z_stream stream{};
    stream.next_in = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_in = static_cast<uInt>(std::min(bytes.size(), kMostTextBytes));
    std::string text, block(std::size_t{1} << 16, '\0');
    int status = inflateInit2(&stream, kGzipWindow);
    while (status == Z_OK && text.size() <= kMostTextBytes) {
        stream.next_out = reinterpret_cast<Bytef*>(block.data());
        stream.avail_out = static_cast<uInt>(block.size());
        status = inflate(&stream, Z_NO_FLUSH);
        text.append(block, 0, block.size() - stream.avail_out);
        if (status == Z_STREAM_END && stream.avail_in > 0)
            status = inflateReset(&stream);
    }
    inflateEnd(&stream);
    if (status != Z_STREAM_END)
        return fail(Location{file.string()}, "the gzip data is {}",
                    status == Z_OK ? "larger than the limit of 1 GiB" : "damaged or cut short");
    return decodeText(text);
}

Result<ps::SavedTables> readSavedTables(const fs::path& folder, const Location& where) {
    std::vector<fs::path> files;
    std::error_code error;
    for (fs::recursive_directory_iterator entry(folder, error); !error && entry != fs::recursive_directory_iterator();
         entry.increment(error))
        if (entry.depth() == 1 && entry->path().filename().string().starts_with("part-"))
            files.push_back(entry->path());
    if (error)
        return fail(where, "the folder '{}' cannot be read: {}", folder.string(), error.message());
    std::ranges::sort(files);
    ps::SavedTables tables;
    for (const fs::path& file : files) {
        const std::string name = file.parent_path().filename().string();
        int table = 0;
        if (std::from_chars(name.data(), name.data() + name.size(), table).ptr != name.data() + name.size())
            continue;
        std::string text = SS_TRY(readText(file));
        tables[table].push_back({file.string(), std::move(text)});
    }
    return tables;
}

Result<std::string> requiredText(const YamlField& field, std::string_view key) {
    return SS_TRY(field.require(key))->text();
}

Result<ps::TableAction> readAction(const YamlField& field, const fs::path& folder) {
    const YamlField& verb = *SS_TRY(field.require("do"));
    if (verb.scalar == "save_inference")
        return fail(verb.where, "'save_inference' cannot be run yet; 'save' writes the tables");
    ps::TableAction action{.where = field.where};
    action.kind = static_cast<Kind>(SS_TRY(verb.choice(ps::actionNames())));
    const std::vector<std::string> keysByKind[] = {{"path", "mode"}, {"path", "table"}, {"path"}, {},
                                                   {"table"},        {"feeds", "fetch"}};
    std::vector<std::string> keys = keysByKind[static_cast<std::size_t>(action.kind)];
    keys.insert(keys.end(), {"after", "do"});
    SS_TRY(field.allowKeys(keys));
    action.after = SS_TRY(SS_TRY(field.require("after"))->count(0));
    if (std::ranges::count(keys, "path") > 0)
        action.path = SS_TRY(requiredText(field, "path"));
    if (std::ranges::count(keys, "table") > 0)
        action.table = SS_TRY(requiredText(field, "table"));
    if (const YamlField* mode = field.find("mode"))
        action.mode = SS_TRY(mode->count(0, 3));
    if (action.kind == Kind::Load)
        action.saved = SS_TRY(readSavedTables(folder / action.path, field.where));
    if (action.kind == Kind::Infer) {
        const std::string feeds = SS_TRY(requiredText(field, "feeds"));
        action.feeds = SS_TRY(readNpz(folder / feeds));
        action.fetch = SS_TRY(SS_TRY(field.require("fetch"))->texts());
    }
    return action;
}

/// One slot's values in the batch that is being read.
struct Column {
    const Variable* variable = nullptr;
    std::vector<std::int64_t> integers;
    std::vector<double> reals;
    std::vector<std::int64_t> offsets = {0};

    Shape sampleShape() const { return {variable->shape->begin() + 1, variable->shape->end()}; }

    /// Reads a count and that many values off the front of `words`.
    Result<void> read(std::span<const std::string_view>& words) {
        if (words.empty())
            return fail("the line ends before it");
        const std::int64_t count = parseInteger(words.front()).value_or(0), width = elementCount(sampleShape());
        if (count < 1 || count >= std::ssize(words))
            return fail("its count is '{}', but must be at least 1 and at most the {} left", words.front(),
                        formatCount(std::ssize(words) - 1, "value"));
        if (variable->lodLevel > 0 ? count % width != 0 : count != width)
            return fail("it has {}, but the program takes {} at a time", formatCount(count, "value"), width);
        for (const std::string_view word : words.subspan(1, count)) {
            const char* end = word.data() + word.size();
            ps::Key key = 0;
            const auto parsed = isFloating(variable->dtype) ? std::from_chars(word.data(), end, reals.emplace_back())
                                                            : std::from_chars(word.data(), end, key);
            if (parsed.ec != std::errc() || parsed.ptr != end)
                return fail("'{}' is not {}", word, isFloating(variable->dtype) ? "a number" : "an id");
            integers.push_back(static_cast<std::int64_t>(key));
        }
        offsets.push_back(offsets.back() + count / width);
        words = words.subspan(count + 1);
        return {};
    }

    Tensor take() {
        Shape shape = sampleShape();
        shape.insert(shape.begin(), offsets.back());
        Tensor tensor = isFloating(variable->dtype) ? Tensor::of(variable->dtype, shape, reals)
                                                    : Tensor::of(variable->dtype, shape, integers);
        if (variable->lodLevel > 0)
            tensor = tensor.withLod({offsets});
        *this = Column{variable};
        return tensor;
    }
};

/// A file's last batch may be short.
Result<void> readSlotFile(const fs::path& file, std::vector<Column> columns, int batchSize,
                          std::vector<NamedTensors>& batches) {
    const std::string text = SS_TRY(readText(file));
    const auto close = [&] {
        NamedTensors& batch = batches.emplace_back();
        for (Column& column : columns)
            batch[column.variable->name] = column.take();
    };
    Location where{file.string()};
    for (const std::string_view line : split(text, '\n')) {
        ++where.line;
        std::vector<std::string_view> all;
        for (const std::string_view part : split(line, '\t'))
            std::ranges::copy(split(part, ' '), std::back_inserter(all));
        std::erase(all, std::string_view());
        if (all.empty())
            continue;
        std::span<const std::string_view> words = all;
        for (Column& column : columns)
            if (const Result<void> read = column.read(words); !read)
                return fail(where, "slot '{}': {}", column.variable->name, read.error().message);
        if (!words.empty())
            return fail(where, "the line goes on after its last slot, '{}'", columns.back().variable->name);
        if (std::ssize(columns.front().offsets) > batchSize)
            close();
    }
    if (columns.front().offsets.size() > 1)
        close();
    return {};
}

Result<void> readData(const YamlField& data, const fs::path& folder, const Program& program,
                      std::vector<std::vector<NamedTensors>>& batches) {
    SS_TRY(data.allowKeys({"files", "slots", "batch_size"}));
    const int batchSize = SS_TRY(SS_TRY(data.require("batch_size"))->count(1));
    std::vector<Column> columns;
    for (const YamlField& slot : SS_TRY(SS_TRY(data.require("slots"))->items())) {
        const VarId id = program.find(slot.scalar);
        if (id == kNoVar)
            return fail(slot.where, "the program has no variable '{}'", slot.scalar);
        const Variable& variable = program.variable(id);
        columns.push_back({&variable});
        if (!variable.shape || variable.shape->empty() || elementCount(columns.back().sampleShape()) < 1 ||
            variable.lodLevel > 1)
            return fail(slot.where, "'{}' needs a batch axis, a fixed shape after it and at most one level of LoD",
                        slot.scalar);
    }
    if (columns.empty())
        return fail(data.keyPlace, "'slots' is empty");
    // As in Fleet, each trainer takes a run of the files, and the first ones take one more.
    const std::vector<std::string> files = SS_TRY(SS_TRY(data.require("files"))->texts());
    std::size_t next = 0;
    for (std::size_t trainer = 0; trainer < batches.size(); ++trainer) {
        const std::size_t share = files.size() / batches.size() + (trainer < files.size() % batches.size() ? 1 : 0);
        for (std::size_t i = 0; i < share; ++i)
            SS_TRY(readSlotFile(folder / files[next++], columns, batchSize, batches[trainer]));
        if (batches[trainer].empty())
            return fail(data.keyPlace, "trainer {} gets no sample; each needs a file of its own", trainer);
    }
    return {};
}

} // namespace

Result<ps::RunScript> readRunScript(const fs::path& scenario, const Program& program, int trainers) {
    const std::string text = SS_TRY(readFile(scenario));
    const YamlField root = SS_TRY(parseYaml(text, scenario.string()));
    const YamlField& section = *SS_TRY(root.require("ps"));
    const fs::path folder = scenario.parent_path();
    for (const char* key : {"heter", "inference"})
        if (const YamlField* field = section.find(key))
            return fail(field->keyPlace, "a job with '{}' can be planned, but not yet run", key);
    if (const YamlField* environment = section.find("environment"))
        for (const YamlField& variable : environment->children)
            if (variable.key.starts_with("FLAGS_pserver_"))
                return fail(variable.keyPlace, "runs cannot yet change {} from its default", variable.key);

    ps::RunScript script;
    if (const YamlField* every = section.find("flush_every"))
        script.flushEvery = SS_TRY(every->count(1));
    if (const YamlField* rows = section.find("initial_rows")) {
        ps::TableAction load{.kind = Kind::Load, .where = rows->where};
        load.path = SS_TRY(rows->text());
        load.saved = SS_TRY(readSavedTables(folder / load.path, rows->where));
        script.initialRows = std::move(load);
    }
    if (const YamlField* actions = section.find("actions"))
        for (const YamlField& action : SS_TRY(actions->items()))
            script.actions.push_back(SS_TRY(readAction(action, folder)));
    if (const YamlField* data = root.find("data")) {
        if (root.find("feeds") != nullptr)
            return fail(data->keyPlace, "'data' takes the place of 'feeds', so give only one of them");
        script.batches.resize(trainers);
        SS_TRY(readData(*data, folder, program, script.batches));
    }
    return script;
}

Result<std::string> gzipped(std::string_view text) {
    constexpr int kMemoryLevel = 8;
    z_stream stream{};
    if (text.size() > kMostTextBytes ||
        deflateInit2(&stream, Z_BEST_SPEED, Z_DEFLATED, kGzipWindow, kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK)
        return fail("a saved file of {} cannot be compressed", formatBytes(std::ssize(text)));
    std::string input(text), bytes(deflateBound(&stream, text.size()), '\0');
    stream.next_in = reinterpret_cast<Bytef*>(input.data());
    stream.avail_in = static_cast<uInt>(input.size());
    stream.next_out = reinterpret_cast<Bytef*>(bytes.data());
    stream.avail_out = static_cast<uInt>(bytes.size());
    const int status = deflate(&stream, Z_FINISH);
    bytes.resize(stream.total_out);
    deflateEnd(&stream);
    if (status != Z_STREAM_END)
        return fail("a saved file cannot be compressed");
    return bytes;
}

} // namespace shardscope
