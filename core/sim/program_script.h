#pragma once

#include "base/progress.h"
#include "sim/history.h"
#include "sim/inputs.h"
#include "sim/interpreter.h"
#include "sim/schedule.h"
#include "sim/script.h"

#include <deque>

namespace shardscope {

/// What all ranks of one run share.
struct RunSetting {
    const Job& job;
    const JobInputs& inputs;
    int stages = 1;
    /// The members of a ring that no rank lists.
    Members everyone;
    /// The sites of rows that are no op of a program.
    SiteId createGroupSite = 0;
    SiteId waitSite = 0;
    SiteId runSite = 0;
    /// Rank 0 tells it how far the run is.
    Progress* progress = nullptr;
};

/// What a rank leaves behind, besides its rows.
struct RankResults {
    History history;
    /// By variable, then step, then micro-batch.
    std::map<std::string, std::map<int, std::map<int, Tensor>>> fetched;
    Work work;
    std::int64_t ops = 0;
    std::set<std::string> knownState;
    std::set<std::string> unknownState;
    /// The first variable whose size was unknown, and which memory and traffic therefore leave out.
    std::string firstUnsized;
    /// What held the most memory when it first ran out.
    std::vector<std::pair<std::string, Bytes>> largestWhenFull;
};

/// One rank's life: it creates its groups, runs its startup, takes its parameters, and runs each step by its schedule.
class ProgramScript final : public Script {
public:
    /// `startup` may be null.
    ProgramScript(const RunSetting& setting, Rank rank, std::shared_ptr<const Executable> main,
                  std::shared_ptr<const Executable> startup);

    void attach(Context& context) override;
    const Action& next(Moment now) override;
    bool wantsOutputs() const override { return true; }
    void deliver(const Completion& completion) override;
    std::unique_ptr<Script> clone() const override { return std::make_unique<ProgramScript>(*this); }

    RankResults& results() { return m_results; }

private:
    /// A call whose output has not come yet.
    struct Outstanding {
        const Instruction* instruction = nullptr;
        int microBatch = 0;
        /// The shape-only output, as far as the rank can tell by itself.
        Tensor expected;
    };

    void plan(Moment now);
    void beginStartup();
    void beginMain(Moment now);
    void beginPart(Moment now);
    void endPart();
    void fillState(bool isMain);
    void queuePhase(Action::Kind kind, Phase::Kind phase);

    bool awaitOperands(const Instruction& instruction);
    std::optional<Fault> checkOperands(const Instruction& instruction);
    void run(const Instruction& instruction);
    Result<void> call(const Instruction& instruction);
    void fail(const Instruction& instruction, Fault fault);
    void supplyOutputs(const Instruction& instruction);
    void meetFaults(Moment now);
    Bytes noteMemory();
    void recordWrites(Moment time, std::optional<SiteId> writer);

    const RunSetting* m_setting;
    Context* m_context = nullptr;
    Rank m_rank;
    Bytes m_memoryLimit = m_setting->job.cluster.device.memory;
    std::shared_ptr<const Executable> m_main;
    std::shared_ptr<const Executable> m_startup;
    Interpreter m_interpreter;
    std::vector<SchedulePart> m_schedule;
    std::shared_ptr<const std::vector<CommOp>> m_groupCreations;

    enum class Stage : std::uint8_t { New, InPart, BetweenParts, Over };
    Stage m_stage = Stage::New;
    /// -1 in the startup.
    int m_step = -1;
    std::size_t m_part = 0;
    int m_microBatch = 0;

    std::deque<Action> m_queue;
    Action m_current;
    std::uint32_t m_nextTicket = 0;
    std::map<std::uint32_t, Outstanding> m_outstanding;
    /// The calls on side streams that will write a variable, by (micro-batch, variable).
    std::map<std::pair<int, VarId>, std::uint32_t> m_pendingWrites;
    RankResults m_results;
};

} // namespace shardscope
