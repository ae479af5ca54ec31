#include "app/checkpoint_command.h"

#include "io/checkpoint/reader.h"

#include <cmath>

namespace shardscope {

Json checksumJson(double value) {
    return std::abs(value) < 0x1p63 && value == std::trunc(value) ? Json(static_cast<std::int64_t>(value))
                                                                  : Json(value);
}

Json savedTensorJson(const checkpoint::SavedTensor& tensor) {
    return {{"shape", tensor.shape}, {"dtype", nameOf(tensor.dtype)}};
}

Result<Report> CheckpointCommand::run(Progress& progress) {
    checkpoint::Checkpoint saved = SS_TRY(checkpoint::readCheckpoint(m_path, m_attributes));
    Report report;
    SS_TRY(use(saved, report, progress));
    report.findings = checkpoint::folded(report.findings);
    return report;
}

std::vector<Option> CheckpointCommand::withInput(std::vector<Option> own) {
    own.insert(own.begin(), {{"path", "A checkpoint's folder, or a file of tensors", &m_path, true},
                             {"--attrs", "The folder of the dist_attr files, if it is another", &m_attributes}});
    return own;
}

void CheckpointCommand::append(std::vector<Finding>& findings, const std::vector<Finding>& more) {
    findings.insert(findings.end(), more.begin(), more.end());
}

} // namespace shardscope
