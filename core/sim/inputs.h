#pragma once

#include "sim/executable.h"
#include "sim/run.h"

#include <set>

namespace shardscope {

/// The values that come from outside the programs: feeds and parameters, given or drawn from the seed.
class JobInputs {
public:
    /// Checks the given values against what the programs declare. `mains` has each rank's main program.
    static Result<JobInputs> make(const Job& job, std::span<const std::shared_ptr<const Executable>> mains);

    const std::vector<VarId>& feedsOf(const Executable& executable) const { return m_feeds.at(executable.index); }
    /// Whether some rank's main program computes a variable of this name.
    bool isComputed(std::string_view name) const { return m_computed.contains(name); }
    std::int64_t batchSize() const { return m_batchSize; }
    const std::vector<Assumed>& assumed() const { return m_assumed; }

    /// A rank's piece of a feed for one micro-batch.
    Tensor feed(const Variable& variable, Rank rank, int step, int microBatch) const;
    /// A rank's piece of a value that the job gives for a persistable variable.
    std::optional<Tensor> parameter(const Variable& variable, Rank rank) const;
    /// A rank's piece of a value that stands for an op's output. It may have a first axis for the step, which repeats.
    Tensor supplied(const Tensor& given, const Variable& variable, Rank rank, int step) const;
    /// A rank's piece of a sketch's parameter, drawn by name.
    Tensor drawnParameter(const Variable& variable, Rank rank) const;
    /// Where a rank's piece of this shape lies in the whole, if the variable is split.
    std::optional<PieceOfWhole> pieceOf(const Variable& variable, const Shape& local, Rank rank) const;

private:
    explicit JobInputs(const Job& job) : m_job(&job) {}

    void findFeeds(const Executable& executable);
    void settleSizes();
    Result<void> check(const Executable& executable, Rank rank) const;
    void assume(std::string key, std::string value, std::string text);

    const Layout* layoutOf(const Variable& variable) const;
    Rank standIn(const Layout& layout, Rank rank) const;
    Tensor localPiece(const Tensor& whole, const Variable& variable, Rank rank) const;
    Tensor wholeFeed(const Variable& variable, int step) const;
    Shape wholeFeedShape(const Variable& variable) const;
    /// Whether a tensor's elements are kept at the job's fidelity.
    bool keepsElements(DType dtype, const Shape& shape) const;
    int microBatches() const { return m_job->pipeline ? m_job->pipeline->microBatches : 1; }

    const Job* m_job;
    /// By the program's index in the recording.
    std::map<std::int32_t, std::vector<VarId>> m_feeds;
    std::vector<const Variable*> m_feedVariables;
    std::set<std::string, std::less<>> m_computed;
    std::int64_t m_batchSize = 1;
    bool m_splitsAgree = true;
    std::vector<Assumed> m_assumed;
};

} // namespace shardscope
