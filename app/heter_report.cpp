#include "app/heter_report.h"

#include "base/text.h"
#include "base/units.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace shardscope {
namespace {

using Texts = std::vector<std::string>;

std::array<std::pair<const char*, const heter::Reasons*>, 4> setsOf(const heter::Half& half) {
    return {{{"entrance", &half.entrance},
             {"exit", &half.exit},
             {"private", &half.privates},
             {"persistables", &half.persistables}}};
}

Json halfJson(const heter::Half& half) {
    Json json = {{"ops", half.ops}}, reasons = Json::object();
    for (const auto& [key, set] : setsOf(half)) {
        json[key] = Json::array();
        reasons[key] = Json::object();
        for (const auto& [name, reason] : *set) {
            json[key].push_back(name);
            reasons[key][name] = reason;
        }
    }
    json["reasons"] = std::move(reasons);
    return json;
}

Json stageJson(const heter::Stage& stage) {
    Json blocks = Json::array();
    for (const Block& block : stage.program->blocks) {
        Texts types;
        for (const Op& op : block.ops)
            types.push_back(op.type);
        blocks.push_back(Json(types));
    }
    return {{"workers", stage.workers}, {"program", blocks}, {"sends", stage.sends}, {"tables", stage.tables}};
}

Json boundaryJson(const heter::Boundary& boundary) {
    Json variables = Json::array();
    for (const auto& [variable, reason, relayed, unused, paddleOmits] : boundary.variables)
        variables.push_back({{"name", variable.name},
                             {"shape", variable.shape ? Json(*variable.shape) : Json()},
                             {"dtype", nameOf(variable.dtype)},
                             {"reason", reason},
                             {"relayed", relayed},
                             {"unused", unused},
                             {"paddle_omits", paddleOmits}});
    return {{"from", boundary.from}, {"to", boundary.to}, {"message", boundary.message}, {"variables", variables}};
}

/// "0-3, 7".
std::string formatRuns(const std::vector<int>& numbers) {
    Texts runs;
    for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
        while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1)
            ++last;
        runs.push_back(first == last ? std::to_string(numbers[first])
                                     : fmt::format("{}-{}", numbers[first], numbers[last]));
    }
    return runs.empty() ? "none" : join(runs, ", ");
}

std::string section(std::string_view title, const TextTable& table) {
    return fmt::format("\n{}\n{}", title, table.rows.empty() ? "  nothing\n" : formatTable(table, "  "));
}

std::string splitText(const heter::Split& split, const ps::Config& config) {
    TextTable steps, stages{{"", "workers", "forward ops", "backward ops", "tables", "sends"}};
    for (const heter::Step& step : split.steps)
        steps.rows.push_back({step.name, step.summary});
    for (int index = 0; index < std::ssize(split.stages); ++index) {
        const heter::Stage& stage = split.stages[index];
        stages.rows.push_back({split.nameOf(index), std::to_string(stage.workers), formatRuns(stage.forward.ops),
                               formatRuns(stage.backward.ops), formatRuns(stage.tables),
                               stage.sends.empty() ? "none" : listInWords(stage.sends, 3)});
    }
    std::string text =
        section("Split", steps) + section(fmt::format("{}, with {}", config.federated ? "Parties" : "Stages",
                                                      formatCount(config.microBatches, "micro-batch", "micro-batches")),
                                          stages);
    for (const heter::Boundary& boundary : split.boundaries) {
        TextTable tensors{{"tensor", "shape", "type", "why"}};
        for (const auto& [variable, reason, relayed, unused, paddleOmits] : boundary.variables)
            tensors.rows.push_back(
                {variable.name,
                 variable.shape ? fmt::format("[{}]", fmt::join(*variable.shape, ", ")) : std::string(kUnknownText),
                 std::string(nameOf(variable.dtype)), reason});
        text += section(
            fmt::format("From {} to {}: {}", split.nameOf(boundary.from), split.nameOf(boundary.to), boundary.message),
            tensors);
    }
    return text;
}

} // namespace

void addSplit(const heter::Split& split, const ps::Config& config, Report& report) {
    Json& json = report.json;
    json["micro_batches"] = config.microBatches;
    for (std::size_t index = 0; index < split.stages.size(); ++index) {
        const heter::Stage& stage = split.stages[index];
        json["stages"].push_back(stageJson(stage));
        if (config.federated) {
            std::vector<int> ops;
            std::ranges::merge(stage.forward.ops, stage.backward.ops, std::back_inserter(ops));
            json["parties"][index == 0 ? "a" : "b"]["ops"] = ops;
        } else {
            json["blocks"].push_back({{"device", stage.device},
                                      {"forward", halfJson(stage.forward)},
                                      {"backward", halfJson(stage.backward)}});
        }
    }
    for (const heter::Boundary& boundary : split.boundaries)
        json["boundaries"].push_back(boundaryJson(boundary));
    for (const heter::Step& step : split.steps) {
        Json decisions = Json::array();
        for (const heter::Decision& one : step.decisions)
            decisions.push_back(
                {{"where", one.where}, {"subject", one.subject}, {"verdict", one.verdict}, {"reason", one.reason}});
        json["split_steps"].push_back(
            {{"name", step.name}, {"summary", step.summary}, {"decisions", std::move(decisions)}});
    }
    report.text += splitText(split, config);
}

} // namespace shardscope
