#include "base/text.h"
#include "io/yaml_field.h"
#include "workspace/shrinker.h"

#include <algorithm>

namespace shardscope {
namespace {

using ScenarioEdit = std::function<void(Scenario&)>;

bool attemptEdit(Shrinker& shrinker, const ScenarioEdit& edit) {
    Scenario candidate = shrinker.scenario();
    edit(candidate);
    return shrinker.attempt(std::move(candidate));
}

/// Tries 1, 2 and the half, and then closes in on the least that will do.
bool lowerCount(Shrinker& shrinker, std::int64_t count, const std::function<void(Scenario&, int)>& set) {
    const auto holds = [&](std::int64_t lower) {
        return attemptEdit(shrinker, [&](Scenario& scenario) { set(scenario, static_cast<int>(lower)); });
    };
    const std::int64_t first = count = std::min<std::int64_t>(count, INT32_MAX);
    for (const std::int64_t least : {1, 2})
        if (least < count && holds(least))
            return true;
    while (count > 5 && count % 2 == 0 && holds(count / 2))
        count /= 2;
    for (std::int64_t fails = 2; fails + 1 < count;) {
        const std::int64_t middle = (fails + count) / 2;
        (holds(middle) ? count : fails) = middle;
    }
    return count < first;
}

/// The way from a section down to one of its fields.
using FieldPath = std::vector<std::size_t>;

void editField(Scenario& scenario, const std::string& key, const FieldPath& path,
               const std::function<void(YamlField&)>& edit) {
    YamlField root = *scenario.section(key);
    YamlField* field = &root;
    for (const std::size_t index : path)
        field = &field->children[index];
    edit(*field);
    scenario.sections[key] = std::make_shared<const YamlField>(std::move(root));
}

/// Lowers the counts in a section that has a reader of its own, and thins its faults, actions and servers' settings.
bool shrinkField(Shrinker& shrinker, const std::string& key, const YamlField& field, const FieldPath& path) {
    static const std::set<std::string> counts = {"trainers",
                                                 "servers",
                                                 "workers",
                                                 "threads",
                                                 "batch_size",
                                                 "layers",
                                                 "hidden",
                                                 "heads",
                                                 "sequence",
                                                 "vocabulary",
                                                 "dp",
                                                 "mp",
                                                 "pp",
                                                 "micro_batch",
                                                 "global_batch",
                                                 "step",
                                                 "micro_batches",
                                                 "virtual_stages",
                                                 "accumulate_steps"};
    if (field.kind == YamlField::Kind::Scalar)
        return counts.contains(field.key) &&
               lowerCount(shrinker, parseInteger(field.scalar).value_or(0), [&](Scenario& scenario, int count) {
                   editField(scenario, key, path, [&](YamlField& own) { own.scalar = std::to_string(count); });
               });
    bool changed = false;
    const bool thinned = field.kind == YamlField::Kind::List ? field.key == "faults" || field.key == "actions"
                                                             : field.key == "ps" || field.key == "heter";
    for (std::size_t index = field.children.size(); index-- > 0;) {
        const auto remove = [&](YamlField& list) {
            list.children.erase(list.children.begin() + std::ptrdiff_t(index));
        };
        FieldPath below = path;
        below.push_back(index);
        if ((thinned && attemptEdit(shrinker, [&](Scenario& scenario) { editField(scenario, key, path, remove); })) ||
            shrinkField(shrinker, key, field.children[index], below))
            changed = true;
    }
    return changed;
}

bool dropSettings(Shrinker& shrinker) {
    const ScenarioEdit drops[] = {[](Scenario& s) {
                                      s.oneDevice.reset();
                                      s.annotations = {};
                                  },
                                  [](Scenario& s) { s.oneDevice.reset(); },
                                  [](Scenario& s) { s.fetch.clear(); },
                                  [](Scenario& s) { s.train.reset(); },
                                  [](Scenario& s) { s.pipeline.reset(); },
                                  [](Scenario& s) { s.dataParallel.reset(); },
                                  [](Scenario& s) { s.zero = 0; },
                                  [](Scenario& s) { s.jitter = 0; },
                                  [](Scenario& s) { s.feeds.clear(); },
                                  [](Scenario& s) { s.parameters.clear(); },
                                  [](Scenario& s) { s.annotations.recompute.clear(); },
                                  [](Scenario& s) { s.annotations.checkpoints.clear(); },
                                  [](Scenario& s) { s.annotations.places.clear(); },
                                  [](Scenario& s) {
                                      for (RankEntry& entry : s.ranks)
                                          entry.groupOrder.clear();
                                  }};
    bool changed = false;
    for (const ScenarioEdit& drop : drops)
        changed = attemptEdit(shrinker, drop) || changed;
    for (const auto& section : std::map(shrinker.scenario().sections))
        changed = attemptEdit(shrinker, [&](Scenario& s) { s.sections.erase(section.first); }) || changed;
    // Beside `ranks`, these say what the pieces mean: without one, right values would count as wrong.
    for (std::size_t index = shrinker.scenario().program ? shrinker.scenario().annotations.shards.size() : 0;
         index-- > 0;)
        changed = attemptEdit(shrinker,
                              [&](Scenario& s) {
                                  s.annotations.shards.erase(s.annotations.shards.begin() + std::ptrdiff_t(index));
                              }) ||
                  changed;
    return changed;
}

/// Keeps the first `length` places along the axis in every mesh that has it, and numbers the ranks without gaps.
void narrowAxis(std::vector<NamedMesh>& meshes, const std::string& axisName, int length) {
    std::vector<std::pair<Shape, std::vector<Rank>>> narrowed;
    std::set<Rank> used;
    for (const NamedMesh& named : meshes) {
        auto& [shape, ranks] = narrowed.emplace_back(named.mesh.shape(), std::vector<Rank>());
        const std::optional<int> axis = named.mesh.axisNamed(axisName);
        if (axis)
            shape[*axis] = std::min<std::int64_t>(shape[*axis], length);
        for (const Rank rank : named.mesh.ranks())
            if (!axis || named.mesh.coordinatesOf(rank)[*axis] < length)
                used.insert(ranks.emplace_back(rank));
    }
    const std::vector<Rank> order(used.begin(), used.end());
    for (std::size_t i = 0; i < meshes.size(); ++i) {
        for (Rank& rank : narrowed[i].second)
            rank = static_cast<Rank>(std::ranges::lower_bound(order, rank) - order.begin());
        meshes[i].mesh = ProcessMesh::make(narrowed[i].first, narrowed[i].second, meshes[i].mesh.axisNames())
                             .value_or(meshes[i].mesh);
    }
}

} // namespace

bool shrinkSettings(Shrinker& shrinker) {
    bool changed = lowerCount(shrinker, shrinker.open().job->steps, [](Scenario& s, int count) { s.steps = count; });
    for (const auto& section : std::map(shrinker.scenario().sections))
        changed = shrinkField(shrinker, section.first, *section.second, {}) || changed;
    changed = dropSettings(shrinker) || changed;
    const Scenario now = shrinker.scenario();
    const std::pair<std::int64_t, void (*)(Scenario&, int)> counts[] = {
        {now.dataParallel.value_or(0), [](Scenario& s, int count) { s.dataParallel = count; }},
        {now.pipeline.value_or(Pipeline()).microBatches,
         [](Scenario& s, int count) { s.pipeline->microBatches = count; }},
        {now.accumulate, [](Scenario& s, int count) { s.accumulate = count; }},
        {now.assume.ranks.value_or(0), [](Scenario& s, int count) { s.assume.ranks = count; }},
        {now.assume.batchSize.value_or(0), [](Scenario& s, int count) { s.assume.batchSize = count; }},
        {now.assume.length.value_or(0), [](Scenario& s, int count) { s.assume.length = count; }}};
    for (const auto& [count, set] : counts)
        changed = lowerCount(shrinker, count, set) || changed;
    return changed;
}

bool shrinkMeshes(Shrinker& shrinker) {
    std::map<std::string, std::int64_t> axes;
    for (const NamedMesh& named : shrinker.scenario().annotations.meshes)
        for (int axis = 0; axis < named.mesh.axisCount() && shrinker.scenario().program; ++axis)
            axes[named.mesh.axisNames()[axis]] = std::max(axes[named.mesh.axisNames()[axis]], named.mesh.shape()[axis]);
    bool changed = false;
    for (const auto& axis : axes)
        changed = lowerCount(shrinker, axis.second,
                             [&](Scenario& s, int length) { narrowAxis(s.annotations.meshes, axis.first, length); }) ||
                  changed;
    return changed;
}

} // namespace shardscope
