#include "sim/tape.h"

#include <algorithm>

namespace shardscope {
namespace {

constexpr std::size_t kMostRanksWithEverySample = 512;

class TapeScript final : public Script {
public:
    TapeScript(std::shared_ptr<const Tape> tape, Progress* progress) : m_tape(std::move(tape)), m_progress(progress) {}

    const Action& next(Moment) override {
        const std::size_t position = std::min(m_position++, m_tape->size() - 1);
        if (m_progress != nullptr)
            m_progress->setFraction(static_cast<double>(position + 1) / static_cast<double>(m_tape->size()));
        return (*m_tape)[position];
    }
    bool wantsOutputs() const override { return false; }
    void deliver(const Completion&) override {}
    std::size_t expectedRows() const override {
        return std::ranges::count_if(
            *m_tape, [](const Action& action) { return action.kind <= Action::Kind::Await && !action.async; });
    }
    std::unique_ptr<Script> clone() const override { return std::make_unique<TapeScript>(*this); }

private:
    std::shared_ptr<const Tape> m_tape;
    Progress* m_progress;
    std::size_t m_position = 0;
};

/// Each rank keeps its own copy of the samples, so on thousands of ranks only the highest and the lowest of each
/// stretch of the tape stay.
void thinMemorySamples(Tape& tape) {
    constexpr std::size_t kStretches = 16;
    const std::size_t length = tape.size() / kStretches + 1;
    for (std::size_t first = 0; first < tape.size(); first += length) {
        const std::span<Action> stretch = std::span(tape).subspan(first, std::min(length, tape.size() - first));
        const Action* highest = &*std::ranges::max_element(stretch, {}, &Action::memory);
        const Action* lowest = &*std::ranges::min_element(
            stretch, {}, [](const Action& action) { return action.memory < 0 ? INT64_MAX : action.memory; });
        for (Action& action : stretch)
            if (&action != highest && &action != lowest)
                action.memory = kUnknownBytes;
    }
}

} // namespace

std::shared_ptr<const Tape> recordTape(ProgramScript& script, const RunSetting& setting, Recording& recording,
                                       const Progress& progress) {
    Tape tape;
    std::vector<OpRun> runs;
    // All versions get one time, so the history keeps only the last shape of each variable.
    while (tape.empty() || tape.back().kind != Action::Kind::Finish) {
        const Action action = script.next(0);
        if (action.kind == Action::Kind::Fault || progress.stopRequested())
            return nullptr;
        if (action.kind == Action::Kind::Call) {
            if (action.comm->kind == CommKind::Recv && action.tensor->bytes() < 0)
                return nullptr;
            script.deliver({.ticket = action.ticket});
        }
        if (action.kind != Action::Kind::Compute) {
            tape.push_back(action);
            continue;
        }
        if (tape.empty() || tape.back().kind != Action::Kind::Compute) {
            const auto index = static_cast<std::uint32_t>(recording.runs.size() + runs.size());
            tape.push_back({.kind = Action::Kind::Compute, .site = setting.runSite, .run = index});
            runs.emplace_back();
        }
        Action& whole = tape.back();
        whole.duration += action.duration;
        whole.memory = std::max(whole.memory, action.memory);
        runs.back().sites.push_back(action.site);
        runs.back().ends.push_back(whole.duration);
    }
    // One sample of memory for each run is enough: a call's own would double the size of the counter.
    for (std::size_t i = 1; i < tape.size(); ++i)
        if (tape[i].kind == Action::Kind::Call && tape[i - 1].kind == Action::Kind::Compute)
            tape[i - 1].memory = std::max(tape[i - 1].memory, std::exchange(tape[i].memory, kUnknownBytes));
    if (setting.job.ranks.size() > kMostRanksWithEverySample)
        thinMemorySamples(tape);
    std::ranges::move(runs, std::back_inserter(recording.runs));
    return std::make_shared<const Tape>(std::move(tape));
}

std::unique_ptr<Script> replayTape(std::shared_ptr<const Tape> tape, Progress* progress) {
    return std::make_unique<TapeScript>(std::move(tape), progress);
}

} // namespace shardscope
