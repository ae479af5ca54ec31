#include "debug/expression.h"

#include "analysis/divergence.h"
#include "base/text.h"
#include "base/units.h"
#include "io/faults.h"
#include "ps/report.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

namespace shardscope {
namespace {

using Aggregate = Expression::Kind;

constexpr std::pair<std::string_view, Aggregate> kAggregates[] = {
    {"min", Aggregate::Min}, {"max", Aggregate::Max},   {"absmax", Aggregate::AbsMax},      {"mean", Aggregate::Mean},
    {"sum", Aggregate::Sum}, {"norm", Aggregate::Norm}, {"nonfinite", Aggregate::NotFinite}};

Result<void> checkVariableName(const std::string& name, const Recording& recording) {
    if (!recording.values)
        return fail("a recorded trace has no values, so '{}' cannot be read", name);
    std::vector<std::string> names;
    for (const ProgramPtr& program : recording.programs)
        if (program->find(name) != kNoVar)
            return {};
    for (const ProgramPtr& program : recording.programs)
        for (const Variable& variable : program->variables())
            names.push_back(variable.name);
    return fail("no program has a variable called '{}'{}", name, suggestion(name, names));
}

Result<Expression> parseRow(std::string_view text, const Workspace& workspace) {
    if (!workspace.ps || !workspace.ps->plan)
        return fail("only a parameter-server job has tables with keys");
    std::optional<std::string_view> named = takeClause(text, "of");
    if (named && named->starts_with("table "))
        named = trimmed(named->substr(6));
    Expression row{.kind = Aggregate::Row, .table = -1};
    const std::string_view digits = trimmed(text);
    if (const auto [stop, error] = std::from_chars(digits.data(), digits.data() + digits.size(), row.key);
        error != std::errc() || stop != digits.data() + digits.size())
        return fail("a key is a whole number from 0, but this is '{}'", digits);
    for (const ps::Table& table : workspace.ps->plan->tables)
        if (hasKeys(table) && row.table < 0 && (!named || parseInteger(*named) == table.id || *named == table.name))
            row.table = table.id;
    if (row.table < 0)
        return named ? fail("there is no sparse table '{}'", *named) : fail("the job has no sparse table");
    return row;
}

double aggregate(Aggregate kind, const std::vector<double>& elements) {
    double result = kind == Aggregate::Min || kind == Aggregate::Max ? elements.front() : 0;
    for (const double element : elements) {
        if (kind == Aggregate::NotFinite)
            result += std::isfinite(element) ? 0 : 1;
        else if (std::isnan(element))
            return element;
        else if (kind == Aggregate::Min)
            result = std::min(result, element);
        else if (kind == Aggregate::Max || kind == Aggregate::AbsMax)
            result = std::max(result, kind == Aggregate::Max ? element : std::abs(element));
        else
            result += kind == Aggregate::Norm ? element * element : element;
    }
    return kind == Aggregate::Norm   ? std::sqrt(result)
           : kind == Aggregate::Mean ? result / static_cast<double>(elements.size())
                                     : result;
}

std::string listNumbers(const auto& numbers) {
    constexpr std::size_t kMostListed = 6;
    std::vector<std::string> texts;
    for (std::size_t i = 0; i < std::min(numbers.size(), kMostListed); ++i)
        texts.push_back(formatReal(numbers[i]));
    return join(texts, ", ") + (numbers.size() > kMostListed ? ", …" : "");
}

Reading readRow(const PsReport& report, const Expression& row, Moment moment) {
    Reading reading{.text = "no such row", .process = report.processOf(ps::serverOf(report, row.table, row.key))};
    if (moment > report.detailUntil) {
        reading.text = "not kept this late in the run";
        return reading;
    }
    for (const ps::KeyEvent& event : ps::lifeOf(report, row.table, row.key))
        reading.written = event.time <= moment && event.before != event.after ? event.time : reading.written;
    const ps::Floats values = ps::rowsAt(report, row.table, {&row.key, 1}, moment).front().values;
    std::vector<std::string> parts;
    for (const ps::RowField& field : ps::storedFields(report, row.table))
        if (field.offset + field.count <= values.size() &&
            (field.name.ends_with("_w") || field.name == "show" || field.name == "value"))
            parts.push_back(field.name + " " + listNumbers(std::span(values).subspan(field.offset, field.count)));
    if (!values.empty())
        reading.text = parts.empty() ? listNumbers(values) : join(parts, "; ");
    return reading;
}

} // namespace

std::optional<std::string_view> takeClause(std::string_view& text, std::string_view word) {
    const std::size_t at = text.rfind(fmt::format(" {} ", word));
    if (at == std::string_view::npos)
        return std::nullopt;
    const std::string_view rest = trimmed(text.substr(at + word.size() + 2));
    text = trimmed(text.substr(0, at));
    return rest;
}

std::optional<std::int64_t> indexIn(const Shape& shape, const Shape& position) {
    if (position.size() == 1 && shape.size() != 1)
        return position[0] < elementCount(shape) ? std::optional(position[0]) : std::nullopt;
    std::int64_t index = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (position.size() != shape.size() || position[axis] >= shape[axis])
            return std::nullopt;
        index = index * shape[axis] + position[axis];
    }
    return position.size() == shape.size() ? std::optional(index) : std::nullopt;
}

