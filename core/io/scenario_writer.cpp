#include "base/text.h"
#include "io/checkpoint/scenario_sections.h"
#include "io/scenario.h"
#include "io/yaml_field.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>

namespace shardscope {
namespace {

namespace fs = std::filesystem;

/// Plain where YAML reads that as the same text, in a flow list too; else in quotes.
std::string scalar(std::string_view text) {
    const auto isWordChar = [](char c) {
        return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '/';
    };
    const auto isPlainChar = [&](char c) { return isWordChar(c) || c == '-' || c == '@' || c == ' '; };
    if (!text.empty() && isWordChar(text.front()) && text.back() != ' ' && !text.starts_with("...") &&
        std::ranges::all_of(text, isPlainChar) && lowerCase(text) != "null")
        return std::string(text);
    std::string out = "\"";
    for (const char c : text) {
        if (c == '"' || c == '\\')
            out += {'\\', c};
        else if (c == '\n')
            out += "\\n";
        else if (static_cast<unsigned char>(c) < ' ')
            out += fmt::format("\\x{:02x}", static_cast<int>(c));
        else
            out += c;
    }
    return out + '"';
}

template <typename Items, typename Format>
std::string joined(const Items& items, Format format) {
    std::vector<std::string> parts;
    parts.reserve(items.size());
    for (const auto& item : items)
        parts.push_back(format(item));
    return join(parts, ", ");
}

template <typename Number>
std::string numbers(const std::vector<Number>& list) {
    return fmt::format("[{}]", fmt::join(list, ", "));
}

std::string names(const std::vector<std::string>& list) {
    return "[" + joined(list, scalar) + "]";
}

std::string spec(const ShardSpec& axes) {
    return "[" + joined(axes, [](const auto& axis) { return axis ? scalar(*axis) : "null"; }) + "]";
}

template <typename Value, typename Format>
std::string mapping(const std::map<std::string, Value>& items, Format format) {
    const auto entry = [&](const auto& item) { return fmt::format("{}: {}", scalar(item.first), format(item.second)); };
    return "{" + joined(items, entry) + "}";
}

/// "[[0, 1], [2, 3]]".
std::string nested(std::span<const Rank> ranks, std::span<const std::int64_t> shape) {
    if (shape.size() <= 1)
        return fmt::format("[{}]", fmt::join(ranks, ", "));
    const std::size_t stride = ranks.size() / shape[0];
    std::vector<std::string> rows;
    for (std::size_t start = 0; start < ranks.size(); start += stride)
        rows.push_back(nested(ranks.subspan(start, stride), shape.subspan(1)));
    return "[" + join(rows, ", ") + "]";
}

/// A value on one line.
std::string flow(const YamlField& field) {
    const auto entry = [](const YamlField& child) { return fmt::format("{}: {}", scalar(child.key), flow(child)); };
    switch (field.kind) {
    case YamlField::Kind::Scalar:
        return parseReal(field.scalar) ? field.scalar : scalar(field.scalar);
    case YamlField::Kind::List:
        return "[" + joined(field.children, flow) + "]";
    case YamlField::Kind::Mapping:
        return "{" + joined(field.children, entry) + "}";
    case YamlField::Kind::Null:
        break;
    }
    return "null";
}

class ScenarioWriter {
public:
    ScenarioWriter(const Scenario& scenario, const fs::path& folder) : m_scenario(scenario), m_folder(folder) {}

    std::string write() {
        const Scenario& s = m_scenario;
        text(0, "title", s.title);
        text(0, "about", s.about);
        text(0, "paddle", s.release);
        if (s.program)
            source(0, *s.program);
        ranks();
        if (s.oneDevice) {
            line(0, "one_device");
            source(1, *s.oneDevice);
        }
        run();
        assumptions();
        annotations();
        training();
        for (const auto& [key, field] : s.sections)
            section(key, key == checkpoint::kLoadKey ? checkpoint::loadSectionFrom(*field, m_folder) : *field);
        return m_out;
    }

private:
    void line(int depth, std::string_view key, std::string_view value = {}) {
        m_out += fmt::format("{:{}}{}:{}{}\n", "", 2 * depth, key, value.empty() ? "" : " ", value);
    }

