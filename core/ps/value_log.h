#pragma once

#include "recording/value_source.h"
#include "sim/interpreter.h"

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <mutex>

namespace shardscope::ps {

/// Every version of the workers' variables. What comes from outside a program is kept: feeds, pulled rows and
/// weights. What its ops compute is kept while there is room, and after that is computed again when it is asked for,
/// by running that one batch again. A step of a click model so costs about a twentieth of its activations.
class ValueLog final : public ValueSource {
public:
    /// One run of a program on one thread, or -1 for one that cannot be run again.
    using PassId = std::int32_t;

    ValueLog(std::size_t processes, Assumptions assume, Bytes roomForComputed);

    PassId beginPass(std::shared_ptr<const Executable> executable, EvalOptions options);
    /// The pass's interpreter was given a value, ran its next op, or skipped it.
    void gave(PassId pass, VarId variable, Value value);
    void ran(PassId pass, bool executed);

    /// A version that cannot be computed again, and one that the pass's latest op wrote.
    void keep(ProcessId process, const std::string& name, ValueVersion version);
    void keepComputed(ProcessId process, const std::string& name, ValueVersion version, PassId pass, VarId variable);
    /// From when on large values have only their shapes, since even their inputs had no room; or `kNever`.
    Moment forgetsFrom() const { return m_forgetsFrom; }

    std::optional<ValueVersion> peek(ProcessId process, std::string_view variable, Moment moment) const override;

private:
    struct Given {
        /// The number of ops before it.
        std::uint32_t position = 0;
        VarId variable = kNoVar;
        Value value;
    };
    struct Pass {
        std::shared_ptr<const Executable> executable;
        EvalOptions options;
        std::vector<Given> given;
        std::vector<bool> executed;
    };
    struct Entry {
        ValueVersion version;
        /// Where it has no elements: the pass and the op that make them.
        PassId pass = -1;
        std::uint32_t position = 0;
        VarId variable = kNoVar;
    };
    using Replay = absl::flat_hash_map<std::pair<std::uint32_t, VarId>, Value>;

    void add(ProcessId process, const std::string& name, Entry entry);
    Replay replay(const Pass& pass) const;

    Assumptions m_assume;
    Bytes m_roomForComputed;
    Bytes m_keptBytes = 0;
    Moment m_forgetsFrom = kNever;
    std::vector<absl::flat_hash_map<std::string, std::vector<Entry>>> m_versions;
    std::vector<Pass> m_passes;
    mutable std::mutex m_mutex;
    /// The passes that were last run again, the latest first.
    mutable std::deque<std::pair<PassId, Replay>> m_replays;
};

} // namespace shardscope::ps
