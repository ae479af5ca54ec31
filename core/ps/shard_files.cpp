#include "ps/shard_files.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <charconv>

namespace shardscope::ps {
namespace {

using Words = std::span<const std::string_view>;

/// Calls `take` with the words of each line that has any.
Result<void> forEachLine(const SavedFile& file, const std::function<Result<void>(Words)>& take) {
    int number = 0;
    for (const std::string_view line : split(file.text, '\n')) {
        ++number;
        std::vector<std::string_view> words;
        for (const std::string_view part : split(trimmed(line), '\t'))
            std::ranges::copy(split(part, ' '), std::back_inserter(words));
        std::erase(words, std::string_view());
        if (const Result<void> taken = words.empty() ? Result<void>() : take(words); !taken)
            return failAt({file.name, number}, taken.error());
    }
    return {};
}

template <typename T>
Result<T> numberOf(std::string_view word) {
    T value = 0;
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), value);
    if (error != std::errc() || end != word.data() + word.size())
        return fail("'{}' is not a number that can stand here", word);
    return value;
}

/// The second half of a double counter, which a file does not have apart.
bool isLowPart(const SparseLayout& layout, std::size_t field) {
    return layout.accessor == Accessor::CtrDouble && (field == layout.at.show + 1 || field == layout.at.click + 1);
}

/// Paddle writes a row that has decayed below the threshold without its tail.
void addLine(const SparseLayout& layout, Key key, std::span<const float> row, std::string& text, SavedShards& saved) {
    if (row.size() > layout.head && layout.scoreOf(row) < layout.embedxThreshold && !layout.corrected) {
        row = row.first(layout.head);
        saved.cutKey = saved.cutKey.value_or(key);
        ++saved.cutRows;
    }
    text += std::to_string(key);
    for (std::size_t field = 0; field < row.size(); ++field)
        if (!isLowPart(layout, field))
            fmt::format_to(std::back_inserter(text), " {:g}", row[field]);
    text += '\n';
    ++saved.rows;
}

Result<Floats> rowOf(const SparseLayout& layout, Words words) {
    const std::size_t absent = layout.accessor == Accessor::CtrDouble ? 2 : 0;
    if (words.size() != layout.head - absent && words.size() != layout.fullSize() - absent)
        return fail("a row of '{}' has {} or {} values, but this has {}", layout.name, layout.head - absent,
                    layout.fullSize() - absent, words.size());
    Floats row;
    for (const std::string_view word : words) {
        const double value = SS_TRY(numberOf<double>(word));
        row.push_back(static_cast<float>(value));
        if (isLowPart(layout, row.size()))
            row.push_back(static_cast<float>(value - row.back()));
    }
    return row;
}

/// Read as doubles, since a power may have decayed below the least normal float.
Result<void> readPowers(DenseStore& store, Words words) {
    const double first = SS_TRY(numberOf<double>(words[0]));
    const double second = SS_TRY(numberOf<double>(words[1]));
    store.setPowers(static_cast<float>(first), static_cast<float>(second));
    return {};
}

} // namespace

SavedShards saveShards(SparseStore& store, const Table& table, int server, const std::string& folder, int mode) {
    const SparseLayout& layout = store.layout();
    const std::pair<Key, Key> owned = layout.shardsOf(server);
    Key count = owned.second - owned.first, firstName = owned.first;
    if (mode == kPatchMode && table.settings.find("shard_merge_rate") != nullptr) {
        const double rate = std::clamp(table.settings.number("shard_merge_rate"), 1e-9, 1.0);
        count = static_cast<Key>(std::ceil(static_cast<float>(static_cast<double>(count) * rate)));
        firstName =
            static_cast<Key>(server * std::ceil(static_cast<float>(static_cast<double>(layout.shardsEach) * rate)));
    }
    SavedShards saved;
    for (Key file = 0; file < count; ++file)
        saved.files.push_back({fmt::format("{}/{:03}/part-{:03}-{:05}{}", folder, table.id, server, firstName + file,
                                           mode == 0 || mode == 3 ? ".gz" : "")});
    store.save(mode, [&](Key key, std::span<const float> row) {
        addLine(layout, key, row, saved.files[(key % layout.shards - owned.first) % count].text, saved);
    });
    return saved;
}

SavedShards saveCache(const SparseStore& store, const std::string& folder, double threshold, std::int64_t parts,
                      std::uint64_t seed) {
    const SparseLayout& layout = store.layout();
    const RandomKey random = RandomKey(seed).with(layout.name);
    SavedShards saved;
    for (std::int64_t part = 0; part < parts; ++part)
        saved.files.push_back({fmt::format("{}/{:03}_cache/part-{:03}", folder, layout.table, part)});
    for (const Key key : store.keys()) {
        const std::span<const float> row = store.find(key);
        if (layout.pullsCounters() && layout.scoreOf(row) >= layout.baseThreshold &&
            row[layout.at.unseenDays] <= layout.deltaKeepDays && row[layout.at.show] > threshold)
            addLine(layout, key, row, saved.files[random.bits(key) % saved.files.size()].text, saved);
    }
    return saved;
}

