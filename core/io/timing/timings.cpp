#include "io/timing/timings.h"

#include "io/file_content.h"

#include <algorithm>
#include <map>

namespace shardscope {

bool isTimingFile(const std::filesystem::path& file) {
    // With NCCL_DEBUG set, a log may have thousands of lines before its first table.
    constexpr std::size_t kBytesRead = 1 << 20;
    std::error_code ignored;
    if (!is_regular_file(file, ignored))
        return false;
    const std::string text = decodeText(readContent(file, kBytesRead).value_or(""));
    return isOpTable(text) || isTimingTable(text) || isNcclLog(text);
}

Result<Timings> readTimings(const std::filesystem::path& file) {
    const std::string text = decodeText(SS_TRY(readContent(file)));
    if (isOpTable(text))
        return parseOpTable(text, file.string());
    if (isTimingTable(text))
        return parseTimingTable(text, file.string());
    if (isNcclLog(text))
        return parseNcclLog(text, file.string());
    return fail(Location{file.string()}, "this is not an nccl-tests log, a table of all-reduce or step times, Paddle's "
                                         "op table or a trace");
}

std::vector<std::optional<Work>> workOfEachOp(const Program& program, std::int64_t batch) {
    std::map<VarId, Value> written;
    const auto current = [&](VarId id) -> Value {
        if (const auto found = written.find(id); found != written.end() || id == kNoVar)
            return id == kNoVar ? Value() : found->second;
        const Variable& variable = program.variable(id);
        if (!variable.shape)
            return {};
        Shape shape = *variable.shape;
        if (!shape.empty() && shape.front() < 0 && batch > 0)
            shape.front() = batch;
        return Tensor::shapeOnly(variable.dtype, std::move(shape));
    };
    std::vector<std::optional<Work>> works;
    for (const Op& op : program.blocks.front().ops) {
        std::optional<Work>& work = works.emplace_back();
        const std::string_view name = canonicalName(op);
        if (supportOf(op) == OpSupport::Unknown || name == "data" || name == "feed")
            continue;
        std::vector<Value> inputs;
        for (const VarId id : op.allInputs())
            inputs.push_back(current(id));
        const Result<Evaluation> done =
            evaluate(program, op, inputs, {.values = false, .batchSize = batch > 0 ? batch : -1});
        if (!done)
            continue;
        const std::vector<VarId> outputs = op.allOutputs();
        for (std::size_t i = 0; i < outputs.size(); ++i)
            if (!done->outputs[i].missing())
                written[outputs[i]] = done->outputs[i];
        const auto unsized = [](const Value& value) { return !value.missing() && !value.tensor().sized(); };
        if (std::ranges::none_of(inputs, unsized) && !outputs.empty() && !unsized(done->outputs.front()))
            work = done->work;
    }
    return works;
}

} // namespace shardscope
