// Tables of all-reduce times and of step times. Columns go by name, in any order.

#include "base/text.h"
#include "io/timing/timings.h"

#include <algorithm>
#include <cmath>

namespace shardscope {
namespace {

using ColumnNames = std::initializer_list<std::string_view>;
constexpr int kMostTimedRanks = 1 << 20;

/// "Iteration time (ms)" is "iterationtime" in "ms", and so is "iteration_time_ms".
struct TimingColumn {
    std::string name;
    std::string unit;
};

std::vector<std::string> timingCells(std::string_view line, char separator) {
    std::vector<std::string> cells(1);
    bool inQuotes = false;
    for (const char c : line) {
        if (c == '"')
            inQuotes = !inQuotes;
        else if (c == separator && !inQuotes)
            cells.emplace_back();
        else
            cells.back() += c;
    }
    for (std::string& cell : cells)
        cell = std::string(trimmed(cell));
    return cells;
}

TimingColumn timingColumnOf(const std::string& heading) {
    std::string text = lowerCase(heading);
    TimingColumn column;
    if (const std::size_t open = text.find_first_of("(["); open != std::string::npos) {
        column.unit = trimmed(std::string_view(text).substr(open + 1, text.find_first_of(")]", open) - open - 1));
        text.resize(open);
    }
    for (const std::string_view unit : {"_ns", "_us", "_ms", "_s"}) {
        if (column.unit.empty() && text.ends_with(unit)) {
            column.unit = unit.substr(1);
            text.resize(text.size() - unit.size());
        }
    }
    std::ranges::copy_if(text, std::back_inserter(column.name), [](char c) { return c >= 'a' && c <= 'z'; });
    return column;
}

class TimingTable {
public:
    TimingTable(std::string_view text, const std::string& name) : m_lines(split(text, '\n')), m_where{name} {
        // Titles and comments may come first, and the line of names may itself start with "# GPUs".
        constexpr int kMostLinesBefore = 30;
        for (; m_where.line < std::min<std::int64_t>(std::ssize(m_lines), kMostLinesBefore) && m_columns.empty();
             ++m_where.line) {
            const std::string_view line = m_lines[m_where.line];
            constexpr std::string_view kSeparators = ",;\t";
            m_separator =
                *std::ranges::max_element(kSeparators, {}, [&](char c) { return std::ranges::count(line, c); });
            for (const std::string& heading : timingCells(line, m_separator))
                m_columns.push_back(timingColumnOf(heading));
            if (m_columns.size() < 2 || timeColumn() < 0 || line.find(": ") != std::string_view::npos)
                m_columns.clear();
        }
    }

    int find(ColumnNames names) const {
        const auto found = std::ranges::find_if(m_columns, [&](const TimingColumn& column) {
            return std::ranges::find(names, column.name) != names.end();
        });
        return found == m_columns.end() ? -1 : static_cast<int>(found - m_columns.begin());
    }
    int timeColumn() const { return find({"iterationtime", "steptime", "time", "latency"}); }
    const std::string& unitOf(int column) const { return m_columns[column].unit; }
    const Location& where() const { return m_where; }

    bool nextRow() {
        while (m_where.line < std::ssize(m_lines)) {
            const std::string_view line = m_lines[m_where.line++];
            m_cells = timingCells(line, m_separator);
            if (!line.starts_with('#') && !std::ranges::all_of(m_cells, &std::string::empty))
                return true;
        }
        return false;
    }

    std::string text(int column) const { return column >= 0 && column < std::ssize(m_cells) ? m_cells[column] : ""; }

    Result<double> positive(int column, std::string_view what) const {
        std::string cell = text(column);
        if (m_separator == ';')
            std::ranges::replace(cell, ',', '.');
        else if (std::ranges::count(cell, ',') > 1)
            std::erase(cell, ',');
        const std::optional<double> value = parseReal(cell);
        if (!value || !(*value > 0 && *value < 1e15))
            return fail(m_where, "{} must be a number above 0, but is '{}'", what, text(column));
        return *value;
    }

