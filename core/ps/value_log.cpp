#include "ps/value_log.h"

#include <algorithm>

namespace shardscope::ps {
namespace {

constexpr Bytes kMostKeptBytes = Bytes{1} << 30;
/// A value this small costs about as much as its record, so it is always kept.
constexpr Bytes kAlwaysKeptBytes = 256;
constexpr std::size_t kReplaysKept = 4;

Value withoutElements(const Value& value) {
    return value.tensor().withoutElements();
}

} // namespace

ValueLog::ValueLog(std::size_t processes, Assumptions assume, Bytes roomForComputed)
    : m_assume(std::move(assume)), m_roomForComputed(roomForComputed), m_versions(processes) {}

ValueLog::PassId ValueLog::beginPass(std::shared_ptr<const Executable> executable, EvalOptions options) {
    if (m_forgetsFrom != kNever)
        return -1;
    m_passes.push_back({std::move(executable), std::move(options)});
    return static_cast<PassId>(m_passes.size() - 1);
}

void ValueLog::gave(PassId pass, VarId variable, Value value) {
    if (pass >= 0)
        m_passes[pass].given.push_back(
            {static_cast<std::uint32_t>(m_passes[pass].executed.size()), variable, std::move(value)});
}

void ValueLog::ran(PassId pass, bool executed) {
    if (pass >= 0)
        m_passes[pass].executed.push_back(executed);
}

void ValueLog::add(ProcessId process, const std::string& name, Entry entry) {
    std::vector<Entry>& versions = m_versions[process][name];
    auto after = versions.end();
    while (after != versions.begin() && after[-1].version.written > entry.version.written)
        --after;
    versions.insert(after, std::move(entry));
}

void ValueLog::keep(ProcessId process, const std::string& name, ValueVersion version) {
    if (const Bytes bytes = version.value.bytes();
        bytes > kAlwaysKeptBytes && (m_keptBytes += bytes) > kMostKeptBytes) {
        m_forgetsFrom = std::min(m_forgetsFrom, version.written);
        version.value = withoutElements(version.value);
    }
    add(process, name, {std::move(version)});
}

void ValueLog::keepComputed(ProcessId process, const std::string& name, ValueVersion version, PassId pass,
                            VarId variable) {
    Entry entry{std::move(version)};
    if (const Bytes bytes = entry.version.value.bytes(); bytes > kAlwaysKeptBytes && (m_roomForComputed -= bytes) < 0) {
        entry.version.value = withoutElements(entry.version.value);
        entry.pass = pass;
        entry.position = pass < 0 ? 0 : static_cast<std::uint32_t>(m_passes[pass].executed.size());
        entry.variable = variable;
    }
    add(process, name, std::move(entry));
}

ValueLog::Replay ValueLog::replay(const Pass& pass) const {
    Replay values;
    Interpreter interpreter(pass.executable, m_assume);
    interpreter.begin(OpRole::Forward, pass.options);
    auto given = pass.given.begin();
    for (std::uint32_t position = 0; position < pass.executed.size(); ++position) {
        for (; given != pass.given.end() && given->position == position; ++given)
            interpreter.write(given->variable, given->value);
        interpreter.store().takeWritten();
        if (interpreter.next() == nullptr || (pass.executed[position] && !interpreter.execute()))
            break;
        if (!pass.executed[position])
            interpreter.skip();
        for (const VarId variable : interpreter.store().takeWritten())
            values[{position + 1, variable}] = interpreter.store().read(variable);
    }
    return values;
}

std::optional<ValueVersion> ValueLog::peek(ProcessId process, std::string_view variable, Moment moment) const {
    if (process < 0 || process >= std::ssize(m_versions))
        return std::nullopt;
    const auto found = m_versions[process].find(absl::string_view(variable.data(), variable.size()));
    if (found == m_versions[process].end())
        return std::nullopt;
    const auto after =
        std::ranges::upper_bound(found->second, moment, {}, [](const Entry& entry) { return entry.version.written; });
    if (after == found->second.begin())
        return std::nullopt;
    const Entry& entry = after[-1];
    ValueVersion version = entry.version;
    if (entry.pass < 0)
        return version;

    const std::scoped_lock lock(m_mutex);
    auto cached = std::ranges::find(m_replays, entry.pass, &std::pair<PassId, Replay>::first);
    if (cached == m_replays.end()) {
        m_replays.resize(std::min(m_replays.size(), kReplaysKept - 1));
        m_replays.emplace_front(entry.pass, replay(m_passes[entry.pass]));
        cached = m_replays.begin();
    }
    if (const auto value = cached->second.find({entry.position, entry.variable}); value != cached->second.end())
        version.value = value->second;
    return version;
}

} // namespace shardscope::ps
