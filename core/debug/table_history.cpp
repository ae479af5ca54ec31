#include "debug/table_history.h"

#include "base/units.h"
#include "debug/expression.h"
#include "ps/report.h"

#include <algorithm>

namespace shardscope {
namespace {

bool isServer(const PsReport& report, ProcessId process) {
    return process >= report.workers && process < report.workers + report.servers;
}

const ps::Table* tableWithId(const PsReport& report, int id) {
    const auto found = std::ranges::find(report.plan->tables, id, &ps::Table::id);
    return found == report.plan->tables.end() ? nullptr : &*found;
}

/// The offsets in a stored row of the floats that a lookup gives, in the lookup's order.
std::vector<std::size_t> lookedUpOffsets(const PsReport& report, int table) {
    std::vector<std::size_t> offsets;
    const std::vector<ps::RowField> stored = ps::storedFields(report, table);
    for (const ps::RowField& pulled : ps::pulledFields(report, table))
        if (const auto field = std::ranges::find(stored, pulled.name, &ps::RowField::name); field != stored.end())
            for (std::size_t i = 0; i < field->count; ++i)
                offsets.push_back(field->offset + i);
    return offsets;
}

/// The operand of slot `Ids` that goes with a variable of slot `Outputs`.
std::optional<Held> idsFor(const Recording& recording, const Span& span, std::size_t position) {
    const Making making = operandsOf(recording, span);
    const std::span<const VarId> ids = making.op->input("Ids");
    for (const Source& source : making.sources)
        if (position < ids.size() && source.held.variable == making.program->variable(ids[position]).name &&
            source.held.tensor.known() && source.held.tensor.count() > 0)
            return source.held;
    return std::nullopt;
}

/// A float of a row as it was at `moment`, with the event that last changed it. `fromEnd` counts back from the last
/// float of a lookup.
std::optional<HistoryNode> rowNode(const Workspace& workspace, int table, ps::Key key, std::int64_t fromEnd,
                                   Moment moment) {
    const PsReport& report = *workspace.ps;
    const std::vector<std::size_t> offsets = lookedUpOffsets(report, table);
    if (fromEnd >= std::ssize(offsets))
        return std::nullopt;
    const std::size_t offset = offsets.end()[-1 - fromEnd];
    std::optional<HistoryNode> node;
    for (const ps::KeyEvent& event : ps::lifeOf(report, table, key)) {
        const bool isNew = offset >= event.before.size();
        if (event.time > moment || offset >= event.after.size() ||
            (!isNew && event.before[offset] == event.after[offset]))
            continue;
        const bool isPush =
            !isNew && event.kind != ps::KeyEvent::Kind::Loaded && event.message < report.messages.size();
        const ProcessId worker = event.message < report.messages.size() ? report.messages[event.message].worker : -1;
        node =
            HistoryNode{.held = {.process = report.processOf(ps::serverOf(report, table, key)), .written = event.time},
                        .element = fromEnd,
                        .value = event.after[offset],
                        .kind = isPush ? Making::Kind::Compute : Making::Kind::Given,
                        .op = std::string(ps::nameOf(event.kind)),
                        .how = worker < 0 ? "by its server" : "for " + workspace.recording->processes[worker].name,
                        .note = event.why,
                        .table = table,
                        .key = key,
                        .folded = isPush};
        if (event.staleness > 0)
            node->how += fmt::format(", {} behind", formatCount(event.staleness, "update"));
    }
    for (const ps::RowField& field : node ? ps::storedFields(report, table) : std::vector<ps::RowField>())
        if (offset >= field.offset && offset < field.offset + field.count)
            node->name = fmt::format("key {}, {}{}", key, field.name,
                                     field.count > 1 ? fmt::format("[{}]", offset - field.offset) : "");
    return node;
}

/// The gradients of each occurrence of the key in the batches that a push sums.
std::vector<ElementSource> pushedGradients(const Workspace& workspace, const ps::Exchange& push,
                                           const HistoryNode& row) {
    const Recording& recording = *workspace.recording;
    std::vector<ElementSource> found;
    if (push.worker < 0)
        return found;
    const std::vector<Span> spans = opSpans(recording, push.worker, std::max<Moment>(push.basedOn, 0), push.served);
    int batches = std::max(push.batches, 1);
    for (auto span = spans.rbegin(); span != spans.rend() && batches > 0; ++span) {
        const Op& op = *opOf(recording, span->site);
        if (op.type.find("push_sparse") == std::string::npos || op.attributes.integer("table_id") != row.table ||
            span->start > push.sent)
            continue;
        --batches;
        const Program& program = *recording.programs[recording.sites[span->site].program];
        for (std::size_t i = 0; i < op.output("Outputs").size(); ++i) {
            const auto ids = idsFor(recording, *span, i);
            const auto gradient =
                heldAt(recording, push.worker, program.variable(op.output("Outputs")[i]).name, span->start + 1);
            const std::int64_t width = ids && gradient ? gradient->tensor.count() / ids->tensor.count() : 0;
            for (std::int64_t at = 0; width > row.element && at < ids->tensor.count(); ++at)
                if (static_cast<ps::Key>(ids->tensor.integerAt(at)) == row.key)
                    found.push_back({*gradient, (at + 1) * width - 1 - row.element});
        }
    }
    return found;
}

/// The latest reply to a dense pull that had this number.
const ps::Exchange* densePullOf(const PsReport& report, const HistoryNode& node) {
    const ps::Exchange* found = nullptr;
    for (const ps::Exchange& message : report.messages) {
        if (message.sent > node.held.written)
            break;
        if (message.command == ps::Command::PullDense && message.worker == node.held.process &&
            message.replied <= node.held.written + 1 &&
            (!message.rows || std::ranges::count(message.rows->values, static_cast<float>(*node.value)) > 0))
            found = &message;
    }
    return found;
}

/// Each worker's last gradient that the servers applied before the pull.
TableSources denseSources(const Workspace& workspace, const HistoryNode& node) {
    const PsReport& report = *workspace.ps;
    const ps::Exchange* pull = densePullOf(report, node);
    std::map<ProcessId, Moment> pushed;
    for (const ps::Exchange& message : report.messages)
        if (pull != nullptr && message.command == ps::Command::PushDense && message.table == pull->table &&
            message.server == pull->server && message.served <= pull->served)
            pushed[message.worker] = message.sent;
    TableSources found;
    for (const auto& [worker, sent] : pushed)
        if (const auto gradient = heldAt(*workspace.recording, worker, node.held.variable + "@GRAD", sent);
            gradient && gradient->tensor.count() == node.held.tensor.count())
            found.elements.push_back({*gradient, node.element});
    return found;
}

} // namespace

void noteTableSource(const Workspace& workspace, HistoryNode& node) {
    const Recording& recording = *workspace.recording;
    if (!workspace.ps || !workspace.ps->plan || !node.value)
        return;
    const PsReport& report = *workspace.ps;
    const Op* op = node.span ? opOf(recording, node.span->site) : nullptr;
    if (op != nullptr && !op->input("Ids").empty()) {
        const Program& program = *recording.programs[recording.sites[node.span->site].program];
        const std::span<const VarId> outputs = op->output("Outputs");
        const auto ids = idsFor(recording, *node.span,
                                std::ranges::find(outputs, program.find(node.held.variable)) - outputs.begin());
        const ps::Table* table = tableWithId(report, static_cast<int>(op->attributes.integer("table_id").value_or(-1)));
        if (!ids || table == nullptr || !hasKeys(*table) || node.held.tensor.count() < ids->tensor.count())
            return;
        node.table = table->id;
        node.key = static_cast<ps::Key>(
            ids->tensor.integerAt(node.element / (node.held.tensor.count() / ids->tensor.count())));
        node.how = fmt::format("key {} from {}", node.key,
                               recording.processes[report.processOf(ps::serverOf(report, table->id, node.key))].name);
        node.width = node.held.tensor.count() / ids->tensor.count();
    } else if (const ps::Exchange* pull = densePullOf(report, node);
               pull != nullptr && node.how.find("fed") == std::string::npos) {
        node.table = pull->table;
        node.op = "pull_dense";
        node.how = "after each worker's last gradient";
    } else {
        return;
    }
    node.kind = Making::Kind::Message;
    node.folded = node.width > 0 || !denseSources(workspace, node).elements.empty();
    if (!node.folded)
        node.how = "the servers' first value";
}

TableSources tableSourcesOf(const Workspace& workspace, const HistoryNode& node) {
    const PsReport& report = *workspace.ps;
    TableSources found;
    if (!isServer(report, node.held.process) && node.width == 0)
        return denseSources(workspace, node);
    const std::vector<ps::KeyEvent> life = ps::lifeOf(report, *node.table, node.key);
    if (!isServer(report, node.held.process)) {
        Moment served = node.held.written;
        for (const ps::KeyEvent& event : life)
            if (event.kind == ps::KeyEvent::Kind::Pulled && event.time <= node.held.written &&
                report.messages[event.message].worker == node.held.process &&
                report.messages[event.message].replied <= node.held.written)
                served = event.time;
        if (auto row = rowNode(workspace, *node.table, node.key, node.width - 1 - node.element % node.width, served))
            found.rows.push_back(std::move(*row));
        return found;
    }
    if (auto before = rowNode(workspace, *node.table, node.key, node.element, node.held.written - 1))
        found.rows.push_back(std::move(*before));
    for (const ps::KeyEvent& event : life)
        if (event.time == node.held.written && event.kind != ps::KeyEvent::Kind::Pulled && found.elements.empty())
            found.elements = pushedGradients(workspace, report.messages[event.message], node);
    return found;
}

} // namespace shardscope