    /// `otherwise` is for a column that is absent; 0 if it must be there.
    Result<int> count(ColumnNames names, std::string_view what, int otherwise = 0) const {
        const int column = find(names);
        if (column < 0)
            return otherwise > 0 ? Result<int>(otherwise) : missing(what);
        const double value = SS_TRY(positive(column, what));
        if (value != std::floor(value) || value > 1 << 30)
            return fail(m_where, "{} must be a whole number, but is '{}'", what, text(column));
        return static_cast<int>(value);
    }

    Result<bool> flag(ColumnNames names, bool otherwise) const {
        const std::string cell = lowerCase(text(find(names)));
        if (cell == "1" || cell == "true" || cell == "yes")
            return true;
        if (cell == "0" || cell == "false" || cell == "no")
            return false;
        return cell.empty() ? Result<bool>(otherwise)
                            : fail(m_where, "{} must be true or false, but is '{}'", *names.begin(), cell);
    }

    Result<double> nanos() const {
        constexpr std::pair<std::string_view, double> kUnits[] = {{"ns", 1},   {"us", 1e3}, {"µs", 1e3},
                                                                  {"μs", 1e3}, {"ms", 1e6}, {"s", 1e9}};
        for (const auto& [unit, factor] : kUnits)
            if (unitOf(timeColumn()) == unit)
                return SS_TRY(positive(timeColumn(), "the time")) * factor;
        return missing("the time with its unit, such as 'time (ms)'");
    }