Result<Expression> parseExpression(std::string_view text, const Workspace& workspace) {
    text = trimmed(text);
    if (!workspace.recording)
        return fail("nothing ran, so there are no values");
    if (text.empty())
        return fail("a variable is needed, as in 'loss', 'h[1,2]' or 'max(h)'");
    if (text == "memory")
        return Expression{.kind = Aggregate::Memory};
    if (text.starts_with("key "))
        return parseRow(text.substr(4), workspace);
    Expression expression;
    if (const std::size_t open = text.find('('); open != std::string_view::npos && text.ends_with(')')) {
        const std::string name = lowerCase(trimmed(text.substr(0, open)));
        const auto* found = std::ranges::find(kAggregates, name, &std::pair<std::string_view, Aggregate>::first);
        if (found == std::end(kAggregates))
            return fail("'{}' is not one of min, max, absmax, mean, sum, norm and nonfinite", name);
        expression.kind = found->second;
        text = text.substr(open + 1, text.size() - open - 2);
    } else if (const std::size_t bracket = text.rfind('['); bracket != std::string_view::npos && text.ends_with(']')) {
        expression.kind = Aggregate::Element;
        for (const std::string_view part : split(text.substr(bracket + 1, text.size() - bracket - 2), ',')) {
            const auto number = parseInteger(part);
            if (!number || *number < 0)
                return fail("a position is whole numbers from 0, as in 'h[1,2]', but this has '{}'", trimmed(part));
            expression.position.push_back(*number);
        }
        text = text.substr(0, bracket);
    }
    expression.variable = trimmed(text);
    SS_TRY(checkVariableName(expression.variable, *workspace.recording));
    return expression;
}

Result<Watch> parseWatch(std::string_view text, const Workspace& workspace) {
    const auto where = takeClause(text, "on");
    Watch watch{SS_TRY(parseExpression(text, workspace))};
    if (where)
        watch.processes = SS_TRY(parseProcesses(*where, *workspace.recording));
    return watch;
}

Reading readAt(const Workspace& workspace, const Expression& expression, ProcessId process, Moment moment) {
    const Recording& recording = *workspace.recording;
    if (expression.kind == Aggregate::Row)
        return readRow(*workspace.ps, expression, moment);
    Reading reading{.text = std::string(kUnknownText), .process = process};
    if (expression.kind == Aggregate::Memory) {
        const std::vector<Counter>& counters = recording.processes[process].counters;
        if (const auto counter = std::ranges::find(counters, true, &Counter::isBytes); counter != counters.end())
            reading.number = counterAt(*counter, moment);
        reading.text = formatBytes(reading.number ? static_cast<Bytes>(*reading.number) : kUnknownBytes);
        return reading;
    }
    const std::optional<Held> held = heldAt(recording, process, expression.variable, moment);
    if (!held) {
        reading.text = "not written yet";
        return reading;
    }
    const Tensor& tensor = held->tensor;
    reading.written = held->written;
    if (!tensor.known() || tensor.count() == 0) {
        reading.text = describe(tensor) + (tensor.count() == 0 ? "" : ", shape only");
        return reading;
    }
    if (expression.kind == Aggregate::Whole && tensor.count() > 1) {
        const std::vector<double> elements = tensor.toDoubles();
        reading.text = tensor.count() <= 4 ? listNumbers(elements)
                                           : fmt::format("{} from {} to {}", formatShape(tensor.shape()),
                                                         formatReal(aggregate(Aggregate::Min, elements)),
                                                         formatReal(aggregate(Aggregate::Max, elements)));
        return reading;
    }
    if (expression.kind == Aggregate::Whole || expression.kind == Aggregate::Element) {
        reading.element = expression.kind == Aggregate::Whole ? 0 : indexIn(tensor.shape(), expression.position);
        if (!reading.element) {
            reading.text = "outside " + formatShape(tensor.shape());
            return reading;
        }
    }
    reading.number = reading.element ? tensor.at(*reading.element) : aggregate(expression.kind, tensor.toDoubles());
    reading.text = reading.element && isInteger(tensor.dtype()) ? std::to_string(tensor.integerAt(*reading.element))
                                                                : formatReal(*reading.number);
    return reading;
}

