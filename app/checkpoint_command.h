#pragma once

// What the `checkpoint` subcommands share.

#include "app/command.h"
#include "checkpoint/checks.h"

namespace shardscope {

/// A whole number prints as one. JSON has no NaN, which becomes null.
Json checksumJson(double value);
Json savedTensorJson(const checkpoint::SavedTensor& tensor);

/// What a command does with a checkpoint; findings are folded afterwards.
class CheckpointCommand : public Command {
public:
    Result<Report> run(Progress& progress) final;

protected:
    virtual Result<void> use(checkpoint::Checkpoint& saved, Report& report, Progress& progress) = 0;

    /// The input's options, and then `own`.
    std::vector<Option> withInput(std::vector<Option> own);
    static void append(std::vector<Finding>& findings, const std::vector<Finding>& more);

private:
    std::string m_path, m_attributes;
};

} // namespace shardscope