    /// The fault of the whole table, and not of one row.
    Failure missing(std::string_view what) const {
        return Failure(Error{fmt::format("the table has no column for {}", what), {m_where.file}, "missing_column"});
    }

private:
    std::vector<std::string_view> m_lines;
    Location m_where;
    char m_separator = ',';
    std::vector<TimingColumn> m_columns;
    std::vector<std::string> m_cells;
};

Result<StepTiming> readStepRow(const TimingTable& table) {
    StepTiming step{.nanos = SS_TRY(table.nanos()), .where = table.where()};
    ModelSpec& model = step.model;
    const std::string type = lowerCase(table.text(table.find({"model", "type"})));
    model.type = type.starts_with("llama") ? ModelType::Llama : ModelType::Gpt;
    model.layers = SS_TRY(table.count({"layers", "numlayers"}, "the layers"));
    model.hidden = SS_TRY(table.count({"hiddensize", "hidden"}, "the hidden size"));
    model.heads = SS_TRY(table.count({"attentionheads", "heads"}, "the attention heads"));
    model.kvHeads = SS_TRY(table.count({"kvheads"}, "kv_heads", static_cast<int>(model.heads)));
    if (table.find({"feedforward"}) >= 0)
        model.feedForward = SS_TRY(table.count({"feedforward"}, "feed_forward"));
    model.sequence = SS_TRY(table.count({"sequencelength", "sequence"}, "the sequence length"));
    model.vocabulary = SS_TRY(table.count({"vocabulary", "vocabsize"}, "the vocabulary", 51200));
    model.globalBatch = SS_TRY(table.count({"globalbatch", "globalbatchsize"}, "the global batch"));
    model.microBatch = SS_TRY(table.count({"microbatch", "microbatchsize"}, "the micro batch"));
    model.recompute = SS_TRY(table.flag({"recompute"}, true));
    model.flashAttention = SS_TRY(table.flag({"flashattention"}, false));
    model.dropout = model.type == ModelType::Gpt ? 0.1 : 0;
    const std::string dtype = table.text(table.find({"dtype"}));
    model.dtype = dtype.empty() ? DType::Float16 : parseDType(dtype).value_or(DType::Unknown);
    if (!isFloating(model.dtype))
        return fail(table.where(), "dtype must be float16, bfloat16 or float32, but is '{}'", dtype);

    ParallelLayout& layout = step.layout;
    layout.mp = SS_TRY(table.count({"tensorparallelism", "mp", "tp"}, "the tensor parallelism", 1));
    layout.dp = SS_TRY(table.count({"dataparallelism", "dp"}, "the data parallelism", 1));
    layout.pp = SS_TRY(table.count({"pipelineparallelism", "pp"}, "the pipeline parallelism", 1));
    layout.virtualStages = SS_TRY(table.count({"virtualstages"}, "virtual_stages", 1));
    layout.sequenceParallel = SS_TRY(table.flag({"sequenceparallel"}, false));
    layout.overlap = SS_TRY(table.flag({"overlap"}, false));
    if (const std::string zero = table.text(table.find({"zero"})); !zero.empty() && zero != "0")
        layout.zero = SS_TRY(table.count({"zero"}, "the ZeRO stage"));
    if (static_cast<double>(layout.dp) * layout.mp * layout.pp > kMostTimedRanks)
        return fail(table.where(), "{} is more than a million ranks", describe(layout));
    if (const int devices = SS_TRY(table.count({"gpus", "ranks", "devices"}, "the GPUs", layout.ranks()));
        devices != layout.ranks())
        return fail(table.where(), "{} does not make {} GPUs", describe(layout), devices);
    return step;
}

/// The bus bandwidth of an all-reduce on n ranks is its size over its time, times 2(n - 1) / n.
std::optional<int> ranksByBusBandwidth(TimingTable table, int sizeColumn) {
    std::vector<double> estimates;
    while (table.nextRow()) {
        const Result<double> bus = table.positive(table.find({"busbw"}), ""), size = table.positive(sizeColumn, "");
        if (const Result<double> nanos = table.nanos(); bus && size && nanos)
            estimates.push_back(*bus * *nanos / *size / 2);
    }
    std::ranges::sort(estimates);
    const double ranks = estimates.empty() ? 0 : 1 / (1 - estimates[estimates.size() / 2]);
    const bool certain = ranks > 1.5 && ranks < 100 && std::abs(ranks - std::round(ranks)) < 0.25;
    return certain ? std::optional(static_cast<int>(std::lround(ranks))) : std::nullopt;
}

Result<CallTiming> readAllReduceRow(const TimingTable& table, int sizeColumn, std::optional<int> ranks) {
    const int count = SS_TRY(table.count({"gpus", "ranks", "devices"}, "the number of ranks", ranks.value_or(0)));
    if (count < 2 || count > kMostTimedRanks)
        return fail(table.where(), "an all-reduce needs from two to a million ranks, but has {}", count);
    if (const std::string& unit = table.unitOf(sizeColumn); !unit.empty() && unit != "b" && unit != "bytes")
        return table.missing("the size in bytes");
    const double size = SS_TRY(table.positive(sizeColumn, "the size"));
    return CallTiming{
        .ranks = count, .bytes = std::llround(size), .nanos = SS_TRY(table.nanos()), .where = table.where()};
}

} // namespace

bool isTimingTable(std::string_view text) {
    const TimingTable table(text.substr(0, 1 << 14), "");
    return table.timeColumn() >= 0 && table.find({"size", "bytes", "layers", "numlayers", "hidden", "hiddensize"}) >= 0;
}

Result<Timings> parseTimingTable(std::string_view text, const std::string& name) {
    TimingTable table(text, name);
    const int sizeColumn = table.find({"size", "bytes"});
    const bool ofSteps = table.find({"layers", "numlayers", "hidden", "hiddensize"}) >= 0;
    const std::optional<int> ranks = ofSteps ? std::nullopt : ranksByBusBandwidth(table, sizeColumn);
    Timings timings{.format = ofSteps ? "step times" : "all-reduce table"};
    const auto keep = [&](auto row, auto& rows) -> Result<void> {
        if (row)
            rows.push_back(std::move(*row));
        else if (row.error().code == "missing_column")
            return fail(row.error().where, "{}", row.error().message);
        else
            timings.skipped.push_back(row.error());
        return {};
    };
    while (table.nextRow())
        SS_TRY(ofSteps ? keep(readStepRow(table), timings.steps)
                       : keep(readAllReduceRow(table, sizeColumn, ranks), timings.calls));
    if (ofSteps)
        timings.assumed.emplace_back("Where a table of steps has no column for it, a row is a GPT in float16 with "
                                     "51,200 tokens, dropout, recomputation and 1F1B, and no overlap of gradients.");
    return timings;
}

} // namespace shardscope