Reading readWatch(const Workspace& workspace, const Watch& watch, ProcessId focus, Moment moment) {
    constexpr std::size_t kMostShown = 8;
    const Recording& recording = *workspace.recording;
    const std::string& name = watch.expression.variable;
    if (watch.processes.empty()) {
        const auto has = [&](ProcessId process) { return name.empty() || heldAt(recording, process, name, kNever); };
        for (ProcessId process = 0; !has(focus) && process < std::ssize(recording.processes); ++process)
            focus = has(process) ? process : focus;
        return readAt(workspace, watch.expression, focus, moment);
    }
    Reading all = readAt(workspace, watch.expression, watch.processes.front(), moment);
    for (std::size_t i = 1; i < std::min(watch.processes.size(), kMostShown); ++i) {
        const Reading more = readAt(workspace, watch.expression, watch.processes[i], moment);
        all.text += " | " + more.text;
        all.written = std::max(all.written, more.written);
        all.number.reset();
    }
    all.text += watch.processes.size() > kMostShown ? " | …" : "";
    return all;
}

Result<Selection> selectElement(const Workspace& workspace, std::string_view text, ProcessId focus, Moment moment) {
    const Watch watch = SS_TRY(parseWatch(text, workspace));
    const Expression& named = watch.expression;
    if (named.kind != Aggregate::Whole && named.kind != Aggregate::Element)
        return fail("a variable or one of its elements is needed, as in 'h[1,2] on rank 1'");
    const Reading reading = readWatch(workspace, watch, focus, moment);
    Selection selection{.process = reading.process, .variable = named.variable};
    const auto held = heldAt(*workspace.recording, reading.process, named.variable, moment);
    if (held && named.kind == Aggregate::Element &&
        !(selection.element = indexIn(held->tensor.shape(), named.position)))
        return fail("'{}' is {} on {}, and has no element {}", named.variable, describe(held->tensor),
                    workspace.recording->processes[reading.process].name, formatShape(named.position));
    return selection;
}

bool hasKeys(const ps::Table& table) {
    return table.kind == ps::TableKind::Sparse || table.kind == ps::TableKind::Geo;
}

Result<Moment> parseTime(std::string_view text, const Recording& recording) {
    const std::string word = lowerCase(trimmed(text));
    if (word == "start" || word == "end")
        return word == "end" ? recording.end : 0;
    if (const auto step = word.starts_with("step") ? parseInteger(word.substr(4)) : std::nullopt) {
        Moment end = -1;
        for (const Process& process : recording.processes)
            for (const Phase& phase : process.steps)
                end = phase.step >= 0 && phase.step + 1 == *step ? std::max(end, phase.end) : end;
        if (end < 0)
            return fail("the run has no step {}; steps count from 1", *step);
        return std::min(end, recording.end);
    }
    const std::optional<Nanos> time = parseDuration(word);
    if (!time)
        return fail("'{}' is not a time such as 1.84ms, nor 'start', 'end' or 'step 2'", trimmed(text));
    if (*time > recording.end)
        return fail("{} is past the end of the run, at {}", trimmed(text), formatTime(recording.end));
    return *time;
}

} // namespace shardscope
