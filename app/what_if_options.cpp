#include "app/what_if_options.h"

#include "base/units.h"
#include "io/faults.h"
#include "workspace/forks.h"

namespace shardscope {

std::vector<Option> InterventionFlags::options() {
    return {{"--fault", "A fault to add, as in a scenario: 'slow: rank 3, factor: 4, step: 2'. May repeat", &m_faults},
            {"--ordering", "Another legal ordering, as in a scenario: 'sends: buffered, streams: serial'", &m_ordering},
            {"--value-budget", "The memory for past values, such as 512MiB; the rest go to a temporary file",
             &m_valueBudget}};
}

Result<Interventions> InterventionFlags::addedTo(Interventions stated) const {
    // A place inside a flag's own text would only confuse.
    const auto named = [](const std::string& flag, const std::string& text, const Error& error) {
        return fail("{} '{}': {}", flag, text, error.message);
    };
    for (const std::string& text : m_faults) {
        const Result<Intervention> fault = parseFault(text, "--fault");
        if (!fault)
            return named("--fault", text, fault.error());
        stated.faults.emplace_back(*fault).where = {"--fault"};
    }
    if (!m_ordering.empty()) {
        const Result<Ordering> ordering = parseOrdering(m_ordering, "--ordering");
        if (!ordering)
            return named("--ordering", m_ordering, ordering.error());
        stated.ordering = *ordering;
    }
    return stated;
}

Result<OpenOptions> InterventionFlags::budgeted(OpenOptions options) const {
    if (m_valueBudget.empty())
        return options;
    options.valueBudget = parseBytes(m_valueBudget);
    if (options.valueBudget.value_or(-1) < 0)
        return fail("--value-budget is '{}', but must be a size such as 512MiB, or 0 for no limit", m_valueBudget);
    return options;
}

Result<WorkspacePtr> InterventionFlags::open(const std::vector<std::string>& inputs, OpenOptions options,
                                             Progress& progress) const {
    const Interventions added = SS_TRY(addedTo({}));
    return openWithInterventions({inputs.begin(), inputs.end()}, SS_TRY(budgeted(std::move(options))), added.faults,
                                 m_ordering.empty() ? std::nullopt : std::optional(added.ordering), progress);
}

std::vector<Option> BudgetFlags::options() {
    const std::string relative = m_compares ? ", or +5% over A" : "";
    std::vector<Option> all = {
        {"--max-bytes", "Fail if all processes send more than this in a step: 2GiB" + relative, &m_bytes},
        {"--max-memory", "Fail if any process holds more than this: 40GiB" + relative, &m_memory},
        {"--max-step-time", "Fail if a step takes longer than this: 250ms" + relative, &m_stepTime}};
    if (m_compares)
        all.push_back(
            {"--max-difference", "Fail if an element of a fetch or a parameter differs by more", &m_difference});
    return all;
}

Result<Budgets> BudgetFlags::read() const {
    const auto limit = [&](const char* flag, const std::string& text,
                           bool isTime) -> Result<std::optional<Budgets::Limit>> {
        const auto read = parseLimit(text, isTime);
        if (!text.empty() && (!read || (read->relative && !m_compares)))
            return fail("{} is '{}', but must be {}{}", flag, text,
                        isTime ? "a time such as 250ms" : "a size such as 2GiB",
                        m_compares ? ", or a share such as +5%" : "");
        return read;
    };
    if (m_difference && !(*m_difference >= 0))
        return fail("--max-difference must be at least 0");
    const auto bytes = SS_TRY(limit("--max-bytes", m_bytes, false));
    const auto memory = SS_TRY(limit("--max-memory", m_memory, false));
    const auto stepTime = SS_TRY(limit("--max-step-time", m_stepTime, true));
    return Budgets{bytes, memory, stepTime, m_difference};
}

std::vector<Option> JobFlags::options() {
    return {{"--corrected", "Run the job as designed, without Paddle's defects", &m_options.corrected},
            {"--fidelity", "Compute every value, or track only shapes", &m_fidelity, false, {"values", "shapes"}},
            {"--steps", "How many training steps to run", &m_steps},
            {"--cluster", "A preset or a cluster file", &m_options.cluster}};
}

Result<OpenOptions> JobFlags::read() const {
    OpenOptions options = m_options;
    if (m_steps && (*m_steps < 1 || *m_steps > 1'000'000))
        return fail("--steps is {}, but must be from 1 to 1,000,000", *m_steps);
    if (m_steps)
        options.steps = static_cast<int>(*m_steps);
    if (!m_fidelity.empty())
        options.fidelity = m_fidelity == "values" ? Fidelity::Values : Fidelity::Shapes;
    return options;
}

std::vector<Option> joinedOptions(std::initializer_list<std::vector<Option>> lists) {
    std::vector<Option> all;
    for (const std::vector<Option>& list : lists)
        all.insert(all.end(), list.begin(), list.end());
    return all;
}

} // namespace shardscope