    template <typename Number>
    void number(int depth, std::string_view key, const std::optional<Number>& value) {
        if (value)
            line(depth, key, fmt::to_string(*value));
    }

    /// Several lines become a `|` block, unless that would change them.
    void text(int depth, std::string_view key, std::string_view value) {
        if (value.empty())
            return;
        const bool ended = value.ends_with('\n');
        const std::string_view body = value.substr(0, value.size() - (ended ? 1 : 0));
        const bool control = std::ranges::any_of(body, [](unsigned char c) { return c < ' ' && c != '\n'; });
        if (value.find('\n') == std::string_view::npos || control || body.empty() || trimmed(body) != body)
            return line(depth, key, scalar(value));
        line(depth, key, ended ? "|" : "|-");
        for (const std::string_view row : split(body, '\n'))
            m_out += fmt::format("{:{}}{}\n", "", row.empty() ? 0 : 2 * depth + 2, row);
    }

    /// Links are resolved, since ".." leaves a folder by its real path.
    std::string relative(const fs::path& file) const {
        std::error_code error;
        const auto real = [&](const fs::path& folder) {
            return fs::weakly_canonical(fs::absolute(folder.empty() ? "." : folder, error), error);
        };
        return (real(file.parent_path()) / file.filename()).lexically_proximate(real(m_folder)).string();
    }

    void path(int depth, std::string_view key, const fs::path& file) {
        if (!file.empty())
            line(depth, key, scalar(relative(file)));
    }

    void source(int depth, const ProgramSource& program) {
        path(depth, "program", program.file);
        if (program.file.empty() && program.sketch.empty())
            line(depth, "sketch", scalar(""));
        else if (program.file.empty())
            text(depth, "sketch", program.sketch);
        path(depth, "startup", program.startup);
        path(depth, "sources", program.sources);
    }

    void ranks() {
        if (!m_scenario.ranks.empty())
            line(0, "ranks");
        for (const RankEntry& entry : m_scenario.ranks) {
            line(1, entry.first == entry.last ? fmt::to_string(entry.first)
                                              : fmt::format("{}-{}", entry.first, entry.last));
            source(2, entry.program);
            const auto group = [](const auto& ring) { return fmt::format("{}: {}", ring.first, numbers(ring.second)); };
            if (!entry.groups.empty())
                line(2, "groups", "{" + joined(entry.groups, group) + "}");
            if (!entry.groupOrder.empty())
                line(2, "group_order", numbers(entry.groupOrder));
            number(2, "stage", entry.stage);
        }
    }

    void run() {
        const Scenario& s = m_scenario;
        path(0, "parameters", s.parameters);
        path(0, "feeds", s.feeds);
        number(0, "steps", s.steps);
        if (!s.fetch.empty())
            line(0, "fetch", names(s.fetch));
        if (s.seed != 0)
            line(0, "seed", fmt::to_string(s.seed));
        if (s.cluster.starts_with('{')) {
            line(0, "cluster", s.cluster);
        } else if (s.cluster.find_first_of("./") == std::string::npos) {
            text(0, "cluster", s.cluster);
        } else {
            const std::string file = relative(s.cluster); // a bare word would be a preset's name
            text(0, "cluster", file.find_first_of("./") == std::string::npos ? "./" + file : file);
        }
        if (s.fidelity)
            line(0, "fidelity", *s.fidelity == Fidelity::Values ? "values" : "shapes");
        if (s.jitter != 0)
            line(0, "jitter", fmt::format("{}", s.jitter));
        if (s.corrected)
            line(0, "corrected", "true");
    }