double cacheThreshold(const SparseStore& store, const Table& table, int server) {
    const SparseLayout& layout = store.layout();
    const auto [first, end] = layout.shardsOf(server);
    if (first == end)
        return -1;
    std::vector<Floats> shows(end - first);
    for (const Key key : store.keys())
        if (const float show = store.find(key)[layout.at.show]; !std::isnan(show))
            shows[key % layout.shards - first].push_back(show);
    const double rate = std::clamp(table.settings.number("sparse_table_cache_rate"), 0.0, 1.0);
    const auto wanted = static_cast<std::size_t>(static_cast<double>(store.size()) * rate);
    const std::size_t place = std::max<std::size_t>(1, wanted / shows.size());
    double sum = 0;
    for (Floats& shard : shows) {
        std::ranges::sort(shard, std::greater());
        sum += shard.empty() ? 0 : shard[std::min(place, shard.size()) - 1];
    }
    return std::trunc(sum / static_cast<double>(shows.size()));
}

Result<Rows> readShards(const SparseLayout& layout, int server, std::span<const SavedFile> files, Key shards,
                        Key firstShard) {
    const auto [first, end] = layout.shardsOf(server);
    std::map<Key, Floats> read;
    for (Key shard = firstShard; shard < firstShard + files.size(); ++shard) {
        if (shards == layout.shards && (shard < first || shard >= end))
            continue;
        SS_TRY(forEachLine(files[shard - firstShard], [&](Words words) -> Result<void> {
            const Key key = SS_TRY(numberOf<Key>(words.front()));
            Floats row = SS_TRY(rowOf(layout, words.subspan(1)));
            if (key % shards != shard)
                return fail("key {} belongs to shard {}, but this is shard {}", key, key % shards, shard);
            if (layout.serverOf(key) == server && std::ranges::count(layout.unloadedSlots, row[layout.at.slot]) == 0)
                read[key] = std::move(row);
            return {};
        }));
    }
    Rows rows{.width = layout.fullSize()};
    for (const auto& [key, row] : read) {
        rows.keys.push_back(key);
        rows.counts.push_back(static_cast<std::uint32_t>(row.size()));
        rows.values.insert(rows.values.end(), row.begin(), row.end());
        rows.values.resize(rows.keys.size() * rows.width);
    }
    return rows;
}

SavedFile saveDense(DenseStore& store, int server, const std::string& folder) {
    const std::vector<Floats*> arrays = store.columns();
    const bool fixed = store.table().optimizer.name == "summary";
    std::string text;
    for (std::size_t i = 0; i < arrays.front()->size(); ++i) {
        for (const Floats* array : arrays) {
            const float value = array != nullptr ? (*array)[i] : 0;
            text += fixed ? fmt::format("{:.6f} ", value) : fmt::format("{:g} ", value);
        }
        for (const float value : store.savesScalars() && !fixed ? store.scalars() : Floats())
            text += fmt::format("{:g} ", value);
        text.back() = '\n';
    }
    return {fmt::format("{}/{:03}/part-{:03}.gz", folder, store.table().id, server), std::move(text)};
}

SavedFile savePowers(const DenseStore& store, int server, const std::string& folder) {
    return {fmt::format("{}/{}{:03}/part-{:03}", folder, kPowersFolder, store.table().id, server),
            fmt::format("{} {}\n", store.powers().first, store.powers().second)};
}

Result<void> loadPowers(DenseStore& store, const SavedFile& file) {
    return forEachLine(file, [&](Words words) -> Result<void> {
        if (words.size() != 2)
            return fail("Adam has 2 powers, but this line has {}", words.size());
        return readPowers(store, words);
    });
}

Result<void> loadDense(DenseStore& store, std::span<const SavedFile> files, std::size_t first, std::size_t count,
                       bool corrected) {
    const std::vector<Floats*> arrays = store.columns();
    const std::size_t longLine = arrays.size() + store.scalars().size();
    const std::size_t expected = store.savesScalars() ? longLine : arrays.size();
    std::optional<Error> aborted;
    std::size_t line = first;
    for (const SavedFile& file : files) {
        SS_TRY(forEachLine(file, [&](Words words) -> Result<void> {
            if (words.size() != arrays.size() && words.size() != longLine)
                return fail("a line of a {} table has {}, but this has {}", store.table().optimizer.name,
                            formatCount(std::ssize(arrays), "value"), words.size());
            const bool own = line >= store.first() && line - store.first() < arrays.front()->size();
            if (own && words.size() != expected && !corrected && !aborted)
                aborted =
                    Error{fmt::format("it expects {} for weight {}, and finds {}",
                                      formatCount(static_cast<std::int64_t>(expected), "value"), line, words.size()),
                          {file.name},
                          std::string(kDenseLoadAborts)};
            if (own && words.size() == longLine && store.table().optimizer.name == "adam" && store.savesScalars())
                SS_TRY(readPowers(store, words.subspan(arrays.size())));
            for (std::size_t i = 0; own && i < arrays.size(); ++i)
                if (arrays[i] != nullptr)
                    (*arrays[i])[line - store.first()] = static_cast<float>(SS_TRY(numberOf<double>(words[i])));
            ++line;
            return {};
        }));
    }
    if (line - first != count)
        return fail("dense table {} has {} weights, but its saved files have {}", store.table().id, count,
                    line - first);
    return aborted ? Result<void>(Failure(*aborted)) : Result<void>();
}

} // namespace shardscope::ps
