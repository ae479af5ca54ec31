#include "ui/inspector/description.h"

#include "base/text.h"
#include "base/units.h"
#include "sharding/mesh_algebra.h"
#include "ui/document/cursor.h"
#include "ui/inspector/heter_description.h"
#include "ui/scene/rank_values.h"

#include <algorithm>
#include <set>

namespace shardscope {
namespace {

constexpr std::size_t kMostListed = 16;
constexpr std::size_t kLongestAttribute = 400;

Fact timeFact(std::string label, Nanos time) {
    return {std::move(label), formatTime(time), time >= 1000 && time != kNever ? formatCount(time) + " ns" : ""};
}

Fact bytesFact(std::string label, Bytes bytes) {
    return {std::move(label), formatBytes(bytes), bytes >= 1024 ? formatCount(bytes, "byte") : ""};
}

void shorten(std::vector<Fact>& facts) {
    if (const std::size_t count = facts.size(); count > kMostListed + 1) {
        facts.resize(kMostListed);
        facts.push_back({"", "", "and " + formatCount(static_cast<std::int64_t>(count - kMostListed)) + " more"});
    }
}

class Describer {
public:
    explicit Describer(const ViewState& state)
        : m_state(state), m_workspace(*state.workspace), m_recording(m_workspace.recording.get()) {}

    Description describe(bool anyRank) && {
        const Selection& selection = m_state.selection;
        m_out.process = processAtCursor(m_state, anyRank);
        if (!selection.variable.empty()) {
            describeTensor(selection.variable);
        } else if (selection.span) {
            describeSpan(*selection.span);
        } else if (selection.op) {
            describeSelectedOp(*selection.op);
        } else if (selection.call) {
            m_out.title = nameOf(m_recording->calls[*selection.call].kind);
            m_out.subtitle = "Communication";
            addCall(*selection.call);
        } else if (m_out.process >= 0) {
            describeCursor();
        }
        std::erase_if(m_out.groups, [](const FactGroup& group) { return group.facts.empty(); });
        return std::move(m_out);
    }

private:
    std::vector<Fact>& group(std::string title) { return m_out.groups.emplace_back(FactGroup{std::move(title)}).facts; }
    const std::string& processName(ProcessId process) const { return m_recording->processes[process].name; }
    std::string_view clock() const { return m_recording->measured ? "measured" : "simulated"; }
    std::optional<ProcessId> focus() const { return m_out.process < 0 ? std::nullopt : std::optional(m_out.process); }
    Located toVariable(const std::string& name) const { return {{.process = focus(), .variable = name}}; }
    Located toSpan(const Span& span) const { return {selectionOf(*m_recording, span), span.end}; }

    std::optional<ValueVersion> peek(const std::string& name, Moment moment) const {
        return m_out.process >= 0 && m_recording->values ? m_recording->values->peek(m_out.process, name, moment)
                                                         : std::nullopt;
    }

    void describeCursor() {
        m_out.followsCursor = true;
        if (const auto span = spanAtCursor(*m_recording, m_out.process, m_state.cursor)) {
            describeSpan(*span);
        } else {
            m_out.title = processName(m_out.process);
            m_out.subtitle = describePosition(*m_recording, m_out.process, m_state.cursor);
            m_out.sentence = describeActivity(*m_recording, m_out.process, m_state.cursor);
        }
        if (m_state.selection.process || m_out.groups.empty())
            addProcess();
    }

    void describeSelectedOp(const SelectedOp& selected) {
        if (m_out.process >= 0) {
            const auto index =
                std::ranges::find(m_recording->programs, selected.program) - m_recording->programs.begin();
            if (index < std::ssize(m_recording->programs)) {
                m_out.process = m_state.selection.process.value_or(0);
                if (const auto span = findOpSpan(*m_recording, m_out.process, static_cast<std::int32_t>(index),
                                                 selected.ref, m_state.cursor))
                    return describeSpan(*span);
            }
        }
        m_out.title = selected.op().shortType();
        m_out.subtitle =
            fmt::format("Op {} of block {} · {}", selected.ref.index, selected.ref.block, nameOf(selected.op().role));
        addOperands(selected, std::nullopt);
        addDefinition(selected);
    }

