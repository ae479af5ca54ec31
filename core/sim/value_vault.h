#pragma once

#include "tensor/value.h"

#include <absl/container/flat_hash_map.h>

#include <future>
#include <list>
#include <mutex>

namespace shardscope {

inline constexpr Bytes kDefaultValueBudget = Bytes{2} << 30;

/// Holds the elements of a run's values within a budget. Those that were used longest ago move to a temporary file,
/// and come back bit for bit when they are asked for. Safe to call from any thread.
class ValueVault {
public:
    /// What it takes to get a value back: the value without its elements, and where those are.
    struct Receipt {
        Value bare;
        /// One for each tensor in the value, depth first; -1 for a tensor that has no elements.
        std::vector<std::int64_t> tickets;
    };
    struct Usage {
        Bytes held = 0;
        Bytes mostHeld = 0;
        Bytes inFile = 0;
        std::int64_t refills = 0;
    };

    explicit ValueVault(Bytes budget) : m_budget(budget) {}
    ValueVault(const ValueVault&) = delete;
    ValueVault& operator=(const ValueVault&) = delete;
    ~ValueVault();

    Receipt deposit(const Value& value);
    /// Elements that cannot be read back leave their tensor shape-only.
    Value withdraw(const Receipt& receipt);
    /// `made` itself, or an equal tensor that another rank made, so that replicas hold their results once. A rank
    /// never gets the same elements for two of its results: sharing them is how a copy is told from a computation.
    Tensor share(const Tensor& made, Rank maker);

    Usage usage() const;
    /// Why the file could not be made or written, or "". From then on values stay in memory, past the budget.
    std::string trouble() const;

private:
    struct Slot {
        /// Flat. It has elements only while it is in `m_recent`.
        Tensor tensor;
        Bytes bytes = 0;
        std::int64_t offset = -1;
        /// Which of a tensor's three types holds the elements.
        enum class Held : std::uint8_t { Float, Double, Integer } held = Held::Float;
        std::list<std::int64_t>::iterator recent;
    };

    /// A slot's elements on their way to the file.
    struct Copy {
        std::int64_t slot = 0;
        Tensor tensor;
        std::int64_t offset = 0;
    };

    /// A result that others may share, and the ranks that do.
    struct Offer {
        std::int64_t slot = 0;
        std::vector<Rank> holders;
    };

    Value strip(const Value& value, std::vector<std::int64_t>& tickets);
    Value refill(const Value& bare, std::span<const std::int64_t>& tickets);
    std::int64_t keep(const Tensor& tensor);
    Tensor fetch(std::int64_t index);
    void admit(std::int64_t index);
    bool writeOut(std::int64_t index);
    void writeAhead();
    void awaitCopies();
    Copy reserveRoom(std::int64_t index);
    Tensor readIn(const Slot& slot) const;

    mutable std::mutex m_mutex;
    Bytes m_budget;
    Usage m_usage;
    std::vector<Slot> m_slots;
    /// The slots that are in memory, the one used longest ago first; and the same by their elements.
    std::list<std::int64_t> m_recent;
    absl::flat_hash_map<const void*, std::int64_t> m_byIdentity;
    /// By a hash of a few of their elements.
    absl::flat_hash_map<std::size_t, std::vector<Offer>> m_offers;
    int m_file = -1;
    std::string m_trouble;
    /// What another thread writes, and the `errno` that it ends with.
    std::vector<Copy> m_copies;
    std::future<int> m_copying;
    /// The bytes that have left memory since it began.
    Bytes m_leftSince = 0;
};

} // namespace shardscope
