#pragma once

#include "recording/value_source.h"

#include <absl/container/flat_hash_map.h>

namespace shardscope {

class ValueVault;

/// Every version of one process's variables. Versions share their elements with the store and with each other.
class History {
public:
    /// From now on the vault holds the elements, within its budget. Null for no budget.
    void keepIn(std::shared_ptr<ValueVault> vault) { m_vault = std::move(vault); }
    void record(const std::string& variable, ValueVersion version);
    std::optional<ValueVersion> peek(std::string_view variable, Moment moment) const;

private:
    struct Kept : ValueVersion {
        /// Where the vault has its elements; empty if `value` is whole.
        std::vector<std::int64_t> tickets;
    };

    absl::flat_hash_map<std::string, std::vector<Kept>> m_versions;
    std::shared_ptr<ValueVault> m_vault;
};

/// The histories of a whole run.
class RunValues final : public ValueSource {
public:
    struct Entry {
        std::shared_ptr<const History> history;
        /// Alike ranks that replayed one tape share a history whose times are not their own. They show each
        /// variable's last shape at every moment.
        bool timeless = false;
    };

    explicit RunValues(std::vector<Entry> byProcess) : m_byProcess(std::move(byProcess)) {}
    std::optional<ValueVersion> peek(ProcessId process, std::string_view variable, Moment moment) const override;

private:
    std::vector<Entry> m_byProcess;
};

} // namespace shardscope