    void describeSpan(const Span& span) {
        const Site& site = m_recording->sites[span.site];
        const Lane& lane = m_recording->lanes[span.lane];
        m_out.process = lane.process;
        std::optional<SelectedOp> op;
        if (site.program >= 0 && m_recording->programs[site.program]->has(site.op))
            op = SelectedOp{m_recording->programs[site.program], site.op};
        m_out.title = op ? op->op().shortType() : site.name;
        const Phase* step = phaseAt(m_recording->processes[lane.process].steps, span.end);
        const bool inStartup = step != nullptr && step->kind == Phase::Kind::Startup;
        const std::string role = !op ? lane.name : inStartup ? "startup" : std::string(nameOf(op->op().role));
        m_out.subtitle = processName(lane.process) + " · " + role + " · " +
                         (span.open ? "never ends" : fmt::format("{}, {}", formatTime(span.end - span.start), clock()));
        if (op)
            addOperands(*op, span);
        else if (!site.label.empty())
            group("Event").push_back({"Label", site.label});
        if (span.call)
            addCall(*span.call);
        auto& facts = group(fmt::format("Time, {}", clock()));
        facts.push_back(timeFact("Start", span.start));
        facts.push_back(span.open ? Fact{"End", "never"} : timeFact("End", span.end));
        if (!span.open && span.end != m_state.cursor)
            facts.back().link = toSpan(span);
        if (!span.open)
            facts.push_back(timeFact("Duration", span.end - span.start));
        facts.push_back({"Stream", lane.name});
        if (const Phase* part = phaseAt(m_recording->processes[lane.process].parts, span.end);
            part && part->microBatch >= 0)
            facts.push_back({"Micro-batch", formatCount(part->microBatch + 1)});
        if (op)
            addDefinition(*op);
    }

    /// What the operand held when the op ran, or else what the program declares.
    std::string typeOf(const Variable& variable, std::optional<Moment> moment) const {
        const auto version = moment ? peek(variable.name, *moment) : std::nullopt;
        std::string text = version && !version->value.missing() ? shardscope::describe(version->value)
                           : variable.shape ? fmt::format("{} {}", nameOf(variable.dtype), formatShape(*variable.shape))
                                            : "";
        const Layout* layout = variable.layout ? &*variable.layout
                               : moment        ? findLayout(m_workspace, variable.name, m_out.process)
                                               : nullptr;
        return layout != nullptr && !layout->placements.empty() ? text + " " + layout->placementsText() : text;
    }

    void addOperands(const SelectedOp& selected, const std::optional<Span>& span) {
        const Op& op = selected.op();
        m_out.sentence = op.reason;
        for (const bool outputs : {false, true}) {
            auto& facts = group(outputs ? "Outputs" : "Inputs");
            const auto& ports = outputs ? op.outputs : op.inputs;
            for (std::size_t port = 0; port < ports.size(); ++port)
                for (const VarId id : ports[port].variables) {
                    const Variable& variable = selected.program->variable(id);
                    const auto moment = span ? std::optional(outputs ? span->end : span->start) : std::nullopt;
                    facts.push_back({ports[port].name.empty()
                                         ? fmt::format("{} {}", outputs ? "Result" : "Operand", port)
                                         : ports[port].name,
                                     variable.name, facts.size() <= kMostListed ? typeOf(variable, moment) : "",
                                     toVariable(variable.name)});
                    if (!span)
                        facts.back().link->selection.op = selected;
                    if (outputs && span && m_out.variables.size() < kMostListed &&
                        std::ranges::count(m_out.variables, variable.name) == 0)
                        m_out.variables.push_back(variable.name);
                }
            shorten(facts);
        }
        if (!span)
            return;
        // What never came out of a call says less than what went in.
        if (const auto inputs = op.allInputs(); !inputs.empty() && (m_out.variables.empty() || span->open))
            m_out.variables = {selected.program->variable(inputs.front()).name};
        if (const auto main = std::ranges::find(m_out.variables, m_recording->sites[span->site].label);
            main != m_out.variables.end())
            std::rotate(m_out.variables.begin(), main, main + 1);
    }

