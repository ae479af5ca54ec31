#pragma once

#include "base/finding.h"
#include "recording/recording.h"
#include "sim/interventions.h"

#include <functional>
#include <map>
#include <set>

namespace shardscope {

/// A job's interventions during one run: what each does to a process, a message or a call, and what came of it.
///
/// Every answer depends only on the moment that is asked about, so an actor that runs ahead of the others meets a
/// fault at its own right time. Processes are known by the names that they give themselves when they start.
class ActiveFaults {
public:
    /// Who a message or a call passes through.
    struct Path {
        /// A sender and its receiver, or a collective's members in the order of their ring.
        std::span<const ProcessId> members;
        enum class Shape : std::uint8_t { OneWay, Ring, AllPairs } shape = Shape::OneWay;
    };
    struct Downtime {
        std::size_t fault = 0;
        Moment down = 0;
        Moment up = 0;
    };

    /// `interventions` may be null.
    ActiveFaults(std::shared_ptr<const Interventions> interventions, Recording& recording);

    bool any() const { return !m_effects.empty(); }
    const Interventions& interventions() const { return *m_interventions; }

    /// For an actor that writes `Process::steps` only after the run: it begins work on this step, -1 being its startup.
    void beginStep(ProcessId process, int step, Moment now);

    /// How long work takes that would take `duration` from `start`.
    Nanos stretch(ProcessId process, Moment start, Nanos duration);
    /// When a transfer ends that would take `duration` from `start`; `kNever` if its link stays cut.
    Moment carry(const Path& path, Moment start, Nanos duration);
    /// Whether this message or call is one of those to lose. It counts as asked about once.
    bool drops(const Path& path, Moment time, std::string_view name);
    /// `kNever` for a process that lives.
    Moment killedAt(ProcessId process) const;
    /// The least cap that holds at `now`. An actor that asks reports a lack of memory itself.
    std::optional<Bytes> memoryCap(ProcessId process, Moment now);
    /// Offers each edit that is due to `apply`, which gives false to have it offered again later.
    void edit(ProcessId process, Moment now, const std::function<bool(const Intervention&)>& apply);
    /// The next restart of the process that is due at `now`. If the actor can do it, say so with `restarted`.
    std::optional<Downtime> takeRestart(ProcessId process, Moment now);
    void restarted(ProcessId process, const Downtime& downtime) { note(downtime.fault, process, downtime.down); }

    /// Removes all that the process did after it was killed.
    void bury(ProcessId process);
    /// A finding for each fault: what it did, or why it did nothing. The recording must be closed.
    std::vector<Finding> findings();

private:
    struct Effect {
        /// The first time that it changed something, and where.
        Moment first = kNever;
        ProcessId process = -1;
        ProcessId peer = -1;
        /// The ops, messages or calls that it changed, and of those, the ones that never arrived.
        std::int64_t count = 0;
        std::int64_t lost = 0;
        /// The processes that it is done with.
        std::set<ProcessId> served;
    };
    struct Window {
        std::size_t fault = 0;
        Moment from = 0;
        Moment to = 0;
        double factor = 1;
        ProcessId process = -1;
        ProcessId peer = -1;
    };

    bool hits(std::size_t fault, Intervention::Kind kind, ProcessId process) const;
    Moment startOf(std::size_t fault, ProcessId process) const;
    Window windowOf(std::size_t fault, ProcessId process, ProcessId peer) const;
    std::optional<std::pair<ProcessId, ProcessId>> hopOf(const Intervention& fault, const Path& path) const;
    Moment advance(Moment start, Nanos duration, std::span<const Window> windows);
    void note(std::size_t fault, ProcessId process, Moment time, ProcessId peer = -1);
    std::optional<Finding> checkCap(std::size_t fault, ProcessId process);
    Finding findingOf(std::size_t fault);

    std::shared_ptr<const Interventions> m_interventions;
    Recording* m_recording;
    std::map<ProcessId, std::map<int, Moment>> m_stepStarts;
    /// By fault.
    std::vector<Effect> m_effects;
};

/// Whether `who` names this process: by its own name, as "rank N", or as "host N".
bool isNamed(const Process& process, std::string_view who);

/// Fails at the first fault that names a process which the run does not have.
Result<void> checkFaultTargets(const Interventions& interventions, const Recording& recording);

} // namespace shardscope
