#include "ps/table_store.h"

#include "base/text.h"
#include "base/units.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <limits>

namespace shardscope::ps {
namespace {

using Kind = SparseRule::Kind;

/// NaN becomes the lower bound, as in Paddle.
float bounded(double weight, const SparseRule& rule) {
    return weight >= rule.lowest ? std::min(static_cast<float>(weight), rule.highest) : rule.lowest;
}

const std::vector<double>& realsOf(const Settings& settings, const std::string& key) {
    static const std::vector<double> none;
    const Setting* setting = settings.find(key);
    const auto* reals = setting != nullptr ? std::get_if<std::vector<double>>(&setting->value) : nullptr;
    return reals != nullptr ? *reals : none;
}

Result<SparseRule> ruleOf(const Table& table, const std::string& prefix) {
    const std::vector<std::string> names = {"SparseNaiveSGDRule", "SparseAdaGradSGDRule",
                                            "StdAdaGradSGDRule",  "SparseAdaGradV2SGDRule",
                                            "SparseAdamSGDRule",  "SparseSharedAdamSGDRule"};
    const std::string name = table.settings.text(prefix + "name");
    const auto found = std::ranges::find(names, name);
    if (found == names.end())
        return fail("'{}' asks for the rule '{}', which the servers do not have", table.name, name);
    const auto kind = static_cast<Kind>(found - names.begin());
    const std::string key = prefix + (kind == Kind::Naive ? "naive." : kind >= Kind::Adam ? "adam." : "adagrad.");
    const auto number = [&](const char* field) { return static_cast<float>(table.settings.number(key + field)); };
    const std::vector<double>& bounds = realsOf(table.settings, key + "weight_bounds");
    constexpr float kLargest = std::numeric_limits<float>::max();
    return SparseRule{.kind = kind,
                      .rate = number("learning_rate"),
                      .range = number("initial_range"),
                      .g2sum = number("initial_g2sum"),
                      .beta1 = number("beta1_decay_rate"),
                      .beta2 = number("beta2_decay_rate"),
                      .epsilon = number("ada_epsilon"),
                      .lowest = bounds.size() < 2 ? -kLargest : static_cast<float>(bounds[0]),
                      .highest = bounds.size() < 2 ? kLargest : static_cast<float>(bounds[1])};
}

void updateAdam(const SparseRule& rule, std::span<float> part, std::span<const float> gradient) {
    const std::size_t width = gradient.size(), moments = rule.kind == Kind::Adam ? width : 1;
    const std::span<float> m = part.subspan(width, moments), v = part.subspan(width + moments, moments);
    const std::span<float> powers = part.subspan(width + 2 * moments, 2);
    const double rate = rule.rate * std::sqrt(1 - powers[1]) / (1 - powers[0]);
    double sumM = 0, sumV = 0;
    for (std::size_t i = 0; i < width; ++i) {
        const float newM = rule.beta1 * m[i % moments] + (1 - rule.beta1) * gradient[i];
        const float newV = rule.beta2 * v[i % moments] + (1 - rule.beta2) * gradient[i] * gradient[i];
        part[i] = bounded(part[i] - rate * newM / (std::sqrt(newV) + rule.epsilon), rule);
        sumM += newM;
        sumV += newV;
        if (rule.kind == Kind::Adam) {
            m[i] = newM;
            v[i] = newV;
        }
    }
    if (rule.kind == Kind::SharedAdam) {
        m[0] = static_cast<float>(sumM / static_cast<double>(width));
        v[0] = static_cast<float>(sumV / static_cast<double>(width));
    }
    powers[0] *= rule.beta1;
    powers[1] *= rule.beta2;
}

/// Calls `take` with the words of each line that has any.
Result<void> forEachLine(const SavedFile& file,
                         const std::function<Result<void>(std::span<const std::string_view>)>& take) {
    int number = 0;
    for (const std::string_view line : split(file.text, '\n')) {
        ++number;
        std::vector<std::string_view> words = split(trimmed(line), ' ');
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

} // namespace

std::size_t SparseRule::stateSize(std::size_t width) const {
    const std::size_t sizes[] = {0, 1, width, 1, 2 * width + 2, 4};
    return sizes[static_cast<std::size_t>(kind)];
}

void SparseRule::append(Floats& row, std::size_t width, std::optional<RandomKey> random) const {
    for (std::size_t i = 0; i < width; ++i)
        row.push_back(bounded(random && range != 0 ? (2 * random->uniform(i) - 1) * range : 0, *this));
    row.resize(row.size() + stateSize(width));
    if (kind >= Kind::Adam) {
        row[row.size() - 2] = beta1;
        row.back() = beta2;
    }
}

void SparseRule::update(std::span<float> part, std::span<const float> gradient, float show) const {
    const std::size_t width = gradient.size();
    if (width == 0)
        return;
    if (kind >= Kind::Adam)
        return updateAdam(*this, part, gradient);
    double meanSquare = 0;
    for (const float g : gradient)
        meanSquare += std::pow(static_cast<double>(g / show), 2) / static_cast<double>(width);
    if (kind == Kind::AdaGradV2)
        part[width] += static_cast<float>(meanSquare);
    for (std::size_t i = 0; i < width; ++i) {
        const double h = gradient[i] / show;
        double step = gradient[i];
        if (kind == Kind::AdaGradV2)
            step = h / (std::sqrt(part[width]) + 1e-8);
        else if (kind != Kind::Naive)
            step = h * std::sqrt(g2sum / (g2sum + part[width + (kind == Kind::StdAdaGrad ? i : 0)]));
        part[i] = bounded(part[i] - rate * step, *this);
        if (kind == Kind::StdAdaGrad)
            part[width + i] += static_cast<float>(h * h);
    }
    if (kind == Kind::AdaGrad)
        part[width] += static_cast<float>(meanSquare);
}

Result<SparseLayout> SparseLayout::of(const Table& table, int servers) {
    constexpr std::int64_t kMostShards = 100'000;
    const Settings& settings = table.settings;
    const std::string accessor = settings.text("accessor.accessor_class"), ctr = "accessor.ctr_accessor_param.";
    if (const std::string name = settings.text("table_class"); name != "MemorySparseTable")
        return fail("'{}' is a {}, which cannot be run yet", table.name, name);
    if (accessor != "SparseAccessor" && accessor != "CtrCommonAccessor")
        return fail("'{}' has a {}, which cannot be run yet", table.name, accessor);
    for (const Setting& setting : settings.all())
        if ((setting.key.ends_with("_filter_slots") && settings.text(setting.key) != "[]") ||
            (setting.key.ends_with("converter") && !settings.text(setting.key).empty()))
            return fail(setting.where, "'{}' sets {}, which cannot be run yet", table.name, setting.key);
    const std::int64_t shards = settings.integer("shard_num");
    if (shards < 1 || shards > kMostShards)
        return fail("'{}' has {} shards, but a run needs from 1 to {}", table.name, shards, kMostShards);
    const SparseRule embed = SS_TRY(ruleOf(table, "accessor.embed_sgd_param."));
    const SparseRule embedx = SS_TRY(ruleOf(table, "accessor.embedx_sgd_param."));
    const bool counters = accessor == "CtrCommonAccessor";
    return SparseLayout{.embed = embed,
                        .embedx = embedx,
                        .embedxWidth = static_cast<std::size_t>(settings.integer("accessor.embedx_dim")),
                        .shards = static_cast<Key>(shards),
                        .shardsEach = static_cast<Key>((shards + servers - 1) / servers),
                        .pullsCounters = counters,
                        .scalesByShow = !counters || settings.integer(ctr + "show_scale") != 0,
                        .startsAtZero = settings.integer(ctr + "zero_init") != 0,
                        .embedxThreshold = static_cast<float>(settings.number("accessor.embedx_threshold")),
                        .nonClickWeight = static_cast<float>(settings.number(ctr + "nonclk_coeff")),
                        .clickWeight = static_cast<float>(settings.number(ctr + "click_coeff"))};
}

SparseStore::SparseStore(const Table& table, const SparseLayout& layout, int server, std::uint64_t seed)
    : m_table(&table), m_layout(layout), m_server(server),
      m_firstShard(std::min(layout.shardsEach * server, layout.shards)),
      m_endShard(std::min(m_firstShard + layout.shardsEach, layout.shards)),
      m_random(RandomKey(seed).with(table.name)) {}

float SparseStore::setting(const char* name) const {
    return static_cast<float>(m_table->settings.number(std::string("accessor.ctr_accessor_param.") + name));
}

void SparseStore::pull(Key key, Floats& out) const {
    const std::size_t end = out.size() + m_layout.pulledSize();
    if (const auto found = m_rows.find(key); found != m_rows.end()) {
        const Floats& row = found->second;
        out.insert(out.end(), row.begin() + (m_layout.pullsCounters ? kShow : kEmbedW), row.begin() + kEmbedW + 1);
        for (std::size_t i = m_layout.headSize(); i < row.size() && out.size() < end; ++i)
            out.push_back(row[i]);
    }
    out.resize(end);
}

void SparseStore::push(Key key, std::span<const float> pushed) {
    Floats& row = m_rows[key];
    const RandomKey random = m_random.with(key);
    if (row.empty()) {
        row.resize(kEmbedW);
        m_layout.embed.append(row, 1, m_layout.startsAtZero ? std::nullopt : std::optional(random.with("embed")));
    }
    const float show = pushed[1], click = pushed[2], scale = m_layout.scalesByShow ? show : 1;
    row[kSlot] = pushed[0];
    row[kUnseenDays] = 0;
    row[kDeltaScore] += m_layout.score(show, click);
    row[kShow] += show;
    row[kClick] += click;
    m_layout.embed.update(std::span(row).subspan(kEmbedW), pushed.subspan(3, 1), scale);
    // The push that gives a row its tail does not train it.
    if (row.size() > m_layout.headSize())
        m_layout.embedx.update(std::span(row).subspan(m_layout.headSize()), pushed.subspan(4), scale);
    else if (scoreOf(row) >= m_layout.embedxThreshold)
        m_layout.embedx.append(row, m_layout.embedxWidth, random);
}

void SparseStore::shrink() {
    const float decay = setting("show_click_decay_rate"), least = setting("delete_threshold");
    const float oldest = setting("delete_after_unseen_days");
    for (auto& [key, row] : m_rows) {
        row[kShow] *= decay;
        row[kClick] *= decay;
    }
    std::erase_if(m_rows,
                  [&](const auto& row) { return scoreOf(row.second) < least || row.second[kUnseenDays] > oldest; });
}

/// A row that has decayed below the threshold is saved without its tail, as in Paddle.
std::string SparseStore::lineOf(Key key, const Floats& row) const {
    std::string line = std::to_string(key);
    for (const float value :
         std::span(row).first(scoreOf(row) >= m_layout.embedxThreshold ? row.size() : m_layout.headSize()))
        line += fmt::format(" {:g}", value);
    return line + '\n';
}

double SparseStore::showThreshold() const {
    if (m_firstShard == m_endShard)
        return -1;
    std::vector<Floats> shows(m_endShard - m_firstShard);
    for (const auto& [key, row] : m_rows)
        shows[key % m_layout.shards - m_firstShard].push_back(row[kShow]);
    const double rate = std::clamp(m_table->settings.number("sparse_table_cache_rate"), 0.0, 1.0);
    const auto wanted = static_cast<std::size_t>(static_cast<double>(m_rows.size()) * rate);
    const std::size_t place = std::max<std::size_t>(1, wanted / shows.size());
    double sum = 0;
    for (Floats& shard : shows) {
        std::erase_if(shard, [](float show) { return std::isnan(show); });
        std::ranges::sort(shard, std::greater());
        sum += shard.empty() ? 0 : shard[std::min(place, shard.size()) - 1];
    }
    return std::trunc(sum / static_cast<double>(shows.size()));
}

std::int64_t SparseStore::save(const std::string& folder, int mode, std::map<std::string, std::string>& files) {
    const bool whole = mode == 0 || mode == 3;
    m_cacheThreshold = whole ? 0 : showThreshold();
    const std::string prefix = fmt::format("{}/{:03}/part-{:03}-", folder, m_table->id, m_server);
    std::erase_if(files, [&](const auto& file) { return file.first.starts_with(prefix); });
    std::vector<std::string*> texts;
    for (Key shard = m_firstShard; shard < m_endShard; ++shard)
        texts.push_back(&files[fmt::format("{}{:05}{}", prefix, shard, whole ? ".gz" : "")]);
    const float base = setting("base_threshold"), delta = mode == 1 ? setting("delta_threshold") : 0;
    const float days = setting("delta_keep_days");
    std::int64_t count = 0;
    for (auto& [key, row] : m_rows) {
        if (!whole && !(scoreOf(row) >= base && row[kDeltaScore] >= delta && row[kUnseenDays] <= days))
            continue;
        if (mode == 2)
            row[kDeltaScore] = 0;
        *texts[key % m_layout.shards - m_firstShard] += lineOf(key, row);
        ++count;
        if (mode == 1)
            row[kDeltaScore] = 0;
        if (mode == 3)
            row[kUnseenDays] += 1;
    }
    return count;
}

std::int64_t SparseStore::saveCache(const std::string& folder, double threshold,
                                    std::map<std::string, std::string>& files) const {
    const auto parts = static_cast<Key>(m_table->settings.integer("sparse_table_cache_file_num"));
    const float base = setting("base_threshold"), days = setting("delta_keep_days");
    std::int64_t count = 0;
    for (const auto& [key, row] : m_rows) {
        if (m_layout.pullsCounters && scoreOf(row) >= base && row[kUnseenDays] <= days && row[kShow] > threshold) {
            files[fmt::format("{}/{:03}_cache/part-{:03}", folder, m_table->id, m_random.bits(key) % parts)] +=
                lineOf(key, row);
            ++count;
        }
    }
    return count;
}

Result<void> SparseStore::load(std::span<const SavedFile> files) {
    if (files.size() != m_layout.shards)
        return fail("'{}' has {} shards, but its saved folder has {}; Paddle would load no rows and carry on",
                    m_table->name, m_layout.shards, formatCount(std::ssize(files), "file"));
    for (Key shard = m_firstShard; shard < m_endShard; ++shard) {
        SS_TRY(forEachLine(files[shard], [&](std::span<const std::string_view> words) -> Result<void> {
            const Key key = SS_TRY(numberOf<Key>(words.front()));
            Floats row;
            for (const std::string_view word : words.subspan(1))
                row.push_back(static_cast<float>(SS_TRY(numberOf<double>(word))));
            if (row.size() != m_layout.headSize() && row.size() != m_layout.fullSize())
                return fail("a row of '{}' has {} or {} values, but this has {}", m_table->name, m_layout.headSize(),
                            m_layout.fullSize(), row.size());
            if (key % m_layout.shards != shard)
                return fail("key {} belongs to shard {}, but this is shard {}", key, key % m_layout.shards, shard);
            m_rows[key] = std::move(row);
            return {};
        }));
    }
    return {};
}

DenseStore::DenseStore(const Table& table, int server, int servers)
    : m_table(&table), m_server(server), m_first(static_cast<std::size_t>(server * (table.height / servers + 1))),
      m_weights(denseSlice(table.height, server, servers)), m_moment(m_weights.size(), constant("Moment1")),
      m_squares(m_weights.size(), constant("Moment2")), m_counts(m_weights.size()), m_power1(constant("Beta1Pow")),
      m_power2(constant("Beta2Pow")) {}

float DenseStore::constant(std::string_view name) const {
    const auto found = std::ranges::find(m_table->optimizer.arrays, name, &OptimizerArray::name);
    if (found == m_table->optimizer.arrays.end() || found->initializer.empty())
        return 0;
    return static_cast<float>(parseReal(split(found->initializer, '&').back()).value_or(0));
}

/// Each of a server's ten chunks advances the one pair of powers. In Paddle they race; here they go in order.
void DenseStore::pushAdam(std::span<const float> gradient) {
    constexpr std::size_t kChunks = 10;
    constexpr float kBeta1 = 0.9F, kBeta2 = 0.999F, kEpsilon = 1e-8F;
    const std::size_t size = m_weights.size();
    std::size_t i = 0;
    for (std::size_t chunk = 0; chunk < kChunks; ++chunk) {
        m_power1 *= kBeta1;
        m_power2 *= kBeta2;
        const float root = std::sqrt(1 - m_power2), rate = constant("LearningRate") * root / (1 - m_power1);
        for (const std::size_t end = i + size / kChunks + (chunk < size % kChunks ? 1 : 0); i < end; ++i) {
            m_moment[i] = kBeta1 * m_moment[i] + (1 - kBeta1) * gradient[i];
            m_squares[i] = kBeta2 * m_squares[i] + (1 - kBeta2) * gradient[i] * gradient[i];
            m_weights[i] -= rate * m_moment[i] / (std::sqrt(m_squares[i]) + kEpsilon * root);
        }
    }
}

void DenseStore::push(std::span<const float> gradient) {
    const std::string& name = m_table->optimizer.name;
    if (name == "adam")
        return pushAdam(gradient);
    const float rate = constant("LearningRate");
    if (name == "adam_d2sum") {
        const float decay = constant("AdaDecayRate"), momentum = constant("MomentDecayRate");
        const float epsilon = constant("AdaEpsilon");
        for (std::size_t i = 0; i < m_weights.size(); ++i) {
            const float count = m_counts[i] = decay * m_counts[i] + 1;
            m_squares[i] = decay * m_squares[i] + gradient[i] * gradient[i];
            // Paddle keeps this moment negated, and saves it so.
            m_moment[i] = momentum * m_moment[i] - (1 - momentum) * gradient[i];
            m_weights[i] +=
                rate * m_moment[i] * std::sqrt((count + epsilon * count) / (m_squares[i] + epsilon * count));
        }
        return;
    }
    const float kept = name == "summary" ? constant("SummaryDecayRate") : 1, factor = name == "sgd" ? -rate : 1;
    for (std::size_t i = 0; i < m_weights.size(); ++i)
        m_weights[i] = kept * m_weights[i] + factor * gradient[i];
}

std::vector<Floats*> DenseStore::columns() {
    if (m_table->optimizer.name == "adam")
        return {&m_weights, &m_moment, &m_squares};
    if (m_table->optimizer.name == "adam_d2sum")
        return {&m_weights, nullptr, &m_counts, &m_squares, &m_moment};
    return {&m_weights};
}

void DenseStore::save(const std::string& folder, std::map<std::string, std::string>& files) {
    const std::vector<Floats*> arrays = columns();
    const bool fixed = m_table->optimizer.name == "summary";
    std::string text;
    for (std::size_t i = 0; i < m_weights.size(); ++i) {
        for (const Floats* array : arrays) {
            const float value = array != nullptr ? (*array)[i] : 0;
            text += fixed ? fmt::format("{:.6f} ", value) : fmt::format("{:g} ", value);
        }
        text.back() = '\n';
    }
    files[fmt::format("{}/{:03}/part-{:03}.gz", folder, m_table->id, m_server)] = std::move(text);
}

Result<void> DenseStore::load(std::span<const SavedFile> files) {
    const std::vector<Floats*> arrays = columns();
    std::size_t line = 0;
    for (const SavedFile& file : files) {
        SS_TRY(forEachLine(file, [&](std::span<const std::string_view> words) -> Result<void> {
            if (words.size() != arrays.size())
                return fail("a line of a {} table has {}, but this has {}", m_table->optimizer.name,
                            formatCount(std::ssize(arrays), "value"), words.size());
            for (std::size_t i = 0; i < words.size() && line >= m_first && line - m_first < m_weights.size(); ++i)
                if (arrays[i] != nullptr)
                    (*arrays[i])[line - m_first] = static_cast<float>(SS_TRY(numberOf<double>(words[i])));
            ++line;
            return {};
        }));
    }
    if (static_cast<std::int64_t>(line) != m_table->height)
        return fail("dense table {} has {} weights, but its saved files have {}", m_table->id, m_table->height, line);
    return {};
}

} // namespace shardscope::ps