    void addDefinition(const SelectedOp& selected) {
        const Op& op = selected.op();
        auto& facts = group("Origin");
        const Location source = selected.program->locationOf(op);
        if (!source.text().empty()) {
            const std::filesystem::path file = source.file;
            facts.push_back({"Source", source.shortText(), file.parent_path().filename().string()});
        }
        facts.push_back(
            {"Position", fmt::format("op {} of block {}", selected.ref.index, selected.ref.block), op.type});
        if (const ProgramPtr origin = m_workspace.plan ? m_workspace.plan->source : nullptr;
            origin && origin != selected.program && origin->has(op.origin))
            facts.push_back({op.reason.empty() ? "Comes from" : "Serves",
                             std::string(origin->op(op.origin).shortType()),
                             fmt::format("op {} of the one-device program", op.origin.index),
                             Located{{.process = focus(), .op = SelectedOp{origin, op.origin}}}});
        if (op.sharding && !op.sharding->mesh.empty())
            facts.push_back({"Mesh", compactText(op.sharding->mesh), op.sharding->annotated ? "annotated" : ""});

        auto& attributes = group("Attributes");
        for (const Attribute& attribute : op.attributes.all()) {
            const QString text = qt(formatAttribute(attribute.value));
            if (attribute.name != "op_callstack" && !text.isEmpty())
                attributes.push_back(
                    {attribute.name,
                     (text.size() > qsizetype(kLongestAttribute) ? text.left(kLongestAttribute) + "…" : text)
                         .toStdString()});
        }
    }

    void addCall(CallId id) {
        const Call& call = m_recording->calls[id];
        const auto ranksOf = [&](std::vector<ProcessId> processes) {
            for (ProcessId& process : processes)
                if (const Rank rank = m_recording->processes[process].rank; rank >= 0)
                    process = rank;
            return describeRanks(processes);
        };
        auto& facts = group("Communication");
        facts.push_back(
            {"Call", std::string(nameOf(call.kind)), fmt::format("number {} of its group", call.sequence + 1)});
        facts.push_back({"Group", ranksOf(m_recording->groups[call.group])});
        if (call.root >= 0)
            facts.push_back({call.kind == CommKind::Send ? "Sender" : "Root", processName(call.root), "",
                             Located{{.process = call.root}}});
        facts.push_back(bytesFact("Each puts in", call.bytes));
        if (const auto absent = absentFrom(*m_recording, id, m_state.cursor); !absent.empty())
            facts.push_back({call.lastArrival < 0 && m_state.cursor == m_recording->end ? "Never came" : "Yet to come",
                             ranksOf(absent), "", Located{{.process = absent.front()}}});
        for (const Span& span : spansOf(*m_recording, id)) {
            const ProcessId process = m_recording->lanes[span.lane].process;
            if (process == call.lastArrival)
                facts.push_back({"Came last", processName(process), "at " + formatTime(span.start), toSpan(span)});
            else if (process == m_out.process && call.transferStart != kNever)
                facts.push_back(timeFact("Waited", std::max<Nanos>(call.transferStart - span.start, 0)));
        }
        facts.push_back(call.end == kNever ? Fact{"Transfer", "never began"}
                                           : timeFact("Transfer", call.end - call.transferStart));
    }