    void assumptions() {
        const Assumptions& assume = m_scenario.assume;
        if (assume == Assumptions())
            return;
        line(0, "assume");
        number(1, "batch_size", assume.batchSize);
        number(1, "length", assume.length);
        if (!assume.shapes.empty())
            line(1, "shapes", mapping(assume.shapes, numbers<std::int64_t>));
        if (!assume.conditions.empty())
            line(1, "conditions", mapping(assume.conditions, std::identity()));
        if (!assume.turns.empty())
            line(1, "turns", mapping(assume.turns, std::identity()));
        number(1, "ranks", assume.ranks);
        number(1, "rank", assume.rank);
    }

    void annotations() {
        const Annotations& all = m_scenario.annotations;
        if (!all.meshes.empty())
            line(0, "meshes");
        for (const NamedMesh& named : all.meshes)
            line(1, scalar(named.name),
                 fmt::format("{{ranks: {}, axes: {}}}", nested(named.mesh.ranks(), named.mesh.shape()),
                             names(named.mesh.axisNames())));
        if (!all.shards.empty())
            line(0, "shard");
        for (const ShardAnnotation& shard : all.shards) {
            const std::string partial = mapping(shard.partial, [](ReduceOp op) { return nameOf(op); });
            line(1, scalar(shard.variable),
                 fmt::format("{{mesh: {}, spec: {}{}}}", scalar(shard.mesh), spec(shard.spec),
                             shard.partial.empty() ? "" : ", partial: " + partial));
        }
        if (!all.places.empty())
            line(0, "place");
        for (const PlaceAnnotation& place : all.places)
            m_out +=
                fmt::format("  - {{block: {}, ops: {}, mesh: {}{}}}\n", place.block, numbers(place.ops),
                            scalar(place.mesh), place.specs.empty() ? "" : ", specs: " + mapping(place.specs, spec));
        if (!all.recompute.empty())
            line(0, "recompute");
        for (const RecomputeSegment& segment : all.recompute)
            m_out += fmt::format("  - {{block: {}, ops: {}}}\n", segment.block, numbers(segment.ops));
        if (!all.checkpoints.empty())
            line(0, "checkpoints", names(all.checkpoints));
    }

    void training() {
        const Scenario& s = m_scenario;
        if (s.pipeline)
            line(0, "pipeline",
                 fmt::format("{{schedule: {}, micro_batches: {}{}}}",
                             s.pipeline->schedule == Schedule::FThenB ? "FThenB" : "1F1B", s.pipeline->microBatches,
                             s.pipeline->virtualStages > 1
                                 ? fmt::format(", virtual_stages: {}", s.pipeline->virtualStages)
                                 : ""));
        if (s.train) {
            line(0, "train");
            text(1, "loss", s.train->loss);
            text(1, "optimizer", s.train->optimizer);
            line(1, "learning_rate", fmt::format("{}", s.train->learningRate));
            if (s.train->clipNorm)
                line(1, "clip_norm", fmt::format("{}", *s.train->clipNorm));
        }
        number(0, "data_parallel", s.dataParallel);
        if (s.accumulate != 1)
            line(0, "accumulate", fmt::to_string(s.accumulate));
        if (s.zero != 0)
            line(0, "zero", fmt::to_string(s.zero));
        text(0, "planner", s.planner);
    }

    /// A line for each entry or item of a section.
    void section(const std::string& key, YamlField field) {
        if (key == "supply" || key == "dumps")
            for (YamlField& file : field.children.empty() ? std::span(&field, 1) : std::span(field.children))
                file.scalar = relative(file.scalar);
        line(0, key, field.children.empty() ? flow(field) : "");
        for (const YamlField& child : field.children) {
            if (field.kind == YamlField::Kind::List)
                m_out += fmt::format("  - {}\n", flow(child));
            else
                line(1, scalar(child.key), flow(child));
        }
    }

    const Scenario& m_scenario;
    const fs::path& m_folder;
    std::string m_out;
};

} // namespace

std::string writeScenario(const Scenario& scenario, const fs::path& folder) {
    return ScenarioWriter(scenario, folder).write();
}

} // namespace shardscope
