#pragma once

// The flags that `run`, `fork`, `diff`, `check` and `shrink` share.

#include "app/command.h"
#include "sim/interventions.h"
#include "workspace/budgets.h"

namespace shardscope {

/// `--fault`, `--ordering` and `--value-budget`.
class InterventionFlags {
public:
    std::vector<Option> options();
    /// `stated` with the flags' faults after its own, and their ordering in place of its own.
    Result<Interventions> addedTo(Interventions stated) const;
    /// Opens the inputs under all three flags.
    Result<WorkspacePtr> open(const std::vector<std::string>& inputs, OpenOptions options, Progress& progress) const;
    /// `options` with the budget for values.
    Result<OpenOptions> budgeted(OpenOptions options) const;

private:
    std::vector<std::string> m_faults;
    std::string m_ordering;
    std::string m_valueBudget;
};

/// `--max-bytes`, `--max-memory` and `--max-step-time`; and where two runs are compared, `--max-difference`.
class BudgetFlags {
public:
    explicit BudgetFlags(bool compares) : m_compares(compares) {}

    std::vector<Option> options();
    Result<Budgets> read() const;

private:
    bool m_compares;
    std::string m_bytes;
    std::string m_memory;
    std::string m_stepTime;
    std::optional<double> m_difference;
};

/// `--corrected`, `--fidelity`, `--steps` and `--cluster`.
class JobFlags {
public:
    std::vector<Option> options();
    Result<OpenOptions> read() const;

private:
    OpenOptions m_options;
    std::string m_fidelity;
    std::optional<std::int64_t> m_steps;
};

std::vector<Option> joinedOptions(std::initializer_list<std::vector<Option>> lists);

} // namespace shardscope