    void addProcess() {
        const Process& process = m_recording->processes[m_out.process];
        std::string title = asSentence(process.name);
        title.pop_back();
        auto& facts = group(title);
        facts.push_back({"State", std::string(nameOf(activityAt(*m_recording, m_out.process, m_state.cursor).state)),
                         process.culprit ? "a culprit" : ""});
        if (process.host >= 0)
            facts.push_back({"Host", std::to_string(process.host)});
        if (process.stage >= 0 && m_workspace.job && m_workspace.job->pipeline)
            facts.push_back({"Stage", std::to_string(process.stage)});
        for (const auto& [name, mesh] : m_workspace.meshes)
            if (mesh.contains(process.rank)) {
                std::vector<std::string> coordinates;
                for (const std::int64_t at : mesh.coordinatesOf(process.rank))
                    coordinates.push_back(fmt::format("{} {}", mesh.axisNames()[coordinates.size()], at));
                facts.push_back({"Mesh", name, join(coordinates, ", ")});
            }
        for (const Counter& counter : process.counters) {
            const std::optional<double> value = counterAt(counter, m_state.cursor);
            facts.push_back(counter.isBytes
                                ? bytesFact(counter.name, value ? static_cast<Bytes>(*value) : kUnknownBytes)
                                : Fact{counter.name, value ? formatNumber(*value) : std::string(kUnknownText)});
        }
        if (process.memoryLimit >= 0)
            facts.push_back(bytesFact("Memory limit", process.memoryLimit));
    }

    /// The programs that may know a variable, the one in view first.
    std::vector<ProgramPtr> programs() const {
        std::vector<ProgramPtr> found;
        if (m_state.selection.op)
            found.push_back(m_state.selection.op->program);
        if (m_out.process >= 0 && m_recording->processes[m_out.process].program >= 0)
            found.push_back(m_recording->programs[m_recording->processes[m_out.process].program]);
        if (m_recording != nullptr)
            found.insert(found.end(), m_recording->programs.begin(), m_recording->programs.end());
        if (m_workspace.plan)
            for (const PassStage& stage : m_workspace.plan->stages)
                if (!stage.programs.empty())
                    found.push_back(stage.programs.front());
        return found;
    }

    void describeTensor(const std::string& name) {
        m_out.title = name;
        m_out.variables = {name};
        m_out.process = m_out.process < 0 ? -1 : m_state.selection.process.value_or(0);
        const std::vector<ProgramPtr> known = programs();
        const auto owner =
            std::ranges::find_if(known, [&](const ProgramPtr& one) { return one->find(name) != kNoVar; });
        if (owner == known.end()) {
            m_out.subtitle = "No program here has this variable.";
            return;
        }
        // With no rank chosen, speak of the first that has it.
        if (m_out.process >= 0 && !m_state.selection.process)
            for (ProcessId process = 0; process < std::ssize(m_recording->processes); ++process)
                if (const auto index = m_recording->processes[process].program;
                    index >= 0 && m_recording->programs[index] == *owner) {
                    m_out.process = process;
                    break;
                }
        const VarId id = (*owner)->find(name);
        const Variable& variable = (*owner)->variable(id);
        const std::string_view kind = variable.parameter     ? "Parameter"
                                      : variable.feed        ? "Input"
                                      : variable.persistable ? "Persistent tensor"
                                                             : "Tensor";
        m_out.subtitle = fmt::format("{} · {}", kind, typeOf(variable, m_state.cursor));
        if (m_out.process >= 0)
            addVersion(name);
        addHeterReasons(m_state, m_out);
        addPlacement(variable, known);
        addUses(*owner, id);
    }

    void addVersion(const std::string& name) {
        const std::optional<ValueVersion> version = peek(name, m_state.cursor);
        auto& facts = group("On " + processName(m_out.process));
        if (!version) {
            facts.push_back({"Value", "not written yet"});
            return;
        }
        facts.push_back({"Holds", shardscope::describe(version->value)});
        facts.push_back(bytesFact("Size", version->value.bytes()));
        for (const auto& level : version->value.tensor().lod())
            facts.push_back({"LoD", formatCount(std::ssize(level) - 1, "sequence")});
        if (version->value.kind() == Value::Kind::SelectedRows)
            facts.push_back({"Rows", fmt::format("{} of {}", formatCount(std::ssize(version->value.rows())),
                                                 formatCount(version->value.height()))});
        Fact written{"Written", "at " + formatTime(version->written)};
        if (version->writer) {
            const Site& site = m_recording->sites[*version->writer];
            written = {"Written by", site.name, written.text};
            if (const auto span = findOpSpan(*m_recording, m_out.process, site.program, site.op, version->written))
                written.link = toSpan(*span);
        }
        facts.push_back(written);
    }

