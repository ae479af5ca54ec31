// Paddle's static_op_benchmark.json. An entry describes a call of the Python API in lines such as
// "x (Variable) - dtype: float32, shape: [16, 1000]" and "axis (int): -1". Each becomes a sketch, whose work is known.

#include "base/text.h"
#include "io/data_tree.h"
#include "io/json_syntax.h"
#include "io/program_reader.h"
#include "io/timing/timings.h"
#include "io/trace/json_cursor.h"
#include "ops/registry.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace shardscope {
namespace {

struct BenchedCall {
    /// The arguments of each one's `input`, and the other arguments' text.
    std::map<std::string, std::string> tensors;
    std::map<std::string, std::string> settings;
};

Result<BenchedCall> parseBenchedCall(std::string_view config) {
    BenchedCall call;
    for (const std::string_view line : split(config, '\n')) {
        const std::string name(line.substr(0, line.find(' ')));
        const std::size_t type = line.find("(Variable) - dtype: "), shape = line.find(", shape: ");
        if (line.find("<Variable>") != std::string_view::npos)
            return fail("lists of tensors are not read");
        if (type != std::string_view::npos && shape != std::string_view::npos && type < shape)
            call.tensors[name] =
                fmt::format("{}, dtype={}", line.substr(shape + 9), line.substr(type + 20, shape - type - 20));
        else if (const std::size_t value = line.find("): "); value != std::string_view::npos && !line.ends_with("None"))
            call.settings[name] = line.substr(value + 3);
    }
    return call;
}

/// A convolution's `stride: 2` is the op's `strides=[2, 2]`.
std::string benchedSettings(const BenchedCall& call, const OpSchema& schema) {
    const auto takes = [&](const std::string& name) {
        return schema.inputIndex(name) >= 0 || std::ranges::count(schema.attributes, name, &AttributeSchema::name) > 0;
    };
    std::string text;
    for (const auto& [name, value] : call.settings) {
        if (takes(name))
            text += fmt::format(", {}={}", name, value == "True" || value == "False" ? lowerCase(value) : value);
        else if (takes(name + "s"))
            text += fmt::format(", {}s={}", name, value.starts_with('[') ? value : fmt::format("[{0}, {0}]", value));
    }
    return text;
}

Result<std::string> benchedSketch(const std::string& op, const BenchedCall& call) {
    std::string sketch;
    for (const auto& [name, arguments] : call.tensors)
        sketch += fmt::format("in_{} = input({})\n", name, arguments);
    if (op == "linear")
        return sketch + "out = add(matmul(in_x, in_weight), in_bias)\n";
    const OpSchema* schema = schemaNamed(op);
    if (schema == nullptr)
        return fail("its work is not known");
    std::vector<std::string> operands;
    for (const Port& port : schema->inputs) {
        const std::string name = port.name == "filter" ? "weight" : port.name == "input" ? "x" : port.name;
        if (call.tensors.contains(port.name) || call.tensors.contains(name))
            operands.push_back("in_" + (call.tensors.contains(port.name) ? port.name : name));
        else if (!port.optional && !port.setting)
            return fail("it does not give the operand '{}'", port.name);
    }
    if (operands.empty())
        return fail("it gives no tensor");
    return sketch + fmt::format("out = {}({}{})\n", op, join(operands, ", "), benchedSettings(call, *schema));
}

Result<OpTiming> readBenchedOp(const Datum& entry) {
    const Datum& time = entry["paddle_gpu_time"];
    const double millis = time.kind == Datum::Kind::Real ? time.real : parseReal(time.asText()).value_or(0);
    if (!(millis > 0 && millis < 1e9))
        return fail("it has no forward time");
    const BenchedCall call = SS_TRY(parseBenchedCall(entry["config"].asText()));
    const Program program = SS_TRY(parseSketch(SS_TRY(benchedSketch(entry["op"].asText(), call))));
    const std::vector<std::optional<Work>> works = workOfEachOp(program, 0);
    OpTiming timing{.name = entry["name"].asText(), .nanos = millis * 1e6};
    for (const std::optional<Work>& work : works)
        if (work && work->bytes > 0)
            timing.works.push_back(*work);
    if (timing.works.empty() || !works.back())
        return fail("its work is not known");
    return timing;
}

} // namespace

bool isOpTable(std::string_view text) {
    const std::string_view head = trimmed(text.substr(0, 1 << 14));
    return head.starts_with('[') && head.find("\"paddle_gpu_time\"") != std::string_view::npos;
}

Result<Timings> parseOpTable(const std::string& text, const std::string& name) {
    JsonCursor cursor(text.data(), text.data() + text.size());
    const DataTree tree = readJsonData(cursor);
    if (!cursor.ok())
        return describeBadJson(text, name, "it is not a list of measured ops");
    Timings timings{.format = "Paddle op table",
                    .assumed = {"An op table's times are taken for milliseconds, and only forward times are used."}};
    for (const Datum* entry : tree.root().elements()) {
        if (Result<OpTiming> op = readBenchedOp(*entry)) {
            op->where = {name};
            timings.ops.push_back(std::move(*op));
        } else {
            timings.skipped.push_back({(*entry)["name"].asText() + ": " + op.error().message, {name}});
        }
    }
    return timings;
}

} // namespace shardscope
