#include "sim/history.h"

#include "sim/value_vault.h"

#include <algorithm>

namespace shardscope {

void History::record(const std::string& variable, ValueVersion given) {
    Kept version{std::move(given), {}};
    if (m_vault && (version.value.tensor().known() || version.value.kind() == Value::Kind::Array)) {
        ValueVault::Receipt receipt = m_vault->deposit(version.value);
        version.value = std::move(receipt.bare);
        version.tickets = std::move(receipt.tickets);
    }
    std::vector<Kept>& versions = m_versions[variable];
    const auto after = std::ranges::upper_bound(versions, version.written, {}, &ValueVersion::written);
    if (after != versions.begin() && after[-1].written == version.written)
        after[-1] = std::move(version);
    else
        versions.insert(after, std::move(version));
}

std::optional<ValueVersion> History::peek(std::string_view variable, Moment moment) const {
    const auto found = m_versions.find(absl::string_view(variable.data(), variable.size()));
    if (found == m_versions.end())
        return std::nullopt;
    const auto after = std::ranges::upper_bound(found->second, moment, {}, &ValueVersion::written);
    if (after == found->second.begin())
        return std::nullopt;
    const Kept& kept = after[-1];
    return ValueVersion{kept.tickets.empty() ? kept.value : m_vault->withdraw({kept.value, kept.tickets}), kept.written,
                        kept.writer};
}

std::optional<ValueVersion> RunValues::peek(ProcessId process, std::string_view variable, Moment moment) const {
    if (process < 0 || process >= std::ssize(m_byProcess) || moment < 0)
        return std::nullopt;
    const Entry& entry = m_byProcess[process];
    auto version = entry.history->peek(variable, entry.timeless ? kNever : moment);
    if (version && entry.timeless) {
        version->written = 0;
        if (version->value.kind() == Value::Kind::Dense)
            version->value = version->value.tensor().withoutElements();
    }
    return version;
}

} // namespace shardscope