    /// The placement, and then each variable that it spread from, back to one that the user annotated.
    void addPlacement(const Variable& variable, const std::vector<ProgramPtr>& known) {
        const Layout* layout =
            variable.layout ? &*variable.layout : findLayout(m_workspace, variable.name, m_out.process);
        if (layout == nullptr)
            return;
        auto& facts = group("Placement");
        std::vector<std::string> words;
        for (const Placement& placement : layout->placements) {
            const std::string& axis = layout->mesh.axisNames()[words.size()];
            words.push_back(placement.isShard()     ? fmt::format("axis {} split over {}", placement.axis, axis)
                            : placement.isPartial() ? "partial over " + axis
                                                    : "copied over " + axis);
        }
        facts.push_back({"Layout", layout->placementsText(), join(words, ", ")});
        facts.push_back({"Mesh", layout->mesh.ranks().size() <= 32 ? layout->mesh.text()
                                                                   : formatShape(layout->mesh.shape()) + " of " +
                                                                         describeRanks(layout->mesh.ranks())});
        std::set<std::string> seen;
        for (std::string name = variable.name; !name.empty() && seen.insert(name).second;) {
            const Variable* explained = nullptr;
            for (const ProgramPtr& program : known)
                if (const VarId id = program->find(name); id != kNoVar && explained == nullptr)
                    if (const Variable& one = program->variable(id); one.annotated || !one.layoutReason.empty())
                        explained = &one;
            const std::string reason = explained == nullptr              ? ""
                                       : explained->layoutReason.empty() ? "You annotated it."
                                                                         : explained->layoutReason;
            if (name == variable.name)
                m_out.sentence = reason;
            else
                facts.push_back({"From", name, reason, toVariable(name)});
            name = explained != nullptr ? explained->layoutSource : "";
        }
        // The end of the chain is the answer, so a long one loses its middle.
        if (const auto spare = std::ssize(facts) - 8; spare > 1) {
            facts.erase(facts.begin() + 6, facts.begin() + 6 + spare);
            facts.insert(facts.begin() + 6, {"", "", "through " + formatCount(spare) + " more"});
        }
    }

    void addUses(const ProgramPtr& program, VarId id) {
        const auto names = [id](const std::vector<Slot>& ports) {
            return std::ranges::any_of(ports,
                                       [id](const Slot& port) { return std::ranges::count(port.variables, id) > 0; });
        };
        for (const bool writes : {true, false}) {
            auto& facts = group(writes ? "Writers" : "Readers");
            for (std::int32_t block = 0; block < std::ssize(program->blocks); ++block)
                for (std::int32_t index = 0; index < std::ssize(program->blocks[block].ops); ++index)
                    if (const Op& op = program->op({block, index}); names(writes ? op.outputs : op.inputs))
                        facts.push_back(
                            {block == 0 ? fmt::format("op {}", index) : fmt::format("block {}, op {}", block, index),
                             std::string(op.shortType()), std::string(nameOf(op.role)),
                             Located{{.process = focus(), .op = SelectedOp{program, {block, index}}}}});
            shorten(facts);
        }
    }

    const ViewState& m_state;
    const Workspace& m_workspace;
    const Recording* m_recording;
    Description m_out;
};

} // namespace

std::string Description::text() const {
    std::string out = title + "\n" + subtitle + "\n" + (sentence.empty() ? "" : sentence + "\n");
    for (const FactGroup& group : groups) {
        out += "\n" + group.title + "\n";
        for (const Fact& fact : group.facts)
            out += fmt::format("  {}: {}{}\n", fact.label, fact.text, fact.note.empty() ? "" : " (" + fact.note + ")");
    }
    return out;
}

Description describeSubject(const ViewState& state, bool anyRank) {
    if (std::optional<Description> part = describeHeterPart(state))
        return std::move(*part);
    return state.workspace ? Describer(state).describe(anyRank) : Description();
}

} // namespace shardscope
