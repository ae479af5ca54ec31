#include "ps/accessor.h"

#include "base/text.h"
#include "ps/own_updates.h"

#include <algorithm>
#include <limits>

namespace shardscope::ps {
namespace {

using RuleKind = SparseRule::Kind;

constexpr std::string_view kRuleNames[] = {"SparseNaiveSGDRule",     "SparseAdaGradSGDRule", "StdAdaGradSGDRule",
                                           "SparseAdaGradV2SGDRule", "SparseAdamSGDRule",    "SparseSharedAdamSGDRule"};

/// NaN becomes the lower bound, as in Paddle.
float bounded(double weight, const SparseRule& rule) {
    return weight >= rule.lowest ? std::min(static_cast<float>(weight), rule.highest) : rule.lowest;
}

std::vector<double> realsOf(const Settings& settings, const std::string& key) {
    const Setting* setting = settings.find(key);
    const auto* reals = setting != nullptr ? std::get_if<std::vector<double>>(&setting->value) : nullptr;
    return reals != nullptr ? *reals : std::vector<double>();
}

Result<SparseRule> ruleOf(const Table& table, const std::string& prefix) {
    const std::string name = table.settings.text(prefix + "name");
    const auto* found = std::ranges::find(kRuleNames, name);
    if (found == std::end(kRuleNames))
        return fail("'{}' asks for the rule '{}', which the servers do not have", table.name, name);
    const auto kind = static_cast<RuleKind>(found - kRuleNames);
    const std::string key = prefix + (kind == RuleKind::Naive  ? "naive."
                                      : kind >= RuleKind::Adam ? "adam."
                                                               : "adagrad.");
    const auto number = [&](const char* field) { return static_cast<float>(table.settings.number(key + field)); };
    const std::vector<double> bounds = realsOf(table.settings, key + "weight_bounds");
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

void updateAdam(const SparseRule& rule, float* weights, float* state, std::span<const float> gradient) {
    const bool shared = rule.kind == RuleKind::SharedAdam;
    const std::size_t width = gradient.size(), moments = shared ? 1 : width;
    float *m = state, *v = m + moments, *powers = v + moments;
    const double rate = rule.rate * std::sqrt(1 - powers[1]) / (1 - powers[0]);
    double sumM = 0, sumV = 0;
    for (std::size_t i = 0; i < width; ++i) {
        const float newM = rule.beta1 * m[shared ? 0 : i] + (1 - rule.beta1) * gradient[i];
        const float newV = rule.beta2 * v[shared ? 0 : i] + (1 - rule.beta2) * gradient[i] * gradient[i];
        weights[i] = bounded(weights[i] - rate * newM / (std::sqrt(newV) + rule.epsilon), rule);
        sumM += newM;
        sumV += newV;
        if (!shared) {
            m[i] = newM;
            v[i] = newV;
        }
    }
    if (shared) {
        m[0] = static_cast<float>(sumM / static_cast<double>(width));
        v[0] = static_cast<float>(sumV / static_cast<double>(width));
    }
    powers[0] *= rule.beta1;
    powers[1] *= rule.beta2;
}

void placeFields(SparseLayout& layout) {
    SparseLayout::Offsets& at = layout.at;
    const std::size_t state = layout.embed.stateSize(1);
    if (layout.accessor == Accessor::Sparse || layout.accessor == Accessor::CtrCommon) {
        at.embedxW = layout.head = at.embedState + state;
        at.embedxState = at.embedxW + layout.embedxWidth;
        return;
    }
    const std::size_t counter = layout.accessor == Accessor::CtrDouble ? 2 : 1;
    at.unseenDays = 0;
    at.deltaScore = 1;
    at.show = 2;
    at.click = at.show + counter;
    at.embedW = at.click + counter;
    at.embedState = at.embedW + 1;
    at.slot = at.embedState + state;
    at.embedxState = layout.head = at.slot + (layout.accessor == Accessor::CtrDymf ? 2 : 1);
    at.embedxW = at.embedxState + layout.embedx.stateSize(layout.embedxWidth);
}

/// Single floats, and then `last`, which is `width` wide.
std::vector<RowField> fieldsInOrder(const std::vector<std::string>& names, const char* last, std::size_t width) {
    std::vector<RowField> fields;
    for (const std::string& name : names)
        fields.push_back({name, fields.size()});
    fields.push_back({last, fields.size(), width});
    return fields;
}

} // namespace

std::string_view SparseRule::name() const {
    return kRuleNames[static_cast<std::size_t>(kind)];
}

std::size_t SparseRule::stateSize(std::size_t width) const {
    const std::size_t sizes[] = {0, 1, width, 1, 2 * width + 2, 4};
    return sizes[static_cast<std::size_t>(kind)];
}

void SparseRule::start(std::span<float> weights, float* state, std::optional<RandomKey> random) const {
    for (std::size_t i = 0; i < weights.size(); ++i)
        weights[i] = bounded(random && range != 0 ? (2 * random->uniform(i) - 1) * range : 0, *this);
    const std::size_t size = stateSize(weights.size());
    std::fill_n(state, size, 0.0F);
    if (kind >= Kind::Adam) {
        state[size - 2] = beta1;
        state[size - 1] = beta2;
    }
}

void SparseRule::update(float* weights, float* state, std::span<const float> gradient, float show) const {
    const std::size_t width = gradient.size();
    if (width == 0)
        return;
    if (kind >= Kind::Adam)
        return updateAdam(*this, weights, state, gradient);
    double meanSquare = 0;
    for (const float g : gradient)
        meanSquare += static_cast<double>(g / show) * (g / show) / static_cast<double>(width);
    if (kind == Kind::AdaGradV2)
        state[0] += static_cast<float>(meanSquare);
    for (std::size_t i = 0; i < width; ++i) {
        const double h = gradient[i] / show;
        double step = gradient[i];
        if (kind == Kind::AdaGradV2)
            step = h / (std::sqrt(state[0]) + 1e-8);
        else if (kind != Kind::Naive)
            step = h * std::sqrt(g2sum / (g2sum + state[kind == Kind::StdAdaGrad ? i : 0]));
        weights[i] = bounded(weights[i] - rate * step, *this);
        if (kind == Kind::StdAdaGrad)
            state[i] += static_cast<float>(h * h);
    }
    if (kind == Kind::AdaGrad)
        state[0] += static_cast<float>(meanSquare);
}

Result<SparseLayout> SparseLayout::of(const Table& table, int servers) {
    constexpr std::int64_t kMostShards = 100'000;
    constexpr Key kGeoShards = 10;
    constexpr std::string_view kAccessors[] = {"SparseAccessor", "CtrCommonAccessor", "CtrDoubleAccessor",
                                               "CtrDymfAccessor"};
    SparseLayout layout{.table = table.id, .name = table.name, .servers = static_cast<Key>(servers)};
    if (table.kind == TableKind::Geo) {
        layout.accessor = Accessor::CommMerge;
        layout.head = layout.embedxWidth = static_cast<std::size_t>(table.width);
        layout.shards = layout.shardsEach = kGeoShards;
        return layout;
    }
    const Settings& settings = table.settings;
    const std::string tableClass = settings.text("table_class"), accessor = settings.text("accessor.accessor_class");
    const auto* found = std::ranges::find(kAccessors, accessor);
    if (tableClass != "MemorySparseTable" && tableClass != "SSDSparseTable")
        return fail("'{}' is a {}, but must be a MemorySparseTable or an SSDSparseTable", table.name, tableClass);
    if (found == std::end(kAccessors))
        return fail("'{}' asks for the accessor '{}', which the servers do not have", table.name, accessor);
    const std::int64_t shards = settings.integer("shard_num");
    if (shards < 1 || shards > kMostShards)
        return fail("'{}' has {} shards, but a run needs from 1 to {}", table.name, shards, kMostShards);

    const std::string ctr = "accessor.ctr_accessor_param.";
    const auto number = [&](const char* name) { return static_cast<float>(settings.number(ctr + name)); };
    layout.accessor = static_cast<Accessor>(found - kAccessors);
    layout.embed = SS_TRY(ruleOf(table, "accessor.embed_sgd_param."));
    layout.embedx = SS_TRY(ruleOf(table, "accessor.embedx_sgd_param."));
    layout.embedxWidth = static_cast<std::size_t>(settings.integer("accessor.embedx_dim"));
    layout.shards = static_cast<Key>(shards);
    layout.shardsEach = static_cast<Key>((shards + servers - 1) / servers);
    layout.scalesByShow = !layout.pullsCounters() || number("show_scale") != 0;
    layout.startsAtZero = number("zero_init") != 0;
    layout.embedxThreshold = static_cast<float>(settings.number("accessor.embedx_threshold"));
    layout.nonClickWeight = number("nonclk_coeff");
    layout.clickWeight = number("click_coeff");
    layout.baseThreshold = number("base_threshold");
    layout.deltaThreshold = number("delta_threshold");
    layout.deltaKeepDays = number("delta_keep_days");
    layout.decay = number("show_click_decay_rate");
    layout.deleteThreshold = number("delete_threshold");
    layout.deleteAfterDays = number("delete_after_unseen_days");
    if (tableClass == "SSDSparseTable")
        layout.diskAfterDays = number("ssd_unseenday_threshold");
    layout.unsavedSlots = realsOf(settings, ctr + "save_filter_slots");
    layout.unloadedSlots = realsOf(settings, ctr + "load_filter_slots");
    placeFields(layout);
    return layout;
}

std::pair<Key, Key> SparseLayout::shardsOf(int server) const {
    const Key first = geo() ? 0 : std::min(shardsEach * static_cast<Key>(server), shards);
    return {first, std::min(first + shardsEach, shards)};
}

std::vector<std::size_t> SparseLayout::embeddingOffsets() const {
    std::vector<std::size_t> offsets;
    if (pullsCounters())
        offsets = {at.show, at.click};
    if (!geo())
        offsets.push_back(at.embedW);
    for (std::size_t column = 0; column < embedxWidth; ++column)
        offsets.push_back(at.embedxW + column);
    return offsets;
}

std::vector<RowField> SparseLayout::fields() const {
    if (geo())
        return {{"value", 0, head}};
    std::vector<RowField> all = {{"slot", at.slot},
                                 {"unseen_days", at.unseenDays},
                                 {"delta_score", at.deltaScore},
                                 {"show", at.show},
                                 {"click", at.click},
                                 {"embed_w", at.embedW},
                                 {"embed_state", at.embedState, embed.stateSize(1)},
                                 {"embedx_w", at.embedxW, embedxWidth},
                                 {"embedx_state", at.embedxState, embedx.stateSize(embedxWidth)}};
    if (accessor == Accessor::CtrDymf)
        all.push_back({"mf_dim", at.slot + 1});
    if (accessor == Accessor::CtrDouble)
        all.insert(all.end(), {{"show_low", at.show + 1}, {"click_low", at.click + 1}});
    std::ranges::stable_sort(all, {}, &RowField::offset);
    return all;
}

std::vector<RowField> SparseLayout::pushedFields() const {
    if (geo())
        return {{"delta", 0, head}};
    if (accessor == Accessor::CtrDymf)
        return fieldsInOrder({"slot", "show", "click", "mf_dim", "embed_g"}, "embedx_g", embedxWidth);
    return fieldsInOrder({"slot", "show", "click", "embed_g"}, "embedx_g", embedxWidth);
}

std::vector<RowField> SparseLayout::pulledFields() const {
    if (geo())
        return fields();
    if (accessor == Accessor::CtrDymf)
        return fieldsInOrder({"show", "click", "mf_dim", "embed_w"}, "embedx_w", embedxWidth);
    if (pullsCounters())
        return fieldsInOrder({"show", "click", "embed_w"}, "embedx_w", embedxWidth);
    return fieldsInOrder({"embed_w"}, "embedx_w", embedxWidth);
}

Result<TableSpecs> TableSpecs::of(const Plan& plan, std::uint64_t seed) {
    TableSpecs specs{.seed = seed};
    const OwnUpdates updates = heededUpdatesOf(plan);
    for (const Table& table : plan.tables) {
        if (table.kind != TableKind::Sparse && table.kind != TableKind::Geo)
            continue;
        SparseLayout layout = SS_TRY(SparseLayout::of(table, plan.config.servers));
        layout.corrected = plan.corrected;
        layout.inert = layout.accessor == Accessor::CtrDymf && !plan.config.gpu && !plan.corrected;
        layout.createsOnPull = !layout.geo() && serverFlag(plan.config, "create_value_when_push") == 0;
        layout.createsByScore = serverFlag(plan.config, "enable_create_feasign_randomly") != 0;
        const auto entry = split(table.entry, ':');
        if (plan.corrected && entry.size() == 2 && entry[0] == "count_filter_entry")
            layout.admitAfter = parseInteger(entry[1]).value_or(0);
        if (plan.corrected && entry.size() == 2 && entry[0] == "probability_entry")
            layout.admitChance = parseReal(entry[1]).value_or(1);
        if (const auto own = updates.find(table.name); own != updates.end() && !layout.geo()) {
            for (SparseRule* rule : {&layout.embed, &layout.embedx})
                rule->rate *= static_cast<float>(own->second.rate.value_or(1));
            layout.l1 = static_cast<float>(own->second.l1);
            layout.l2 = static_cast<float>(own->second.l2);
        }
        specs.layouts.emplace(table.id, std::move(layout));
    }
    return specs;
}

} // namespace shardscope::ps
